"""What the real kubelet's word does, and does not, prove about a worker."""

import json

import pytest

from tests.e2e.shop import key
from tests.support.waiting import eventually

# Process 1 cannot be signalled from inside, so a shell takes that place.
_UNDER_A_SHELL = ("sh", "-c", '"$@" & echo $! >/tmp/pid; wait $!', "-")


@pytest.fixture
def shop(shop):
    shop.verifier(absenceIsFinalAfter="2s")
    verification = {"verifier": "refunds", "when": "OnDoubt", "schedule": ["1s"]}
    shop.site.policy(record=["payment", "amount"], lease="3s", verification=verification)
    return shop


def hanging_pod(shop, payment, wrapper=_UNDER_A_SHELL):
    pod = shop.job_pod(payment, "--hang")
    (container,) = pod["containers"]
    container["command"] = [*wrapper, *container["command"]]
    return pod


def start(shop, payment, pod):
    shop.site.create("Pod", payment, spec=pod)
    eventually(lambda: {"hanging": True} in shop.outcomes(payment), 120)


def send(shop, pod, signal):
    shop.site.execute(pod, "sh", "-c", f"kill -{signal} $(cat /tmp/pid)", check=False)


def pod_status(shop, pod):
    return json.loads(shop.site.kubectl("get", "pod", pod, "-o", "json").stdout)["status"]


def assert_freed_by_evidence(shop, payment):
    eventually(lambda: shop.status(payment)["state"] == "FAILED", 120)
    status = shop.status(payment)
    assert status["workerGone"]["reason"] == "ContainerExited"
    assert status["history"][-1]["reason"] == "FinallyAbsent"
    assert shop.refund(payment) == shop.replay_of(payment)


def assert_waits_for_a_person(shop, payment):
    def conditions():
        return [condition["type"] for condition in shop.status(payment).get("conditions", ())]

    eventually(lambda: "ScheduleEnded" in conditions(), 120)
    answer = shop.site.reconcile(key(payment))
    assert (answer["reason"], "workerGone" in shop.status(payment)) == ("AbsentSoFar", False)
    assert shop.refund(payment) == {"error": "AmbiguousEffect"}
    assert shop.provider.count(payment) == 0
    shown = shop.site.kubeffect("show", key(payment)).stdout
    assert f"kubectl get pod {payment}" in shown


@pytest.mark.parametrize("has_sidecar", [False, True])
def test_a_killed_containers_doubt_settles_with_no_person(shop, has_sidecar):
    payment = shop.payment()
    pod = hanging_pod(shop, payment)
    if has_sidecar:
        (sidecar,) = shop.site.pod_spec("sleep", "600")["containers"]
        pod["containers"].append(sidecar | {"name": "sidecar"})
    start(shop, payment, pod)
    container = shop.site.effect(key(payment))["spec"]["attempt"]["worker"]["container"]
    assert (container["pod"], container["name"]) == (payment, "main")
    eventually(lambda: shop.site.execute(payment, "sleep", "1"))  # Exits are dated to the second.

    send(shop, payment, "KILL")

    assert_freed_by_evidence(shop, payment)
    assert (pod_status(shop, payment)["phase"] == "Running") == has_sidecar


def test_a_pod_that_is_deleted_in_order_is_seen_to_end(shop):
    payment = shop.payment()
    start(shop, payment, hanging_pod(shop, payment))

    shop.site.kubectl("delete", "pod", payment)

    assert_freed_by_evidence(shop, payment)


def test_neither_an_earlier_instances_exit_nor_a_sidecars_frees_a_frozen_worker(shop):
    payment = shop.payment()
    fails_once = ("sh", "-c", '[ -e /tmp/ran ] && exec "$@"; touch /tmp/ran; exit 1', "-")
    pod = hanging_pod(shop, payment, (*fails_once, *_UNDER_A_SHELL))
    (sidecar,) = shop.site.pod_spec("sh", "-c", "until [ -e /tmp/end ]; do sleep 1; done")[
        "containers"
    ]
    pod["containers"].append(sidecar | {"name": "sidecar"})
    start(shop, payment, pod | {"restartPolicy": "OnFailure"})

    send(shop, payment, "STOP")
    shop.site.execute(payment, "touch", "/tmp/end")

    def both_exits_show():
        main, other = pod_status(shop, payment)["containerStatuses"]
        return "terminated" in main["lastState"] and "terminated" in other["state"]

    eventually(both_exits_show, 60)
    assert_waits_for_a_person(shop, payment)

    send(shop, payment, "KILL")

    assert_freed_by_evidence(shop, payment)


def test_a_pod_that_is_deleted_by_force_waits_for_a_person(shop):
    payment = shop.payment()
    start(shop, payment, hanging_pod(shop, payment))
    send(shop, payment, "STOP")

    shop.site.kubectl("delete", "pod", payment, "--force", "--grace-period=0")

    assert_waits_for_a_person(shop, payment)
