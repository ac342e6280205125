"""What a spec comes to before any check runs: a refusal, a problem, or a pod."""

import pytest

from kubeffect.api.verifier import EffectVerifier
from kubeffect.core.diagnostics.validation import verifier_errors
from kubeffect.store.kubernetes.errors import ApiError
from kubeffect_operator.jobs.pods import pod_template
from kubeffect_operator.settings import VerifierPodSettings
from tests.verifiers.harness import BINDING, from_secret
from tests.verifiers.kinds import (
    EXAMPLES,
    example,
    file_spec,
    kubernetes_spec,
    postgres_spec,
    s3_spec,
)

S3 = ("https://s3.example.com", "reports")


def pod_spec(**fields):
    return {"strength": "PersistedState", "pod": {"image": "mine", **fields}}


def verifier(spec):
    return EffectVerifier.model_validate({"metadata": {"name": "a"}, "spec": spec})


def fields_at_fault(spec):
    return [problem.field for problem in verifier_errors(verifier(spec))]


@pytest.mark.parametrize(
    ("spec", "account"),
    [
        (postgres_spec("SELECT 1"), None),
        (file_spec(volume={"persistentVolumeClaim": {"claimName": "a"}}), None),
        (kubernetes_spec(name="a"), "reader"),
        (pod_spec(volumes=[{"mountPath": "/a", "secret": {"secretName": "a"}}]), None),
        (pod_spec(serviceAccountName="mine"), "mine"),
    ],
)
def test_a_pod_has_a_token_only_if_asked_and_writes_only_to_tmp(spec, account):
    pod = pod_template(verifier(spec), [BINDING], "image", VerifierPodSettings())["spec"]

    assert pod.get("serviceAccountName") == account
    assert pod["automountServiceAccountToken"] is (account is not None)
    mounts = pod["containers"][0]["volumeMounts"]
    assert [mount["mountPath"] for mount in mounts if not mount.get("readOnly")] == ["/tmp"]


@pytest.mark.parametrize(
    ("own", "requests", "limits"),
    [
        ({"limits": {"memory": "64Mi"}}, {"cpu": "50m"}, {"cpu": "1", "memory": "64Mi"}),
        ({"requests": {"cpu": 2}}, {"cpu": 2, "memory": "96Mi"}, {"memory": "512Mi"}),
    ],
)
def test_a_pod_verifier_gets_the_default_of_each_resource_that_it_does_not_name(
    own, requests, limits
):
    template = pod_template(verifier(pod_spec(resources=own)), [BINDING], "", VerifierPodSettings())
    assert template["spec"]["containers"][0]["resources"] == {
        "requests": requests,
        "limits": limits,
    }


@pytest.mark.parametrize(("own", "user"), [({}, 2000), ({"runAsUser": 1000}, 1000)])
def test_a_pod_verifiers_own_user_comes_first_and_no_setting_allows_root(own, user):
    settings = VerifierPodSettings(pod_security_context={"runAsUser": 2000, "runAsNonRoot": False})
    template = pod_template(verifier(pod_spec(**own)), [BINDING], "", settings)
    context = template["spec"]["securityContext"]
    assert (context["runAsUser"], context["runAsNonRoot"]) == (user, True)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_an_example_is_ready(path):
    assert fields_at_fault(example(path.stem)["EffectVerifier"]["spec"]) == []


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        (postgres_spec("SELECT 1", select="1 +"), "postgres.select"),
        (postgres_spec("SELECT 1", match=None), "postgres.match"),
        (postgres_spec("SELECT $1", parameters=["{a"]), "postgres.parameters[0]"),
        (postgres_spec("SELECT $2", parameters=["{a}"]), "postgres.parameters"),
        (postgres_spec("SELECT '$1'", parameters=["{a}"]), "postgres.parameters"),
        (postgres_spec("SELECT * FROM t WHERE a = '{a}'"), "postgres.query"),
        (postgres_spec("SELECT * FROM t WHERE a = '{a}'::text"), "postgres.query"),
        (kubernetes_spec(name="a", match="cursor"), "kubernetes.match"),
        (kubernetes_spec(name="{args}"), "kubernetes.name"),
        (kubernetes_spec(name="a", namespace="{}"), "kubernetes.namespace"),
        (kubernetes_spec(labels={"a": "{b c}"}), "kubernetes.labels[a]"),
        (kubernetes_spec(labels={"a,b": "c"}), "kubernetes.labels[a,b]"),
        (s3_spec(*S3, key="{{a}}"), "s3.key"),
        (s3_spec(*S3, prefix="a}"), "s3.prefix"),
        (s3_spec(*S3, key="a", result="("), "s3.result"),
        (s3_spec("http://a:99999", "reports", key="a"), "s3.endpoint"),
        (file_spec("/etc/a"), "file.path"),
        (file_spec(records="record"), "file.records"),
    ],
)
def test_a_bad_expression_or_template_names_its_field(spec, field):
    assert fields_at_fault(spec) == [f"spec.{field}"]


def test_sql_that_only_looks_like_a_placeholder_is_ready():
    query = "SELECT a #>> '{b}', '{c}'::text[], $$ $3 $$ -- it's $2\nFROM t WHERE d = $1"

    assert fields_at_fault(postgres_spec(query, parameters=["{order.id}"])) == []


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        (file_spec() | pod_spec(), "exactly one of http, postgres, kubernetes, s3, file and pod"),
        (postgres_spec("SELECT 1", transaction={}), "exactly one of query and transaction"),
        (postgres_spec("SELECT 1", match=None), "query needs match"),
        (postgres_spec(None, transaction={}), "transaction takes no"),
        (kubernetes_spec(labels={}), "labels may not be empty"),
        (kubernetes_spec(name="a", namespace="b", clusterScoped=True), "at most one of"),
        (s3_spec(*S3), "exactly one of key and prefix"),
        (file_spec(volume={}), "exactly one of persistentVolumeClaim"),
        (pod_spec(runAsUser=0), "runAsUser"),
        (pod_spec(env=[{"name": "KUBEFFECT_OUTPUT", "valueFrom": from_secret("a")}]), "taken"),
        (pod_spec(volumes=[{"mountPath": "/tmp", "configMap": {"name": "a"}}]), "taken"),
    ],
)
def test_the_api_server_refuses_a_spec_that_makes_no_sense(readable, spec, why):
    with pytest.raises(ApiError, match=why):
        readable.apply("EffectVerifier", "refused", spec)


def test_a_file_that_never_met_the_api_server_has_one_kind_too():
    with pytest.raises(ValueError, match="exactly one of http"):
        fields_at_fault(file_spec() | pod_spec())
