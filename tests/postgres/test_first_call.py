"""An ordinary call's own two functions store the same record as the general ones, or decline."""

import json
import secrets
import uuid
from datetime import UTC, datetime, timedelta

import pytest

import kubeffect
from kubeffect.api.effect import (
    MAX_ACTION_LENGTH,
    MAX_ARGUMENT_PATH_LENGTH,
    MAX_ARGUMENT_PATHS,
    MAX_CONTEXT_BYTES,
    MAX_IDEMPOTENCY_KEY_LENGTH,
    MAX_KEY_LENGTH,
    MAX_RESULT_BYTES,
    Effect,
)
from kubeffect.core.effects import reports
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.keys import effect_name
from kubeffect.store.postgres import admin
from kubeffect.store.postgres.errors import BrokenRule
from kubeffect.store.postgres.store import content_of
from tests.postgres.no_cluster import Namespace
from tests.support.rows import LedgerDatabase

ME, AT = "executor", "2030-01-02T03:04:05.678900Z"
HEX, UUID = "0a" * 16, str(uuid.UUID(int=0xABC))
CONTAINER = {"name": "app", "pod": "pod-1", "podUid": UUID, "aliveAt": AT}
WORKER = {"pid": 1, "startTicks": 0, "bootId": UUID, "pidNamespace": 2**32}
FINDING = (
    "action, state, attention, compensates, claimant, idempotency_hash, earlier_hashes, is_open,"
    " is_routine, is_unacknowledged, was_retried, is_seed, plain_since"
)


@pytest.fixture(scope="module")
def namespace(postgres):
    made = Namespace(database := LedgerDatabase(postgres), record=["amount"])
    yield made
    made.close()
    database.close()


@pytest.fixture(scope="module")
def store(namespace):
    return namespace.store()


def claim(namespace, key="", at=AT, **attempt):
    key += secrets.token_hex(4)
    usual = {"number": 1, "id": HEX, "by": ME, "host": "pod-1", "idempotencyKey": "k"}
    usual |= {"argumentsDigest": f"sha256:{HEX * 2}", "policy": "all", "policyGeneration": 1}
    entry = {"at": at, "by": ME, "attempt": 1, "source": "Caller", "reason": "Claimed"}
    status = {"state": "EXECUTING", "leaseExpiresAt": "2031-01-01T00:00:00Z"}
    return Effect(
        metadata={"namespace": namespace.name, "name": effect_name(key)},
        spec={"action": "pay", "key": key, "attempt": usual | attempt},
        status=status | {"history": [entry | {"state": "EXECUTING"}]},
    )


def committed(effect, result=None, message=None):
    report = reports.Report(Reason.RETURNED, message, result)
    return reports.record(effect.spec.attempt, report, effect, datetime(2030, 6, 1, tzinfo=UTC))


def is_in_columns(namespace, store, written):
    """Either way, it must read back as written, and be found as `as_row` would have it."""
    read = store.get(Effect, namespace.name, written.metadata.name)
    assert json.loads(content_of(read)) == json.loads(content_of(written))
    assert read.metadata == written.metadata
    row = f"""SELECT ARRAY[packed IS NULL, ROW({FINDING}) IS NOT DISTINCT FROM (
        SELECT ROW({FINDING}) FROM kubeffect.as_row(x.namespace, x.name, kubeffect.content(x))
    )] FROM kubeffect.records x WHERE name = %s"""
    in_columns, is_found_alike = namespace.ask(None, row, written.metadata.name)
    assert is_found_alike
    return in_columns


def full(*paths, digest=HEX * 2):
    return {"fullArguments": {"paths": paths, "digest": f"sha256:{digest}"}}


ORDINARY = {
    "the least": {},
    "a whole second": {"at": "2030-01-02T03:04:05Z"},
    "a process": {"worker": WORKER},
    "a pod": {"worker": WORKER | {"container": CONTAINER}},
    "a pod with a host name": {"worker": WORKER | {"container": CONTAINER}, "host": "node"},
    "no paths": full(),
    "a default": full("a", "b.c", digest="f" * 64),
    "arguments": {"arguments": {"a": None, "b": [1.0, 10**30, {"c": None}], "é": '"\\\uffff'}},
    "the rest": {"traceId": HEX, "context": '{"a":1}', "silent": True},
    "odd text": {"key": "'\"\\x00\n\uffff\ufffe😀", "host": "", "idempotencyKey": "\\u000"},
}
UNUSUAL = {
    "another spelling of a time": {"at": "2030-01-02T03:04:05.600Z"},
    "a fraction of nothing": {"at": "2030-01-02T03:04:05.000000Z"},
    "long ago": {"at": "0001-01-02T03:04:05Z"},
    "an id in capitals": {"id": HEX.upper()},
    "another digest": {"argumentsDigest": "sha256:00"},
    "another boot id": {"worker": WORKER | {"bootId": HEX}},
    "a large pid": {"worker": WORKER | {"pid": 2**40}},
    "a command": {"worker": WORKER | {"command": {"pid": 2, "startTicks": 3}}},
    "a comma in a path": full("a,b"),
    "an empty path": full(""),
    "a NUL": {"key": "\0"},
    "the text of a NUL": {"context": '"\\u0000"'},
    "a confirmation": {"confirm": True},
    "a caller of the proxy": {"caller": f"{HEX[:16]}:{HEX}"},
    "an undoing": {"compensates": "other"},
    "an observed refusal": {"wouldRefuse": "Mismatch"},
}


@pytest.mark.parametrize("case", ORDINARY | UNUSUAL)
def test_a_claim_and_its_commit_read_back_exactly(namespace, store, case):
    claimed = store.create(claim(namespace, **(ORDINARY | UNUSUAL)[case]))
    assert is_in_columns(namespace, store, claimed) == (case in ORDINARY)

    settled = store.replace(committed(claimed, '{"id":"é\\n"}'))
    assert is_in_columns(namespace, store, settled) == (case in ORDINARY)


@pytest.mark.parametrize(
    ("report", "is_ordinary"),
    [
        ({}, True),
        ({"result": "x" * MAX_RESULT_BYTES}, True),
        ({"result": '"\\u0000"'}, False),
        ({"result": "\uffff" * MAX_RESULT_BYTES}, False),
        ({"message": "said"}, False),
    ],
)
def test_any_report_reads_back_exactly(namespace, store, report, is_ordinary):
    claimed = store.create(claim(namespace))
    settled = store.replace(committed(claimed, **report))
    assert is_in_columns(namespace, store, settled) == is_ordinary


def test_a_commit_that_also_changes_the_spec_is_refused(namespace, store):
    claimed = store.create(claim(namespace))
    settled = committed(claimed)
    with pytest.raises(BrokenRule, match=r"spec\.action is immutable"):
        store.replace(settled.replace(spec=settled.spec.replace(action="other")))


def test_a_protected_call_takes_them_and_a_retry_keeps_nothing_of_the_first_arguments(namespace):
    @namespace.ledger().protect("pay", key="{key}")
    def pay(key, amount):
        if amount == "first":
            raise kubeffect.NotExecuted
        return amount

    pay("plain", 1)
    with pytest.raises(kubeffect.NotExecuted):
        pay("retried", "first")
    pay("retried", "second")

    row = "SELECT to_jsonb(x) FROM kubeffect.records x WHERE name = %s"
    assert namespace.ask(None, row, effect_name("plain"))["packed"] is None
    assert "first" not in json.dumps(namespace.ask(None, row, effect_name("retried")))
    assert namespace.effect("retried")["spec"]["attempt"]["arguments"] == {"amount": "second"}


def send_claim(namespace, account=ME, key=None, **changes):
    """In plain SQL. Gives the function's answer, and the row's name."""
    key = secrets.token_hex(8) if key is None else key
    values = {
        "ns": namespace.name,
        "effect_name": namespace.ask(None, "SELECT kubeffect.name_of(%s)", key),
        "action": "pay",
        "key": key,
        "claimant": account,
        **dict.fromkeys(("host", "idempotency_key", "policy", "container", "pod"), "a"),
        **dict.fromkeys(("context", "paths"), "a"),
        **dict.fromkeys(("attempt_id", "trace_id", "boot_id", "pod_uid"), UUID),
        **dict.fromkeys(("digest", "full_digest"), "\\x" + HEX * 2),
        **dict.fromkeys(("claimed_at", "lease_expires_at", "alive_at"), AT),
        **dict.fromkeys(("policy_generation", "pid", "start_ticks", "pid_namespace"), "1"),
        "is_silent": None,
        "arguments": "{}",
    } | changes
    call = f"SELECT kubeffect.claim_first({', '.join(f'{name} => %s' for name in values)})"
    return namespace.ask(account, call, *values.values()), values["effect_name"]


LIMITS = {
    "action": MAX_ACTION_LENGTH,
    "key": MAX_KEY_LENGTH,
    "idempotency_key": MAX_IDEMPOTENCY_KEY_LENGTH,
    "context": MAX_CONTEXT_BYTES,
    "paths": MAX_ARGUMENT_PATH_LENGTH,
    "container": 63,
    **dict.fromkeys(("host", "policy", "pod"), 253),
}
REQUIRED = (
    "action claimant attempt_id digest idempotency_key claimed_at lease_expires_at full_digest pid"
    " start_ticks boot_id pid_namespace pod pod_uid alive_at effect_name"
)
BAD = [
    *({name: "a" * (most + 1)} for name, most in LIMITS.items()),
    *({name: None} for name in REQUIRED.split()),
    *({name: ""} for name in ("action", "key", "idempotency_key", "policy", "pod")),
    *({name: "a b"} for name in ("action", "policy", "pod")),
    *({name: "-1"} for name in ("pid", "start_ticks", "pid_namespace")),
    *({name: "\\x00"} for name in ("digest", "full_digest")),
    *({name: "infinity"} for name in ("claimed_at", "lease_expires_at", "alive_at")),
    {"claimed_at": "2030-01-01 BC"},
    {"paths": ",".join("a" * (MAX_ARGUMENT_PATHS + 1))},
    {"paths": "," * MAX_ARGUMENT_PATHS, "context": None, "arguments": None, "container": None},
    {"arguments": "[]"},
    {"arguments": '{"a": 1e999}'},
    {"arguments": '{"a":' * 126 + "1" + "}" * 126},
    {"effect_name": "another"},
    {"claimant": "another"},
    {"account": "viewer"},
]


@pytest.mark.parametrize("change", BAD, ids=lambda change: str(change)[:40])
def test_a_claim_that_the_general_function_would_refuse_is_declined(namespace, change):
    count = "SELECT count(*) FROM kubeffect.records"
    before = namespace.ask(None, count)

    assert send_claim(namespace, **change)[0] == ""
    assert namespace.ask(None, count) == before


def test_a_claim_at_every_limit_fits_the_schema_and_is_stored_once(namespace):
    longest = {name: "a" * most for name, most in LIMITS.items()}
    longest["paths"] = ",".join([longest["paths"]] * MAX_ARGUMENT_PATHS)[: 8192 - 1]
    answer, name = send_claim(namespace, **longest)

    fits = (
        "SELECT kubeffect.has_shape(kubeffect.content(x)) FROM kubeffect.records x WHERE name = %s"
    )
    assert answer
    assert namespace.ask(None, fits, name)
    assert send_claim(namespace, **longest)[0] is None


def test_only_its_holder_commits_a_claim_and_only_once(namespace, store):
    def commit(effect, account=ME, at=AT, result=None, version=None):
        meta = effect.metadata
        values = namespace.name, meta.name, version or meta.resource_version, at, result
        return namespace.ask(account, "SELECT kubeffect.commit_first(%s, %s, %s, %s, %s)", *values)

    namespace.grant("namesake", ["viewer"], user=ME)
    claimed, renewed = (store.create(claim(namespace)) for _ in range(2))
    later = renewed.status.lease_expires_at + timedelta(days=1)
    renewed = store.replace(renewed.with_status(lease_expires_at=later))

    assert commit(renewed) == ""
    assert commit(claimed, "executor-2") == commit(claimed, "namesake") == ""
    assert commit(claimed, at="infinity") == commit(claimed, at=None) == ""
    assert commit(claimed, result="x" * (MAX_RESULT_BYTES + 1)) == ""
    assert commit(claimed, version="1") == ""
    assert (version := commit(claimed, result="1"))
    assert commit(claimed, result="2", version=version) == ""
    assert store.get(Effect, namespace.name, claimed.metadata.name).status.result == "1"


@pytest.mark.parametrize("change", ["stop_cause = 'HeartbeatMissing'", "lineage = 'x'", None])
def test_no_claim_starts_in_a_namespace_that_is_stopped_or_closing(namespace, change):
    other = Namespace(namespace.database)
    assert send_claim(other)[0]
    if change:
        other.database.execute(
            f"UPDATE kubeffect.namespaces SET {change} WHERE name = %s", other.name
        )
    else:
        admin.set_phase(other.database.owner, other.name, "Closing")

    assert send_claim(other)[0] == ""
    other.close()
