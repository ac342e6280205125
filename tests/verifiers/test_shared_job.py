"""Many checks in one run of the program: what they share, and what they must not."""

import threading
import time

import pytest
from psycopg.conninfo import make_conninfo

from kubeffect.api.verifier import VerifierSpec
from kubeffect.core.verification.judge import unknown
from kubeffect_verifiers import job
from tests.support.s3 import READER, SECRET_KEY
from tests.support.waiting import eventually
from tests.verifiers.harness import (
    FAST,
    Reply,
    bindings_for,
    found,
    json_reply,
    number,
    observed,
    page,
    refund,
    run_job,
    run_job_here,
    spec_for,
)
from tests.verifiers.kinds import file_spec, postgres_spec, s3_spec

ROW = {"select": None, "pending": None, "match": "true", "result": "record.v"}


def results(verdicts):
    return {check: answer.result for check, answer in verdicts.answers.items()}


@pytest.fixture
def stall():
    over = threading.Event()

    def stall():
        yield b'{"data": []}'
        over.wait()

    yield stall
    over.set()


def test_each_check_gets_its_own_verdict_over_a_few_connections(serve, tmp_path):
    provider = serve(lambda request: found(request) if number(request) % 2 else page())

    verdicts = run_job(tmp_path, spec_for(provider), bindings_for(60))

    assert observed(verdicts) == {n: "present" if n % 2 else "absent" for n in range(60)}
    assert results(verdicts) == {n: {"id": f"re_{n}"} if n % 2 else None for n in range(60)}
    assert sorted(map(number, provider.requests)) == list(range(60))
    assert len({request.port for request in provider.requests}) <= 8


def test_a_check_that_fails_spoils_no_other(serve):
    faults = {1: None, 2: Reply(b"{", 200), 3: Reply(b"", 500), 4: page({"key": 5})}
    provider = serve(lambda request: faults.get(number(request), found(request)))
    bindings = bindings_for(20)
    bindings[0] = bindings[0].replace(arguments={})

    verdicts = run_job_here(spec_for(provider), bindings)

    assert observed(verdicts) == {n: "unknown" if n < 5 else "present" for n in range(20)}


def test_checks_that_hang_make_way_for_the_others(serve, stall):
    provider = serve(lambda request: Reply(stall()) if number(request) < 10 else found(request))

    verdicts = run_job_here(spec_for(provider, timeout="5s"), bindings_for(20))

    assert observed(verdicts) == {n: "unknown" if n < 10 else "present" for n in range(20)}
    assert verdicts.answers[0].evidence == "the read did not finish in 2.5s"


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(job, "STRAGGLER_SECONDS", 0.05)


def test_a_straggler_holds_back_no_answer_and_is_left_for_another_job(serve, stall, impatient):
    provider = serve(lambda request: found(request) if number(request) else Reply(stall()))

    verdicts = run_job_here(spec_for(provider, timeout="40s"), bindings_for(2))

    assert observed(verdicts) == {1: "present"}


def test_a_job_with_no_answer_waits_for_a_slow_check(serve, impatient):
    def slowly(request):
        time.sleep(0.3)
        return found(request)

    assert observed(run_job_here(spec_for(serve(slowly)), bindings_for(1))) == {0: "present"}


def test_a_read_that_waits_for_no_reply_is_no_straggler(impatient):
    def read(group, _):
        if group[0].attempt_id == "attempt-1":
            time.sleep(0.3)  # As a large file does.
        return [(0, unknown(group[0].attempt_id, "read"))]

    shared = job.Job(VerifierSpec.model_validate(file_spec("a", "JSON")), bindings_for(2))

    assert set(shared.run([[0], [1]], read, job.Concurrency(1, 1)).answers) == {0, 1}


def test_a_check_that_began_too_late_is_left_for_the_next_job(serve, stall):
    provider = serve(lambda _: Reply(stall()))
    spec = spec_for(provider, timeout="3s") | {"maxRequestsPerSecond": 1}

    assert observed(run_job_here(spec, bindings_for(3))) == {0: "unknown"}


def test_a_cookie_stays_with_the_check_that_got_it(serve):
    def answer(request):
        cookie = {"Set-Cookie": f"seen={number(request)}"}
        last = "?" in request.target
        return json_reply({"data": [], "next": None if last else "?more"}, **cookie)

    provider = serve(answer)
    run_job_here(spec_for(provider, next="body.next"), bindings_for(12))

    assert {request.target: request.headers["Cookie"] for request in provider.requests} == {
        **{f"/{n}": None for n in range(12)},
        **{f"/{n}?more": f"seen={n}" for n in range(12)},
    }


def test_bytes_after_one_reply_are_not_the_next_checks_reply(serve, one_at_a_time):
    def answer(request):
        content = found(request).content
        extra = b'HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\n{"data": []}'
        return Reply(content + extra, headers={"Content-Length": str(len(content))})

    verdicts = run_job_here(spec_for(serve(answer)), bindings_for(3))

    assert observed(verdicts) == dict.fromkeys(range(3), "present")


def test_a_connection_that_the_server_drops_when_it_is_reused_costs_no_check(serve, one_at_a_time):
    def answer(request):
        is_reused = sum(each.port == request.port for each in provider.requests) > 1
        return None if is_reused else found(request)

    provider = serve(answer)

    verdicts = run_job_here(spec_for(provider), bindings_for(3))

    assert observed(verdicts) == dict.fromkeys(range(3), "present")
    assert provider.targets == ["/0", "/1", "/1", "/2", "/2"]


def test_checks_of_objects_share_a_job(s3, set_secrets):
    set_secrets(id=READER, secret=SECRET_KEY)
    bucket = s3.bucket()
    for n in range(0, 12, 2):
        s3.put(bucket, f"{n}.csv")
    spec = s3_spec(s3.url, bucket, key="{payment_id}.csv", **ROW | {"result": "record.key"})

    verdicts = run_job_here(spec | FAST, bindings_for(12))

    assert observed(verdicts) == {n: "absent" if n % 2 else "present" for n in range(12)}
    assert results(verdicts) == {n: None if n % 2 else f"{n}.csv" for n in range(12)}


def test_each_check_reads_the_file_that_its_binding_names(volume):
    bindings = bindings_for(5)
    for n, day in enumerate(["a", "b", "a", "missing", None]):
        bindings[n] = bindings[n].replace(facts={"day": day})
    (volume / "a").write_bytes(page(refund(key="idem-2"), refund(key="idem-1")).content)
    (volume / "b").write_bytes(page(refund(key="idem-1")).content)

    verdicts = run_job_here(file_spec("{day}", "JSON", records="body.data"), bindings)

    expected = ["absent", "present", "present", "unknown", "unknown"]
    assert observed(verdicts) == dict(enumerate(expected))


@pytest.fixture
def query(postgres, set_secrets):
    def query(text, count, user="reader", **fields):
        set_secrets(dsn=postgres.dsn(user))
        spec = postgres_spec(text, parameters=["{payment_id}"], **ROW) | FAST | fields
        return run_job_here(spec, bindings_for(count))

    return query


def test_checks_share_a_few_sessions_and_no_transaction(query):
    verdicts = query("SELECT ARRAY[pg_backend_pid()::text, now()::text, $1] AS v", 40)

    sessions, starts, numbers = zip(*(results(verdicts)[n] for n in range(40)), strict=True)
    assert len(set(sessions)) <= 4
    assert len(set(zip(sessions, starts, strict=True))) == 40
    assert numbers == tuple(map(str, range(40)))


def test_a_query_leaves_nothing_in_its_session(query, one_at_a_time):
    locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"

    verdicts = query(
        f"SELECT concat(({locks}), current_setting('x.y', true)) AS v, "
        "set_config('x.y', $1, false), pg_try_advisory_lock(7)",
        3,
    )

    assert results(verdicts) == dict.fromkeys(range(3), "0")


@pytest.mark.slow
def test_a_query_that_fails_hangs_or_ends_its_session_spoils_no_other(query):
    verdicts = query(
        "SELECT CASE WHEN $1::int < 5 THEN pg_sleep(9)::text "
        "WHEN $1::int = 5 THEN pg_terminate_backend(pg_backend_pid())::text "
        "ELSE (1 / ($1::int - 6))::text END AS v",
        16,
        timeout="4s",
    )

    assert observed(verdicts) == {n: "unknown" if n < 7 else "present" for n in range(16)}


def test_a_query_that_the_job_leaves_behind_is_cancelled(postgres, query, impatient):
    verdicts = query("SELECT pg_sleep(600 * $1::int) AS v", 2, timeout="20m")

    assert observed(verdicts) == {0: "present"}
    sleeping = "SELECT 1 FROM pg_stat_activity WHERE query LIKE '%pg_sleep(' || '600%'"
    eventually(lambda: not postgres.execute(sleeping))


def test_a_session_that_the_server_ended_while_it_was_idle_costs_no_check(postgres, set_secrets):
    set_secrets(dsn=make_conninfo(postgres.dsn("reader"), options="-cidle_session_timeout=100"))
    spec = postgres_spec("SELECT pg_backend_pid() AS v", **ROW) | {"maxRequestsPerSecond": 3}

    assert observed(run_job_here(spec, bindings_for(2))) == {0: "present", 1: "present"}


def test_a_role_that_may_connect_once_answers_every_check(postgres, query):
    postgres.execute("ALTER ROLE reader CONNECTION LIMIT 1")
    try:
        postgres.execute(
            "SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE usename = 'reader'"
        )
        verdicts = query("SELECT pg_sleep(0.02), $1 AS v", 10)
    finally:
        postgres.execute("ALTER ROLE reader CONNECTION LIMIT -1")

    assert observed(verdicts) == dict.fromkeys(range(10), "present")
