"""A namespace with an operator and an inbox, in each of the three ways to see its records."""

import signal
from contextlib import ExitStack, closing, contextmanager

import pytest

from kubeffect.core.effects.keys import effect_name
from tests.operator.shop import Shop
from tests.support import inbox
from tests.support.pages import Visitor
from tests.support.proxy import Proxy
from tests.support.rows import RowSpace
from tests.support.space import Space
from tests.support.waiting import eventually

ASKS = {"rules": [{"decision": "RequireApproval"}]}


def _on(*fast, slow=()):
    kinds = [*fast, *(pytest.param(kind, marks=pytest.mark.slow) for kind in slow)]
    return pytest.mark.parametrize("desk", kinds, indirect=True)


everywhere = _on("cluster", "rows", "mirrors")
slowly_everywhere = _on("cluster", slow=("rows", "mirrors"))


class Desk(Shop):
    """A shop, and the person who looks after it. They may resolve and approve."""

    def __init__(self, space, provider, person, sees):
        super().__init__(space, provider)
        self.person, self.sees, self.others = person, sees, ExitStack()

    def path(self, key):
        return f"/effects/{self.space.name}/{effect_name(key)}"

    def catch_up(self, *keys):
        for key in keys if self.space.has_rows else ():
            self.space.current_mirror(key)

    def open(self, key, *, elsewhere=False):
        """`elsewhere` is in another browser."""
        self.catch_up(key)
        person = (
            self.others.enter_context(closing(Visitor(self.person.inbox)))
            if elsewhere
            else self.person
        )
        page = person.open(self.path(key))
        assert page.status == 200, page
        return page

    def queue(self, *keys):
        """Of this shop, once it shows exactly those."""

        def shown():
            page = self.person.open("/", action=self.name)
            return sorted(keys_on(page)) == sorted(keys) and page

        return eventually(shown)

    def evidence(self, key, observed, **more):
        sent_with = self.ledger.get(key).idempotency_key
        self.ledger.record_evidence(
            idempotency_key=sent_with, observed=observed, source="webhook", **more
        )
        self.catch_up(key)

    def refute(self, key):
        self.evidence(key, "absent", finality_ref="declined")
        assert self.state(key) == ("FAILED", None)

    def worker(self, key, news):
        """It "was heard from", or "has ended"."""
        attempt = self.space.effect(key)["spec"]["attempt"]
        now = self.space.admin.clock.now().strftime("%Y-%m-%dT%H:%M:%S.000000Z")
        gone = {"attemptId": attempt["id"], "at": now, "by": attempt["by"]}
        status = {"workerGone": gone | {"reason": "ProcessEnded"}}
        if news == "was heard from":
            status = {"facts": {"charge": "ch_1"}}
        self.space.overwrite(key, {"status": status}, "executor")
        self.catch_up(key)

    def anothers(self, key, outcome, **fields):
        self.space.resolve(key, outcome, role="resolver-2", **fields)

    @contextmanager
    def operator_down(self):
        process = self.space.operators[-1].process
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)


def keys_on(page):
    return [link.words for link in page.all("a") if (link["id"] or "").startswith("open-")]


def offered(page):
    return [each["value"] for each in page.all("input", name="outcome")]


@pytest.fixture(scope="module")
def sites(request, cluster, tmp_path_factory):
    """Each is started when a test first asks for it."""
    spaces, people = {}, {}

    def space_of(has_rows):
        if has_rows not in spaces:
            place = cluster, tmp_path_factory.mktemp("site")
            database = [request.getfixturevalue("ledger_database")] if has_rows else []
            space = (RowSpace if has_rows else Space)(*place, *database)
            spaces[has_rows] = started.enter_context(closing(space))
            for account, role in (("resolver", "approver"), ("executor", "settler")):
                space.kubeconfig(account)
                space.grant(account, role)
            space.start_operator()
        return spaces[has_rows]

    def site(sees):
        space = space_of(sees != "cluster")
        if sees not in people:
            no_url = {"KUBEFFECT_DATABASE_URL": ""} if sees == "mirrors" else {}
            server = started.enter_context(closing(inbox.start(space, "resolver", **no_url)))
            people[sees] = started.enter_context(closing(Visitor(server)))
        return space, people[sees]

    with ExitStack() as started:
        yield site


@pytest.fixture
def desk(request, sites, provider):
    space, person = sites(sees := getattr(request, "param", "cluster"))
    desk = Desk(space, provider, person, sees)
    with desk.others:
        yield desk


@pytest.fixture(scope="module")
def faulty(sites, cluster):
    """A second inbox, whose requests to the API server pass through a proxy."""
    space, _ = sites("cluster")
    with closing(Proxy(cluster.operator_kubeconfig)) as proxy:
        kubeconfig = str(proxy.kubeconfig(space.kubeconfig("resolver")))
        with closing(inbox.start(space, "resolver", KUBECONFIG=kubeconfig)) as server:
            yield proxy, (person := Visitor(server))
            person.close()
