from collections import Counter

import pytest

from tests.support.operator import Operator
from tests.support.proxy import DROP_REPLY, DROP_REQUEST
from tests.support.waiting import eventually

VERIFYING = {
    "create the Job",
    "note the Job",
    "pass the turn",
    "store the verdict",
    "retire the Job",
    "Confirmed",
}
RESOLVING = {"store the resolution", "Resolved"}


def step_of(request):
    if request.writes_effect:
        status = request.body["status"]
        if "check" in status:
            return "note the Job"
        return "store the verdict" if "checks" in status else "store the resolution"
    if request.path.endswith("/status") and list(request.body["status"]) == ["jobs"]:
        return "pass the turn"
    if "/jobs" in request.path:
        return {"POST": "create the Job", "PATCH": "retire the Job"}.get(request.method)
    if request.path.endswith("/events") and request.body["reason"] != "OutcomeUnknown":
        return request.body["reason"]
    return None


@pytest.mark.slow
def test_it_may_be_killed_before_and_after_each_write(unserved_shop, space, proxy):
    def before(request):
        if lives[-1].process.poll() is not None:
            return DROP_REQUEST
        if (step := step_of(request)) and (step, "before") not in kills:
            lives[-1].kill()
            kills.append((step, "before"))
            return DROP_REQUEST
        return None

    def after(request):
        if (step := step_of(request)) and (step, "after") not in kills:
            lives[-1].kill()
            kills.append((step, "after"))

    def live_until_killed():
        count, log = len(kills), space.directory / "killed.log"
        lives.append(Operator(kubeconfig, space.name, log, ()))
        try:
            eventually(lambda: len(kills) > count)
        finally:
            lives[-1].kill()

    lives, kills, proxy.before, proxy.after = [], [], before, after
    kubeconfig = proxy.kubeconfig(space.kubeconfig("operator"))
    verified, resolved = unserved_shop.doubt(), unserved_shop.doubt()
    request = space.ask(verified)
    while len(kills) < 2 * len(VERIFYING):
        live_until_killed()
    space.propose(resolved, "COMMITTED")
    while len(kills) < 2 * len(VERIFYING | RESOLVING):
        live_until_killed()
    assert {step for step, _ in kills} == VERIFYING | RESOLVING

    space.start_operator()
    space.resolve(unserved_shop.doubt(), "AMBIGUOUS")  # It has worked through what it found.
    unserved_shop.assert_verified_once(verified, request)
    unserved_shop.assert_resolved_once(resolved)


def test_lost_requests_lost_replies_and_an_outage_lose_and_repeat_nothing(
    unserved_shop, space, proxy, relay
):
    def lose_each_write(request):
        if step := step_of(request):
            tries[step] += 1
            return {1: DROP_REQUEST, 2: DROP_REPLY}.get(tries[step])
        return None

    tries, proxy.before = Counter(), lose_each_write
    operator = space.start_operator(via=relay)
    verified, resolved = unserved_shop.doubt(), unserved_shop.doubt()
    space.propose(resolved, "COMMITTED")
    unserved_shop.assert_verified_once(verified, space.ask(verified))
    unserved_shop.assert_resolved_once(resolved)
    assert {step for step, count in tries.items() if count >= 2} == VERIFYING | RESOLVING

    def fail_and_cut_the_watches(fault):
        proxy.before = lambda request: fault
        proxy.requests.clear()
        relay.cut()
        eventually(lambda: sum("/pods" in request.path for request in proxy.requests) >= 2)

    verified, resolved = unserved_shop.committed(), unserved_shop.doubt()
    fail_and_cut_the_watches(DROP_REQUEST)
    request = space.ask(verified)
    space.propose(resolved, "FAILED")
    fail_and_cut_the_watches(503)
    proxy.before = lambda request: None
    unserved_shop.assert_verified_once(verified, request)
    unserved_shop.assert_resolved_once(resolved)

    fail_and_cut_the_watches(DROP_REQUEST)
    operator.process.terminate()
    assert operator.process.wait(60) == 0
    assert "Traceback" not in operator.log.read_text()


def test_two_operators_lose_and_repeat_nothing(unserved_shop, space):
    operators = [space.start_operator(), space.start_operator()]
    verified, resolved = (
        [unserved_shop.doubt() for _ in range(6)],
        [unserved_shop.doubt() for _ in range(20)],
    )
    requests = [space.ask(key) for key in verified]
    for key in resolved:
        space.propose(key, "COMMITTED")
    for key, request in zip(verified, requests, strict=True):
        unserved_shop.assert_verified_once(key, request)
    for key in resolved:
        unserved_shop.assert_resolved_once(key)
    for operator in operators:
        operator.process.terminate()
    for operator in operators:
        assert operator.process.wait(60) == 0
        assert "Traceback" not in operator.log.read_text()
