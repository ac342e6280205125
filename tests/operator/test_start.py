from urllib.parse import parse_qs, urlsplit

import pytest
from click.testing import CliRunner

from kubeffect.cli.operator import operator
from kubeffect.store.kubernetes.store import KubernetesStore
from kubeffect_operator.controllers.effect.controller import EffectController
from kubeffect_operator.manager import Manager
from kubeffect_operator.settings import Settings
from tests.operator.scrape import get, samples
from tests.support.waiting import eventually


def test_it_answers_what_was_written_while_it_was_down(unserved_shop, space, proxy):
    asked, resolved = unserved_shop.committed(), unserved_shop.committed()
    request = space.ask(asked)
    space.propose(resolved, "FAILED")
    with unserved_shop.paused(lapsed=True) as overtaken:
        space.propose(overtaken, "FAILED")
        # A worker that is heard from without settling anything leaves the doubt open.
        unserved_shop.provider.lose_replies.add(overtaken)
    # Records as a backup tool may leave them.
    spec = space.effect(asked)["spec"]
    for name, status in (("a-bare", {}), ("a-short", {"status": {"state": "COMMITTED"}})):
        body = {"apiVersion": "kubeffect.io/v1alpha1", "kind": "Effect", "metadata": {"name": name}}
        space.admin.request("POST", space.path("effects"), body | {"spec": spec} | status)
    routine = unserved_shop.committed()

    running = space.start_operator("--verifier-image", "", via=proxy)
    assert space.answer(asked, request)["reason"] == "NoVerifierImage"
    assert (
        eventually(lambda: unserved_shop.condition(resolved, "ResolutionRejected"))
        == "AlreadySettled"
    )
    assert (
        eventually(lambda: unserved_shop.condition(overtaken, "ResolutionRejected")) == "Overtaken"
    )
    assert "Traceback" not in running.log.read_text()

    def selectors():
        urls = [urlsplit(request.path) for request in proxy.requests]
        queries = [parse_qs(url.query) for url in urls if url.path.endswith("/effects")]
        found = {q.get("fieldSelector", ["all"])[0] for q in queries if "watch" in q}
        return len(found) > 5 and found

    assert eventually(selectors) == {
        "status.attention!=",
        "status.state=PENDING_APPROVAL",
        "status.ready.acknowledged=false,status.state!=PENDING_APPROVAL",
        "status.attention=,status.ready.acknowledged!=,status.state!=COMMITTED,status.state!=FAILED",
        "status.state!=COMMITTED,status.state!=FAILED",
        "status.state!=PENDING_APPROVAL,status.state!=EXECUTING,status.state!=AMBIGUOUS",
    }
    assert not [request for request in proxy.requests if routine in request.path]


def test_with_no_database_it_does_not_load_the_driver(unserved_shop, space, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    running = space.start_operator("--verifier-image", "")
    assert space.reconcile(unserved_shop.committed())["reason"] == "NoVerifierImage"

    loaded = {line.rpartition("|")[2].strip() for line in running.log.read_text().splitlines()}
    assert "kopf" in loaded
    assert not loaded & {"psycopg", "psycopg_pool"}


def test_the_controller_keeps_nothing_of_a_settled_effect(unserved_shop, space):
    settings = Settings(namespaces=(space.name,), verifier_image="")
    manager = Manager(KubernetesStore(space.client("operator")), settings)
    controller = EffectController(manager)
    queue, lane = manager.queue, controller._effects
    with unserved_shop.paused() as key:
        controller.on_unsettled_effect("ADDED", space.effect(key))
        assert queue._waiting
    controller.on_unsettled_effect("DELETED", space.effect(key))
    request = space.ask(key)
    controller.on_settled_effect("ADDED", space.effect(key))
    space.answer(key, request)
    waiting = (controller._scheduled, controller.dispatcher._queue._lines, lane._hurried)
    held = (queue._waiting, queue._running, controller.collector._followed, *waiting)
    eventually(lambda: not any(held))


@pytest.mark.parametrize(
    ("role", "has_crds", "expected"),
    [
        ("operator", False, "kubeffect install"),
        ("viewer", True, "--clusterrole=kubeffect-operator --serviceaccount="),
    ],
)
@pytest.mark.slow
def test_it_does_not_start_where_it_cannot_work(space, proxy, role, has_crds, expected):
    proxy.before = lambda request: None if has_crds or "kubeffect.io" not in request.path else 404
    kubeconfig = proxy.kubeconfig(space.kubeconfig(role))
    done = space.kubeffect("operator", "--kubeconfig", kubeconfig, "-n", space.name, check=False)
    assert done.returncode == 1
    assert expected in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_listed_namespace_that_is_gone_is_reported_and_stops_no_other(unserved_shop, space):
    gone, key = f"{space.name}-gone", unserved_shop.doubt()
    running = space.start_operator("--namespace", gone, "--watch-timeout=30")

    assert space.reconcile(key)["verdict"] == "confirmed"
    served = samples(running, "kubeffect_namespace_served")
    assert {s.labels["namespace"]: s.value for s in served} == {space.name: 1, gone: 0}
    assert f"no rights in {gone}" in running.log.read_text()

    space.kubectl("create", "namespace", gone)
    binding = ("--clusterrole=kubeffect-operator", f"--serviceaccount={space.name}:operator")
    space.kubectl("create", "rolebinding", "operator", *binding, "-n", gone)
    eventually(lambda: gone in get(running, "/healthz")[1])


@pytest.mark.parametrize(
    "flag",
    [
        *("--namespace=", "--namespace=a,b", "--health-address=80", "--max-jobs=0"),
        *("--capacity=0", "--log-format=xml", "--watch-timeout=1"),
    ],
)
def test_a_bad_flag_is_refused_by_name(flag, tmp_path):
    done = CliRunner().invoke(operator, [flag, "--kubeconfig", str(tmp_path / "none")])
    assert done.exit_code == 2
    assert flag.partition("=")[0] in done.output
