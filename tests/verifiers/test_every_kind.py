"""One table of cases, on each kind's real system. A new kind adds a `stage_` fixture."""

import itertools
import json
import os
import secrets
import subprocess
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import pytest
import yaml

from kubeffect.api.verifier import VerifierSpec
from kubeffect_verifiers import kubernetes_source, s3_source
from kubeffect_verifiers.file_source import MAX_STREAMED_BYTES
from tests.support.cut import Cut
from tests.support.s3 import READER, SECRET_KEY
from tests.verifiers import kinds
from tests.verifiers.harness import (
    BINDING,
    PRIVATE,
    TOKEN,
    Reply,
    http_spec,
    json_reply,
    page,
    refund,
    run_here,
    run_program,
)

OTHER = refund(id="re_0", key="idem-0")


@dataclass
class Case:
    pages: list[list[dict]]
    observed: str
    evidence: str
    # The evidence of the kinds that put it another way.
    evidence_by_kind: dict = field(default_factory=dict)
    fault: str | None = None
    criteria: dict = field(default_factory=dict)
    carries: dict = field(default_factory=dict)

    @property
    def records(self):
        return list(itertools.chain(*self.pages))


RESULT = {"result": {"id": "re_1"}}
CASES = {
    "present": Case([[OTHER, refund()]], "present", "records=2 selected=1", carries=RESULT),
    "absent": Case([[OTHER]], "absent", "selected=0"),
    "absent for good": Case(
        [[OTHER]],
        "absent",
        "selected=0",
        criteria={"finalityRef": "'rejected-' + args.payment_id"},
        carries={"finalityRef": "rejected-txn_1"},
    ),
    "respelled": Case([[OTHER], [refund(key="'IDEM 1")]], "unknown", "selected=0"),
    "key in another field": Case(
        [[refund(key="x", status="see idem-1.")]], "unknown", "selected=0"
    ),
    "duplicate": Case([[refund()], [refund(id="re_2")]], "conflicting", "selected=2"),
    "wrong value": Case([[refund(amount=50)]], "conflicting", "matching=0", {"pod": "selected=1"}),
    "pending": Case([[refund(status="pending")]], "unknown", "pending=1", {"pod": "selected=1"}),
    "second page": Case(
        [[OTHER], [refund()]],
        "present",
        "pages=2",
        dict.fromkeys(("postgres", "file"), "pages=1 records=2"),
        carries=RESULT,
    ),
    "unreachable": Case(
        [],
        "unknown",
        "Refused",
        {"postgres": "Connection refused", "file": "No such file", "pod": "exited with 7"},
        fault="unreachable",
    ),
    "refused credentials": Case(
        [],
        "unknown",
        "403",
        {"postgres": "authentication failed", "file": "out of the volume"},
        fault="refused",
    ),
    "truncated reply": Case(
        [[OTHER, refund()]],
        "unknown",
        "failed",
        {"file": "not valid JSON", "pod": "exited with 18"},
        fault="truncated",
    ),
    "endless reply": Case([], "unknown", "larger than", {"pod": "exited with 63"}, fault="endless"),
    "expression that errors": Case(
        [[refund()]],
        "unknown",
        "select reads the key nothing",
        {"pod": "not a list"},
        criteria={"select": "record.nothing == 1"},
    ),
}


def endless():
    return Reply(itertools.repeat(b" " * 65536))


def cut_short(reply):
    reply.headers["Content-Length"] = "9999"
    return reply


@pytest.fixture
def gone(serve):
    """The port of a server that has stopped."""
    provider = serve()
    provider.stop()
    return provider.server_port


@pytest.fixture
def cut():
    with ExitStack() as cuts:
        yield lambda port, reply: cuts.enter_context(closing(Cut(port, reply=reply))).port


@pytest.fixture
def run(tmp_path):
    """Each kind's `present` goes through the real program. The rest spare the process."""
    return lambda case, spec: (
        run_program(tmp_path, spec) if case is CASES["present"] else run_here(spec)
    )


@pytest.fixture
def refunds_api(serve):
    """Serves a case, and afterwards checks that only the expected reads arrived."""
    served = []

    def stage(case, **last_page):
        replies = [page(*records, next="/more") for records in case.pages[:-1]]
        replies += [page(*records, next=None, **last_page) for records in case.pages[-1:]]
        match case.fault:
            case "refused":
                replies = [json_reply({"data": [], "error": PRIVATE}, 403)]
            case "truncated":
                replies = [cut_short(replies[0])]
            case "endless":
                replies = [endless()]
        provider = serve(*replies)
        if case.fault == "unreachable":
            provider.stop()
        served.append((provider, len(replies)))
        return provider.url

    yield stage
    for provider, count in served:
        assert provider.targets == ["/refunds?payment=txn_1", "/more"][:count]
        for request in provider.requests:
            assert (request.method, request.headers["Authorization"]) == ("GET", f"Bearer {TOKEN}")


@pytest.fixture
def stage_http(refunds_api, run):
    def stage(case):
        url = refunds_api(case) + "/refunds?payment={payment_id}"
        return run(case, http_spec(url, next="body.next", **case.criteria))

    return stage


@pytest.fixture
def stage_pod(refunds_api, tmp_path):
    def stage(case):
        last_page = {"rejection": case.carries.get("finalityRef")}
        url = refunds_api(case, **last_page, **{"data": 5} if "select" in case.criteria else {})
        binding, output = tmp_path / "binding", tmp_path / "output"
        binding.write_text(json.dumps(BINDING.to_dict()))
        files = {"KUBEFFECT_BINDING": binding, "KUBEFFECT_OUTPUT": output, "TMPDIR": tmp_path}
        env = {"PATH": kinds.shell_path(), "API": url, "TOKEN": TOKEN, **files}
        script = kinds.example("shell")["ConfigMap"]["data"]["verify.sh"]
        subprocess.run(["sh", "-c", script], env=env, check=True)
        assert PRIVATE not in output.read_text()
        return json.loads(output.read_text())

    return stage


@pytest.fixture
def stage_postgres(postgres, set_secrets, run, gone, cut):
    def stage(case):
        table = postgres.table("id text, key text, amount int, status text, card text, paid text")
        for record in case.records:
            insert = f"INSERT INTO {table} VALUES (%s, %s, %s, %s, %s, 'txn_1')"
            postgres.execute(insert, *record.values())
        query, dsn = f"SELECT * FROM {table} WHERE paid = $1 ORDER BY id", {}
        match case.fault:
            case "unreachable":
                dsn = {"port": gone}
            case "refused":
                dsn = {"password": f"wrong-{PRIVATE}"}
            case "truncated":
                dsn = {"port": cut(postgres.port, b"re_1")}
            case "endless":
                query = "SELECT generate_series(1, 1e15::bigint), repeat($1, 9999)"
        set_secrets(dsn=postgres.dsn("reader", **dsn))
        answer = run(case, kinds.postgres_spec(query, parameters=["{payment_id}"], **case.criteria))
        assert postgres.execute(f"SELECT count(*) FROM {table}") == [(len(case.records),)]
        return answer

    return stage


@pytest.fixture
def stage_kubernetes(readable, serve, run, gone, monkeypatch, tmp_path):
    def stage(case):
        path, batch = readable.path("configmaps", root="/api/v1"), secrets.token_hex(4)
        labels = {"payment": f"{batch}-txn_1"}
        for number, record in enumerate(case.records):
            data = {name: str(value) for name, value in record.items()}
            # Named to sort last, or the API server would offer one more page, an empty one.
            metadata = {"name": f"z{time.monotonic_ns():020}-{number}", "labels": labels}
            readable.admin.request("POST", path, {"metadata": metadata, "data": data})
        kubeconfig = readable.kubeconfig("nobody" if case.fault == "refused" else "viewer")
        if case.fault in ("unreachable", "truncated", "endless"):
            broken = {"truncated": cut_short(page()), "endless": endless()}.get(case.fault)
            config = yaml.safe_load(kubeconfig.read_text())
            server = serve(broken).url if broken else f"http://127.0.0.1:{gone}"
            config["clusters"][0]["cluster"] = {"server": server}
            (kubeconfig := tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        monkeypatch.setattr(kubernetes_source, "PAGE_SIZE", 1)
        before = list(readable.admin.items(path))
        wanted = {"payment": f"{batch}-{{payment_id}}"}
        answer = run(case, kinds.kubernetes_spec(labels=wanted, **case.criteria))
        assert list(readable.admin.items(path)) == before
        return answer

    return stage


@pytest.fixture
def stage_s3(s3, serve, set_secrets, run, gone, cut, monkeypatch):
    def stage(case):
        bucket, port = s3.bucket(), s3.port
        for record in case.records:
            metadata = {f"x-amz-meta-{name}": str(value) for name, value in record.items()}
            s3.put(bucket, f"txn_1/{record['id']}", headers=metadata)
        match case.fault:
            case "unreachable":
                port = gone
            case "truncated":
                port = cut(port, b"txn_1/re_1")
            case "endless":
                port = serve(endless()).server_port
        set_secrets(id=READER, secret=PRIVATE if case.fault == "refused" else SECRET_KEY)
        monkeypatch.setattr(s3_source, "PAGE_SIZE", 1)
        before = s3.request("GET", f"/{bucket}?list-type=2").text
        fields = {"prefix": "{payment_id}/", **case.criteria}
        answer = run(case, kinds.s3_spec(f"http://127.0.0.1:{port}", bucket, **fields))
        assert s3.request("GET", f"/{bucket}?list-type=2").text == before
        return answer

    return stage


@pytest.fixture
def stage_file(volume, run, tmp_path):
    def stage(case):
        path = volume / "txn_1.jsonl"
        path.write_text("".join(f"{json.dumps(record)}\n" for record in case.records))
        match case.fault:
            case "unreachable":
                path.unlink()
            case "refused":
                # A file has no credentials. All that it may not read is outside its volume.
                path.symlink_to(path.rename(tmp_path / "outside"))
            case "truncated":
                os.truncate(path, path.stat().st_size - 9)
            case "endless":
                os.truncate(path, MAX_STREAMED_BYTES + 1)
        return run(case, kinds.file_spec("{payment_id}.jsonl", **case.criteria))

    return stage


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("kind", VerifierSpec.one_of)
def test_a_kind_reports_only_what_it_saw(kind, case, request):
    answer = request.getfixturevalue(f"stage_{kind}")(case)

    assert case.evidence_by_kind.get(kind, case.evidence) in answer.pop("evidence")
    assert answer == {"attemptId": "attempt-1", "observed": case.observed, **case.carries}
