"""An Effect is kept as long as its own policy said, whichever policy has its action now."""

from datetime import timedelta

import pytest

from kubeffect.store.kubernetes import heartbeat
from kubeffect.store.kubernetes.store import KubernetesStore
from kubeffect_operator.controllers.retention.controller import RetentionController
from tests.operator.stepping import idle_manager
from tests.operator.test_run_retention import runs
from tests.support.waiting import eventually


class Namespace:
    """Its operator is stepped by hand, and hears of each change to the policy `own`."""

    def __init__(self, space, provider):
        self.space, self.provider = space, provider
        self.start_operator()
        space.policy("broad", retain="1s")

    def start_operator(self):
        self._store = KubernetesStore(self.space.client("operator"))
        self._retention = RetentionController(idle_manager(self._store), lambda namespace: None)

    def apply(self, *actions, is_seen=True, **spec):
        body = self.space.policy("own", actions=actions, **spec)
        if is_seen:
            self._retention.on_policy("MODIFIED", body)
            self.scan(hours=0)

    def prune(self, is_seen=True):
        path = self.space.path("effectpolicies", "own")
        body = self.space.admin.request("GET", path)
        self.space.admin.request("DELETE", path)
        if is_seen:
            self._retention.on_policy("DELETED", body)
            self.scan(hours=0)
        return body

    def pay(self):
        """How often the provider has been paid, after one more call."""
        self.space.ledger().call("pay.refund", self.provider.send, key="a", args=["p"])
        return self.provider.count("p")

    def scan(self, hours):
        self._store.now = lambda: self._store.client.clock.now() + timedelta(hours=hours)
        eventually(lambda: self._retention.step(self.space.name))


@pytest.fixture
def namespace(space, provider):
    return Namespace(space, provider)


CHANGES = {
    "deleted": lambda n: n.prune(),
    "narrowed": lambda n: n.apply("mail", retain="1s"),
    "outranked": lambda n: n.space.policy("exact", actions=["pay.refund"], retain="1s"),
    "renamed": lambda n: (n.space.policy("new", actions=["pay.*"], retain="1s"), n.prune()),
    "replaced": lambda n: (n.prune(), n.apply("mail", retain="1s")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_effect_lasts_as_long_as_its_own_policy_said_and_no_longer(namespace, space, change):
    namespace.apply("pay.*", "mail", retain="10h")
    namespace.pay()

    CHANGES[change](namespace)
    heartbeat.write(KubernetesStore(space.client("operator")), space.name, 60, 1)
    namespace.start_operator()

    namespace.scan(hours=9)
    assert namespace.pay() == 1
    namespace.scan(hours=11)
    assert space.effect("a") is None


UNKNOWN = {
    "it had no retain": lambda n: (n.apply("pay.*"), n.prune()),
    "no operator saw it go": lambda n: n.prune(is_seen=False),
    "it came back, and then went unseen": lambda n: (
        n.prune(),
        n.apply("pay.refund"),
        n.prune(is_seen=False),
    ),
    "an edit was missed": lambda n: (n.apply("pay.*", is_seen=False), n.apply("mail")),
}


@pytest.mark.parametrize("case", UNKNOWN)
def test_without_its_own_policys_last_word_an_effect_is_kept(namespace, case):
    namespace.apply("pay.*", retain="1h")
    namespace.pay()

    UNKNOWN[case](namespace)

    namespace.scan(hours=10_000)
    assert namespace.pay() == 1


def test_a_run_lasts_as_long_as_its_steps_own_policy_said(namespace, space):
    namespace.apply("pay.*", retain="10h")
    with space.ledger().run("job", profile="Demo"):
        namespace.pay()
    namespace.prune()

    namespace.scan(hours=9)
    assert (runs(space), namespace.pay()) == ({"job"}, 1)
    namespace.scan(hours=11)
    assert (runs(space), space.effect("a")) == (set(), None)


def test_a_deletion_is_noted_if_it_comes_just_after_the_policies_were_listed(
    namespace, monkeypatch
):
    namespace.apply("pay.*", retain="1s")
    namespace.pay()
    source = namespace._store.policy_source

    def list_then_hear_of_it(name):
        monkeypatch.undo()
        listed = source.policies(name)
        namespace._retention.on_policy("DELETED", namespace.prune(is_seen=False))
        return listed

    monkeypatch.setattr(source, "policies", list_then_hear_of_it)
    namespace.scan(hours=0)
    namespace.scan(hours=1)
    assert namespace.space.effect("a") is None


def test_the_operator_deletes_only_what_a_pruned_policy_had_let_go(space, provider):
    def call(action):
        space.ledger().call(action, provider.send, key=action, args=[action])

    space.start_operator()
    for action, retain in {"long": "1h", "short": "2s"}.items():
        space.policy(action, actions=[action], retain=retain)
        call(action)
    eventually(lambda: heartbeat.read(space.admin, space.name))
    space.kubectl("delete", "effectpolicy", "long", "short")
    space.policy("broad", retain="1s")

    eventually(lambda: space.effect("short") is None)
    call("long")
    assert provider.count("long") == 1
