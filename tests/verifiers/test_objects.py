"""What is particular to the `kubernetes` and `s3` kinds."""

import base64
import hashlib
import io
from contextlib import closing

import boto3
import pytest
from boto3.s3.transfer import TransferConfig

from kubeffect.api.verifier import VerifierSpec
from kubeffect_verifiers import s3_source
from tests.support.s3 import READER, SECRET_KEY
from tests.support.space import Space
from tests.support.waiting import eventually
from tests.verifiers.harness import BINDING, Reply, _Handler, run_here
from tests.verifiers.kinds import example, kubernetes_spec, s3_spec

ANY = {"select": None, "pending": None, "match": "true", "result": None}


def seen(spec, value):
    answer = run_here(spec, BINDING.replace(arguments={"id": value}))
    return f"{answer['observed']}: {answer['evidence']}"


@pytest.mark.parametrize(
    ("fields", "value", "expected"),
    [
        ({"name": "kube-{id}"}, "root-ca.crt", "present"),
        ({"name": "{id}"}, "kube-root-ca.crt?watch=1", "absent"),
        ({"name": "{id}"}, "../secrets", "unknown: name has a value"),
        ({"name": "{id}", "resource": "nothings"}, "a", "unknown: the cluster has no such"),
        (
            {"name": "a", "namespace": "{id}"},
            "default",
            "unknown: the server answered with status 403",
        ),
        ({"name": "{id}", "clusterScoped": True}, "a", "unknown"),
        ({"labels": {"a": "{id}"}}, "b,c=d", "unknown: labels[a] has a value"),
    ],
)
def test_only_the_named_kubernetes_object_can_be_absent(
    readable, monkeypatch, fields, value, expected
):
    monkeypatch.setenv("KUBECONFIG", str(readable.kubeconfig("viewer")))

    assert seen(kubernetes_spec(**ANY, **fields), value).startswith(expected)


@pytest.fixture
def bucket(s3, set_secrets):
    set_secrets(id=READER, secret=SECRET_KEY)
    return s3.bucket()


@pytest.mark.parametrize("key", ["a b+c", "é/100%41", "a?b#c&d=<e>"])
@pytest.mark.parametrize("field", ["key", "prefix"])
@pytest.mark.slow
def test_a_key_stays_text(s3, bucket, key, field):
    spec = s3_spec(s3.url, bucket, **ANY | {field: "x/{id}", "match": "record.size == 3"})
    assert seen(spec, key).startswith("absent")

    s3.put(bucket, f"x/{key}", b"abc")

    assert seen(spec, key).startswith("present")


def test_a_key_that_would_name_another_object_is_refused(s3, bucket):
    assert ". or .." in seen(s3_spec(s3.url, bucket, key="x/{id}", **ANY), "../y")


def test_a_missing_bucket_is_not_an_absent_object(s3, bucket):
    assert seen(s3_spec(s3.url, f"{bucket}-not", key="{id}", **ANY), "a").startswith("unknown")


@pytest.fixture
def answer_head(serve, monkeypatch):
    """For what Amazon S3 says in reply to HEAD, and SeaweedFS does not."""
    monkeypatch.setattr(_Handler, "do_HEAD", _Handler.do_GET, raising=False)
    return lambda status, headers: serve(Reply(b"", status, headers))


def test_a_delete_marker_is_not_an_absent_object(bucket, answer_head):
    server = answer_head(404, {"X-Amz-Delete-Marker": "true"})

    assert "was deleted" in seen(s3_spec(server.url, bucket, key="{id}", **ANY), "a")


def test_stored_checksums_are_asked_for_and_given_to_match(bucket, answer_head):
    server = answer_head(200, {"X-Amz-Checksum-Sha256": "YQ=="})
    spec = s3_spec(
        server.url, bucket, key="a", **ANY | {"match": "record.checksums.sha256 == 'YQ=='"}
    )

    assert seen(spec, "a").startswith("present")
    assert server.requests[0].headers["x-amz-checksum-mode"] == "ENABLED"


def sha256(content):
    return base64.b64encode(hashlib.sha256(content).digest()).decode()


def seen_by_the_example(url, bucket, content):
    spec = example("s3-upload")["EffectVerifier"]["spec"]
    spec = s3_spec(url, bucket, **ANY | {name: spec["s3"][name] for name in ("key", "match")})
    arguments = {"month": "2030-01", "sha256": sha256(content)}
    return run_here(spec, BINDING.replace(arguments=arguments))["observed"]


@pytest.mark.slow
def test_the_example_finds_a_multipart_upload(s3, bucket):
    part, key = 5 << 20, "monthly/2030-01.csv"
    content = bytes(part + 1)
    client = boto3.Session("app", SECRET_KEY, region_name="us-east-1").client(
        "s3", endpoint_url=s3.url
    )
    options = {"ChecksumAlgorithm": "SHA256", "Metadata": {"sha256": sha256(content)}}
    in_parts = TransferConfig(multipart_threshold=part, multipart_chunksize=part)
    client.upload_fileobj(io.BytesIO(content), bucket, key, options, Config=in_parts)
    assert client.head_object(Bucket=bucket, Key=key)["ETag"].endswith('-2"')

    assert seen_by_the_example(s3.url, bucket, content) == "present"
    assert seen_by_the_example(s3.url, bucket, b"another") == "conflicting"


OF_PARTS = sha256(hashlib.sha256(b"a").digest() + hashlib.sha256(b"b").digest())
AS_SENT = {"meta-sha256": sha256(b"ab")}


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"checksum-sha256": f"{OF_PARTS}-2", **AS_SENT}, "present"),
        ({"checksum-sha256": OF_PARTS, "checksum-type": "COMPOSITE", **AS_SENT}, "present"),
        ({"checksum-sha256": f"{OF_PARTS}-2", "checksum-type": "COMPOSITE"}, "unknown"),
        ({"checksum-sha256": sha256(b"ab"), "checksum-type": "FULL_OBJECT"}, "present"),
        ({"checksum-sha256": sha256(b"another"), **AS_SENT}, "conflicting"),
    ],
)
def test_the_example_compares_only_a_checksum_of_the_whole(bucket, answer_head, headers, expected):
    server = answer_head(200, {f"x-amz-{name}": value for name, value in headers.items()})

    assert seen_by_the_example(server.url, bucket, b"ab") == expected


def test_a_refused_object_names_the_rights_that_it_needs(bucket, answer_head):
    spec = s3_spec(answer_head(403, {}).url, bucket, key="a", **ANY)

    assert "kms:Decrypt" in seen(spec, "a")


def test_objects_beyond_max_pages_are_unknown(s3, bucket, monkeypatch):
    monkeypatch.setattr(s3_source, "PAGE_SIZE", 1)
    s3.put(bucket, "a1")
    s3.put(bucket, "a2")

    assert "maxPages" in seen(s3_spec(s3.url, bucket, prefix="{id}", maxPages=1, **ANY), "a")


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("reports", "https://reports.s3.eu-west-1.amazonaws.com"),
        ("a.b", "https://s3.eu-west-1.amazonaws.com/a.b"),
    ],
)
def test_with_no_endpoint_the_address_is_amazons(name, url):
    spec = VerifierSpec.model_validate(s3_spec(None, name, key="a", region="eu-west-1"))

    assert s3_source.bucket_url(spec.s3) == url


@pytest.mark.parametrize("stored", ["=?UTF-8?B?Y2Fmw6k=?=", "=?UTF-8?Q?caf=C3=83=C2=A9?="])
def test_metadata_that_s3_encoded_is_decoded(bucket, answer_head, stored):
    server = answer_head(200, {"X-Amz-Meta-Order": stored})
    fields = ANY | {"select": "record.metadata.order == args.id"}

    assert seen(s3_spec(server.url, bucket, key="a", **fields), "café").startswith("present")


@pytest.mark.parametrize("which", [{"name": "a"}, {"labels": {"a": "b"}}])
def test_nothing_is_absent_from_a_namespace_that_does_not_exist(readable, monkeypatch, which):
    monkeypatch.setenv("KUBECONFIG", str(readable.kubeconfig(None)))
    spec = kubernetes_spec(**ANY, namespace="{id}", **which)

    assert seen(spec, readable.name).startswith("absent")
    assert seen(spec, "no-such-one").startswith("unknown: the namespace does not exist")


def test_a_role_binding_shows_that_its_namespace_exists(readable, cluster, tmp_path, monkeypatch):
    with closing(Space(cluster, tmp_path)) as home:
        monkeypatch.setenv("KUBECONFIG", str(home.kubeconfig("nobody")))
        spec = kubernetes_spec(**ANY, namespace="{id}", name="a")
        account = f"--serviceaccount={home.name}:nobody"

        readable.kubectl("create", "rolebinding", home.name, "--role=read", account)
        eventually(lambda: seen(spec, readable.name).startswith("absent"))

        home.kubectl("create", "clusterrole", home.name, "--verb=get", "--resource=configmaps")
        role = f"--clusterrole={home.name}"
        home.kubectl("create", "clusterrolebinding", home.name, role, account)
        eventually(lambda: "the namespace may not exist" in seen(spec, "no-such-one"))
