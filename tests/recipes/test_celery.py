import sys
import uuid
from datetime import datetime, timedelta

import httpx
import pytest
from celery import Celery
from celery.states import READY_STATES

import kubeffect
from kubeffect.integrations.httpx import Transport
from kubeffect.local.binaries import fetch
from kubeffect.testing import MemoryLedger
from tests.integrations.fake_server import refusing
from tests.support.waiting import eventually

KEY = "refund:req_1"
LEASE = 4


@pytest.fixture
def redis(serve):
    program = fetch("redis-server") / "redis-server"
    return "redis://" + serve(program, "--bind", "127.0.0.1", "--save", "")


@pytest.fixture
def worker(start, space, redis):
    patch = f'{{"spec": {{"lease": "{LEASE}s"}}}}'
    space.kubectl("patch", "effectpolicy", "refunds", "--type=merge", "-p", patch)
    command = [sys.executable, "-m", "celery", "-A", "celery_task", "worker", "--loglevel=INFO"]
    command += ["--concurrency=1", "--without-mingle", "--without-gossip"]
    # A worker that starts takes back every message that is older than the visibility time-out.
    return lambda: start(*command, REDIS_URL=redis, VISIBILITY_TIMEOUT="1")


@pytest.fixture
def send(redis):
    """Sends the task, and gives a function that waits for its last state and its result."""

    def send():
        task_id = sender.send_task("refund", ["req_1", "pay_1", 500]).id

        def outcome():
            eventually(lambda: app.backend.get_state(task_id) in READY_STATES)
            return app.backend.get_state(task_id), app.backend.get_result(task_id)

        return outcome

    # A sender with a backend would try to unsubscribe from it after Redis has stopped.
    with Celery(broker=redis) as sender, Celery(backend=redis) as app:
        yield send


def outlive_leases(space, count):
    def lease_end():
        return datetime.fromisoformat(space.status(KEY)["leaseExpiresAt"])

    later = lease_end() + timedelta(seconds=count * LEASE)
    eventually(lambda: lease_end() >= later)


def test_a_task_whose_worker_is_killed_in_mid_call_is_redelivered_and_refused(
    space, provider, worker, send
):
    provider.answers_writes.clear()
    first, outcome = worker(), send()
    eventually(lambda: provider.writes)
    outlive_leases(space, 0.5)

    first.kill()
    provider.answers_writes.set()
    worker()

    state, error = outcome()
    assert (state, type(error)) == ("FAILURE", kubeffect.AmbiguousEffect)
    assert space.status(KEY)["state"] == "AMBIGUOUS"
    assert provider.count("pay_1") == 1


def test_a_task_that_is_redelivered_during_a_long_call_waits_for_its_result(
    space, provider, worker, send
):
    provider.answers_writes.clear()
    worker()
    outcome = send()
    eventually(lambda: provider.writes)
    outlive_leases(space, 2)

    second = worker()
    eventually(lambda: "EffectInProgress" in second.output())
    provider.answers_writes.set()

    assert outcome() == send()() == ("SUCCESS", "re_1")
    assert [entry["state"] for entry in space.status(KEY)["history"]] == ["EXECUTING", "COMMITTED"]
    assert provider.count("pay_1") == 1


@pytest.mark.parametrize("serializer", ["json", "pickle"])
def test_an_error_comes_out_of_the_result_backend_as_it_went_in(serializer):
    @kubeffect.protect("payments.refund", key="refund:{url}", integrated_only=True)
    def refund(url):
        if url == "lost":
            raise TimeoutError
        httpx.Client(transport=Transport()).post(url)

    def through_the_backend(url):
        try:
            refund(url)
        except Exception as error:
            app.backend.mark_as_failure(task := uuid.uuid4().hex, error)
            return error, app.AsyncResult(task).result

    app = Celery(backend="cache+memory://", result_serializer=serializer)
    app.conf.result_accept_content = [serializer]
    with kubeffect.use(MemoryLedger()), refusing() as port:
        _, refusal = through_the_backend(f"http://127.0.0.1:{port}")
        through_the_backend("lost")
        sent, doubt = through_the_backend("lost")

    assert type(refusal) is kubeffect.NotExecuted
    assert (type(doubt), str(doubt), doubt.key) == (kubeffect.AmbiguousEffect, str(sent), sent.key)
