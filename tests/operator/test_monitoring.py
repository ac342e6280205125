import logging
import sys
import threading
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import pytest

from kubeffect.api.effect import Effect
from kubeffect.core.effects import attention
from kubeffect.core.effects.keys import effect_name
from kubeffect.store.kubernetes.errors import ApiError
from kubeffect_operator.indexes import Item
from kubeffect_operator.telemetry import gauges, logs, metrics
from tests.operator.scrape import get, lines, samples, total
from tests.support.operator import Operator
from tests.support.proxy import DROP_REPLY, DROP_REQUEST
from tests.support.waiting import eventually

NEEDING = "kubeffect_effects_needing_attention"
START = datetime(2030, 1, 1, tzinfo=UTC)


def needing(operator):
    return {sample.labels["reason"]: sample.value for sample in samples(operator, NEEDING)}


@pytest.mark.slow
def test_two_operators_report_alike_and_count_each_write_once(unserved_shop, space, proxy):
    def lose_the_first_reply_to_each_write(request):
        if request.writes_effect and request.path not in lost:
            lost.add(request.path)
            return DROP_REPLY
        return None

    lost, proxy.before = set(), lose_the_first_reply_to_each_write
    flags = ("--log-format=json", "--capacity=7", "--watch-timeout=24")
    both = [space.start_operator(*flags, via=proxy), space.start_operator(*flags, via=proxy)]
    resolved = [unserved_shop.doubt() for _ in range(8)]
    verified, left = unserved_shop.doubt(), unserved_shop.doubt("line\nbreak \x1b[31m")
    for operator in both:
        eventually(lambda: needing(operator) == {"OutcomeUnknown": 10})  # noqa: B023

    for key in resolved:
        space.resolve(key, "COMMITTED", result='"s3cr3t"', reason="s3cr3t")
    space.resolve(left, "FAILED", attempt=2)
    assert space.reconcile(verified)["verdict"] == "confirmed"
    conflicting = unserved_shop.committed()
    unserved_shop.provider.send(conflicting, amount=5)
    assert space.reconcile(conflicting)["verdict"] == "refuted"
    assert unserved_shop.state(conflicting) == ("COMMITTED", "Conflict")
    with unserved_shop.paused(lapsed=True):
        for operator in both:
            expected = {"OutcomeUnknown": 1, "Conflict": 1, "LeaseExpired": 1}
            eventually(lambda: needing(operator) == expected)  # noqa: B023
    space.admin.request("DELETE", space.path("effects", effect_name(resolved[0])))

    since = attention.since(Effect.model_validate(space.effect(left)))
    for operator in both:
        eventually(lambda: total([operator], "kubeffect_effects_stored") == 11)  # noqa: B023
        assert total([operator], "kubeffect_effects_capacity") == 7
        least = (datetime.now(UTC) - since).total_seconds()
        labels = {"namespace": space.name, "action": unserved_shop.name, "reason": "OutcomeUnknown"}
        age = total([operator], "kubeffect_oldest_attention_age_seconds", **labels)
        assert least - 1 <= age <= (datetime.now(UTC) - since).total_seconds() + 1
        exposed = get(operator, "/metrics")[1]
        assert not [key for key in (*resolved, verified, conflicting, "break") if key in exposed]
        assert "s3cr3t" not in operator.log.read_text()

    def decisions():
        return [line for o in both for line in lines(o) if "state" in line]

    eventually(lambda: len(decisions()) >= 14)
    assert sorted(line["reason"] for line in decisions()) == sorted(
        ["Resolved"] * 8
        + ["AnotherAttempt", "Present", "Conflicting", "LeaseExpired"]
        + ["CheckStarted"] * 2
    )
    (present,) = (line for line in decisions() if line["reason"] == "Present")
    assert (present["namespace"], present["effect"]) == (space.name, effect_name(verified))
    assert total(both, "kubeffect_resolutions_total", outcome="COMMITTED") == 8
    assert total(both, "kubeffect_resolutions_total", outcome="rejected") == 1
    assert total(both, "kubeffect_verifications_total", verdict="confirmed") == 1
    assert total(both, "kubeffect_verifications_total", namespace=space.name) == 2
    assert total(both, "kubeffect_verification_duration_seconds_count") == 2
    assert total(both, "kubeffect_leases_expired_total") == 1


@pytest.mark.slow
def test_a_relist_forgets_what_went_and_finds_what_was_asked(unserved_shop, space, proxy, relay):
    def expire_our_watches(request):
        is_ours = "attention" in request.path or "EXECUTING" in request.path
        return 410 if is_ours and "watch=" in request.path else None

    gone, asked = unserved_shop.doubt(), unserved_shop.committed()
    unserved_shop.doubt()
    operator = space.start_operator("--verifier-image=", via=relay)
    assert needing(operator) == {"OutcomeUnknown": 2}
    proxy.before = expire_our_watches
    relay.cut()
    space.resolve(gone, "FAILED")
    space.admin.request("DELETE", space.path("effects", effect_name(gone)))
    eventually(lambda: needing(operator) == {"OutcomeUnknown": 1})
    assert space.reconcile(asked)["reason"] == "NoVerifierImage"


@pytest.mark.slow
def test_the_probes_follow_every_watch(space, proxy, relay):
    def probe(path):
        try:
            return get(operator, path)
        except ConnectionError:
            return None, ""

    def break_five_watches(request):
        if "watch=" not in request.path:
            return None
        if "/pods" in request.path or "attention!=" in unquote(request.path):
            mended.wait()
        return 403 if "/jobs" in request.path or "EXECUTING" in request.path else None

    def dead():
        return sorted(line for line in probe("/healthz")[1].splitlines() if line.startswith("dead"))

    mended = threading.Event()
    proxy.before = lambda request: 503 if "/pods" in request.path else None
    kubeconfig, log = relay.kubeconfig(space.kubeconfig("operator")), space.directory / "log"
    operator = Operator(kubeconfig, space.name, log, ("--log-format=json", "--watch-timeout=9"))
    try:
        pods = space.path("pods", root="/api/v1")
        # One watch is for verifiers' pods, and one for workers'.
        eventually(lambda: probe("/readyz") == (503, 2 * f"not listed: {pods}\n"))
        proxy.before = lambda request: None
        operator.wait_until_ready()

        proxy.before = lambda request: DROP_REQUEST
        proxy.requests.clear()
        relay.cut()
        eventually(lambda: any("/pods" in request.path for request in proxy.requests))
        assert probe("/healthz")[0] == 200

        proxy.before = break_five_watches
        effects = space.path("effects")
        expected = [
            f"dead: {pods}",
            f"dead: {pods}",
            f"dead: {space.path('jobs', root='/apis/batch/v1')}",
            f"dead: {effects} status.attention!=",
            f"dead: {effects} status.state!=PENDING_APPROVAL,"
            "status.state!=EXECUTING,status.state!=AMBIGUOUS",
        ]
        eventually(lambda: dead() == sorted(expected))
        assert (probe("/healthz")[0], probe("/readyz")[0]) == (503, 503)

        proxy.before = lambda request: None
        mended.set()
        eventually(lambda: probe("/readyz")[0] == probe("/healthz")[0] == 200)
        assert any(line["logger"].startswith("kopf") for line in lines(operator))
    finally:
        mended.set()
        operator.kill()


def test_labels_are_bounded_and_the_sum_stays_right():
    def need(number, namespace, action):
        return Item(namespace, action, "OutcomeUnknown", START + timedelta(seconds=number))

    needs = [need(n, "noisy", f"a{n}") for n in range(500)]
    needs += [need(500 + n, f"n{n}", "a") for n in range(500)]
    groups = gauges.grouped(needs)
    assert groups == gauges.grouped(reversed(needs))
    assert sum(map(len, groups.values())) == 1000
    assert len(groups) == (gauges.MAX_NAMES + 1) + metrics.MAX_NAMESPACES
    assert ("noisy", "a0", "OutcomeUnknown") in groups
    assert len({metrics.admit(f"n{n}") for n in range(500)}) <= metrics.MAX_NAMESPACES + 1


def test_paused_policies_are_bounded_too_and_none_loses_its_reason():
    paused = [("noisy", f"p{n}", "PausedBySpec") for n in range(500)]
    paused.append(("noisy", "zebra", "TooManyDoubts"))
    counts = gauges.counted(paused)
    assert counts == gauges.counted(reversed(paused))
    assert (counts.total(), len(counts)) == (501, gauges.MAX_NAMES + 2)
    assert counts["noisy", metrics.OTHER, "TooManyDoubts"] == 1


@pytest.mark.parametrize("formatter", [logs._Json(), logs._Text()])
def test_a_log_line_holds_no_control_character_result_or_token(formatter):
    secret = "s3cr3t"
    try:
        Effect.model_validate({"status": secret})
    except ValueError:
        unreadable = sys.exc_info()
    refused = (ApiError, ApiError(422, {"message": f"Invalid value: {secret}"}), None)
    for error in (unreadable, refused):
        text = f"a\nb\x1b[2J\x85\u2028\ud800 Bearer {secret}"
        record = logging.LogRecord("kopf", logging.ERROR, "", 0, text, (), error)
        line = formatter.format(record)
        assert line.isprintable()
        assert secret not in line
        assert "[2J" in line
