"""The queue follows its store with no operator, and never passes for current when it is not."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial

import httpx
import pytest

import kubeffect
from kubeffect.api.effect import State
from kubeffect.core.effects.keys import effect_name
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import InvalidCall, SetupError
from kubeffect.local.cluster import LocalCluster
from kubeffect.services import access, query
from kubeffect.services.queue import export, live
from kubeffect.services.queue.items import Selection
from kubeffect.store.deadline import TIMEOUT
from kubeffect.store.errors import StoreError, Unavailable
from kubeffect.store.memory import MemoryStore
from kubeffect.store.protocol import Change
from kubeffect.store.target import Target
from tests.inbox.sites import ASKS, keys_on
from tests.operator.shop import Shop
from tests.postgres.moving import Site
from tests.support import inbox
from tests.support.pages import Visitor
from tests.support.proxy import DROP_REQUEST
from tests.support.rows import RowSpace
from tests.support.space import Space
from tests.support.sql_proxy import SqlProxy
from tests.support.waiting import eventually

both_stores = pytest.mark.stores("cluster", "postgres")


class Reader:
    """Someone who has the queue of one namespace open."""

    def __init__(self, space, queues=None, role="viewer", timeout=TIMEOUT, **options):
        target, self.namespace = space.ledger(role, **options)._context.target, space.name
        self.ledger = LedgerContext(target, space.name, timeout, routed=True)
        self.queues, self.is_signed_in = queues or live.LiveQueues(), True

    def look(self):
        """What needs whom, or the error. `None` while it is read."""
        try:
            found = self.queues.read(self.ledger, self.namespace, lambda: self.is_signed_in, 0.05)
        except (StoreError, InvalidCall) as error:
            return error
        self.mirrored = found and found.mirrored
        self.unreadable = found and {name for _, name in found.unreadable}
        return found and {item.key: item.attention for item in found.items}

    def sees(self, expected):
        eventually(lambda: self.look() == expected)

    def sees_an_error(self):
        return eventually(lambda: isinstance(found := self.look(), Exception) and found)


@pytest.fixture
def reader(monkeypatch):
    """No list comes to a feed's aid, unless a test asks for that."""
    monkeypatch.setattr(live, "_REVIEW_SECONDS", 0.2)
    monkeypatch.setattr(live, "_RELIST_SECONDS", 3600)
    readers = []
    yield lambda *given, **options: readers.append(Reader(*given, **options)) or readers[-1]
    for each in readers:
        each.is_signed_in = False
    eventually(lambda: all(thread.name != "kubeffect-queue" for thread in threading.enumerate()))


@pytest.fixture
def shop(space, provider):
    space.kubeconfig("executor")
    space.grant("executor", "settler")
    return Shop(space, provider)


def tell(shop, key, observed, **more):
    sent_with = shop.ledger.get(key).idempotency_key
    shop.ledger.record_evidence(idempotency_key=sent_with, observed=observed, source="hook", **more)


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


@both_stores
def test_it_follows_doubts_settlements_conflicts_deletions_and_lapses(shop, reader):
    first, person = shop.doubt(), reader(shop.space)
    person.sees({first: "OutcomeUnknown"})
    second = shop.doubt()
    person.sees({first: "OutcomeUnknown", second: "OutcomeUnknown"})

    tell(shop, first, "present")
    tell(shop, second, "absent", finality_ref="declined")
    person.sees({})
    tell(shop, first, "conflicting")
    tell(shop, second, "present")
    person.sees({first: "Conflict", second: "Conflict"})
    conflicts = {first: "Conflict", second: "Conflict"}
    person.sees(conflicts | {(gone := shop.doubt()): "OutcomeUnknown"})
    tell(shop, gone, "present")
    shop.space.store(None).delete(query.by_key(person.ledger, gone))
    person.sees(conflicts)
    with shop.paused(lapsed=True) as third:
        person.sees(conflicts | {third: "LeaseExpired"})
    person.sees(conflicts)


@both_stores
def test_ordinary_calls_cost_it_no_read(shop, reader, monkeypatch):
    (person := reader(shop.space)).sees({})
    reads = count_calls(monkeypatch, person.ledger.store, "get")
    lists = count_calls(monkeypatch, query, "candidates")

    for _ in range(10):
        shop.committed()

    person.sees({shop.doubt(): "OutcomeUnknown"})
    assert (reads, lists) == ([], [])


def test_a_list_makes_up_for_a_broken_feed_and_an_old_list_hides_nothing(
    shop, reader, proxy, monkeypatch
):
    monkeypatch.setattr(live, "_RELIST_SECONDS", 0.1)
    monkeypatch.setattr(live, "_RELIST_FACTOR", 0)
    proxy.before = lambda request: 503 if "watch=true" in request.path else None
    (person := reader(shop.space, via=proxy)).sees({})
    person.sees(doubt := {shop.doubt(): "OutcomeUnknown"})

    lists = []
    monkeypatch.setattr(query, "candidates", lambda *_, **__: lists.append(1) or ())

    eventually(lambda: len(lists) > 2)
    assert person.look() == doubt


def test_a_feed_that_lags_hides_no_conflict(shop, reader, monkeypatch):
    tell(shop, key := shop.committed(), "conflicting")
    person = reader(shop.space)
    follows = count_calls(monkeypatch, person.ledger.store, "follow")
    person.sees({key: "Conflict"})
    (effect,) = query.named(person.ledger, key)
    later = person.ledger.now().replace(year=2999)
    running = effect.with_status(state=State.EXECUTING, attention=None, lease_expires_at=later)
    change = Change(effect.metadata.namespace, effect.metadata.name, running)

    for late in (change, change._replace(effect=None)):
        follows[0][1](late)

    person.sees({key: "Conflict", shop.doubt(): "OutcomeUnknown"})


def test_the_watch_starts_no_later_than_the_cached_list(shop, reader, proxy):
    """What lay between the two would be in neither."""
    shop.space.kubeconfig("viewer")  # These writes put etcd ahead of the cache.

    reader(shop.space, via=proxy).sees({})

    watch = eventually(lambda: next((r for r in proxy.requests if "watch=" in r.path), None))
    cache = shop.space.admin.read(shop.space.path("effects"), {"resourceVersion": "0"})
    start = httpx.URL(watch.path).params["resourceVersion"]
    assert int(start) <= int(cache["metadata"]["resourceVersion"])


def test_an_outage_of_the_cluster_is_shown_until_it_ends(shop, reader, proxy):
    (person := reader(shop.space, via=proxy, timeout=1)).sees({})

    proxy.before = lambda _: DROP_REQUEST

    person.sees_an_error()
    assert all(isinstance(person.look(), StoreError) for _ in range(10))
    key = shop.doubt()
    proxy.before = lambda _: None
    person.sees({key: "OutcomeUnknown"})


@pytest.mark.slow
def test_an_outage_of_the_database_is_shown_until_it_ends(rows, provider, reader):
    shop = Shop(rows, provider)
    with closing(SqlProxy(rows.database.postgres.port)) as path:
        (person := reader(rows, database=rows.url("viewer", path.port), timeout=1)).sees({})

        path.before = lambda _: DROP_REQUEST

        person.sees_an_error()
        assert all(isinstance(person.look(), StoreError) for _ in range(10))
        key = shop.doubt()
        path.before = lambda _: None
        person.sees({key: "OutcomeUnknown"})


def test_a_namespace_that_moves_never_looks_empty(
    cluster, tmp_path, ledger_database, provider, reader, monkeypatch
):
    site = Site(cluster, tmp_path, ledger_database, provider)
    site.doubt("a", on_rows=False)

    def move(way, *people):
        with ThreadPoolExecutor(1) as pool:
            moving = pool.submit(site.command, "store", way, "-n", site.name)
            while not wait([moving], 0.005).done:
                assert all(person.look() != {} or person.mirrored for person in people)
        moving.result()
        site.doubt(way, on_rows=way == "enable")

    # The deletions alone must tell it.
    monkeypatch.setattr(live, "_REVIEW_SECONDS", 3600)
    with_url, without = reader(site, database=site.url("viewer")), reader(site)
    for person in (with_url, without):
        person.sees({"a": "OutcomeUnknown"})
    move("enable", with_url, without)
    with_url.sees(doubts := dict.fromkeys(["a", "enable"], "OutcomeUnknown"))
    eventually(lambda: without.look() == {} and without.mirrored == [site.name])

    monkeypatch.setattr(live, "_REVIEW_SECONDS", 0.2)
    (with_url := reader(site, database=site.url("viewer"))).sees(doubts)
    move("disable", with_url)
    with_url.sees(doubts | {"disable": "OutcomeUnknown"})


def test_too_many_are_not_listed_again_at_each_refresh(shop, reader, monkeypatch):
    monkeypatch.setattr(live, "MAX_ITEMS", 1)
    first, second = shop.doubt(), shop.doubt()
    lists, person = count_calls(monkeypatch, query, "candidates"), reader(shop.space)

    assert "too many" in str(person.sees_an_error())

    assert all(isinstance(person.look(), InvalidCall) for _ in range(10))
    assert len(lists) == 1
    tell(shop, first, "present")
    # The next count comes from a cache, and would stand for another rest.
    eventually(lambda: len(list(export.queued(person.ledger, [shop.space.name]))) == 1)
    now = live.ticks
    monkeypatch.setattr(live, "ticks", lambda: now() + live._REST_SECONDS)
    person.sees({second: "OutcomeUnknown"})


@pytest.mark.parametrize("error", [Unavailable("it timed out"), StoreError("it was refused")])
def test_a_list_that_fails_slowly_is_not_read_for_ever(shop, reader, monkeypatch, error):
    """Each ends between two looks, and a look at another queue comes first."""
    turn, person = threading.Semaphore(0), reader(shop.space)

    def fail_in_turn(*_, **__):
        turn.acquire()
        raise error

    monkeypatch.setattr(query, "candidates", fail_in_turn)
    try:
        assert person.look() is None
        first = person.queues._queues[shop.space.name]
        turn.release()
        eventually(lambda: first.error)
        person.queues.read(person.ledger, "another", lambda: False, 0)

        assert all(person.look() is error for _ in range(10))
    finally:
        turn.release()


def test_a_namespace_that_does_not_exist_is_not_an_empty_queue(space, reader):
    person = reader(space, role=None)
    person.namespace = "mistyped"

    with pytest.raises(SetupError, match="There is no namespace mistyped"):
        eventually(lambda: person.look() is not None)


def add_unreadable(space, like, key):
    """Returns its name."""
    stored, name = space.effect(like), effect_name(key)
    content = {"spec": stored["spec"] | {"key": key}, "status": stored["status"]}
    if isinstance(space, RowSpace):
        content["spec"]["attempt"]["host"] = ["no text"]
        insert = "INSERT INTO kubeffect.records SELECT * FROM kubeffect.as_row(%s, %s, %s)"
        space.database.execute(insert, space.name, name, json.dumps(content))
    else:
        content["status"]["leaseExpiresAt"] = "0000-01-01T00:00:00Z"  # Python has no year 0.
        space.put(stored | content | {"metadata": {"name": name}})
    return name


@both_stores
def test_what_cannot_be_read_is_named_and_hides_no_other(shop, reader):
    doubts = {(key := shop.doubt()): "OutcomeUnknown"}
    listed = add_unreadable(shop.space, key, "listed")
    (person := reader(shop.space)).sees(doubts)
    assert person.unreadable == {listed}

    heard = add_unreadable(shop.space, key, "heard")
    eventually(lambda: person.look() == doubts and person.unreadable == {listed, heard})

    with closing(inbox.start(shop.space, "viewer")) as server, closing(Visitor(server)) as visitor:
        page = eventually(lambda: keys_on(now := visitor.open("/")) == [key] and now)
        assert "cannot read 2 that may need a person" in page
        assert key in visitor.open("/doubts.csv")


def test_downloads_read_the_store_one_at_a_time_and_few_may_wait():
    began, may_end = [], threading.Event()

    def effects():
        began.append(1)
        may_end.wait()
        yield from ()

    ledger = LedgerContext(Target(), "shop", store=MemoryStore())
    with ThreadPoolExecutor(asked := export.MAX_DOWNLOADS + 1) as pool:
        download = partial(pool.submit, export.doubts_as_csv, ledger)
        files = [download(effects(), Selection()) for _ in range(asked)]
        try:
            (refused,) = eventually(lambda: began and [each for each in files if each.done()])
            at_once = len(began)
        finally:
            may_end.set()

    assert "Try again" in str(refused.exception())
    assert (at_once, len(began)) == (1, export.MAX_DOWNLOADS)
    assert export.doubts_as_csv(ledger, (), Selection())


def test_it_outlives_the_rights_of_whoever_opened_it(shop, reader):
    (opener := reader(shop.space)).sees({})
    other = reader(shop.space, opener.queues, "resolver")
    bindings = "/apis/rbac.authorization.k8s.io/v1"

    shop.space.admin.request("DELETE", shop.space.path("rolebindings", "viewer-viewer", bindings))

    def is_refused():
        return not access.may(opener.ledger, "watch", shop.space.name)

    eventually(is_refused)
    first = opener.queues._queues[shop.space.name]
    eventually(lambda: first.error)
    assert first.snapshot(other.ledger, 0) is None
    other.sees({shop.doubt(): "OutcomeUnknown"})


@both_stores
def test_the_page_shows_several_namespaces(shop, cluster, tmp_path_factory, provider):
    other = Shop(Space(cluster, tmp_path_factory.mktemp("other")), provider)

    assert_orders_filters_and_searches(shop, other, "-n", shop.space.name, "-n", other.space.name)


@pytest.mark.slow
def test_the_page_shows_all_namespaces_of_both_stores(tmp_path_factory, ledger_database, provider):
    """In a cluster of its own, since other tests leave records that cannot be read."""
    cluster = LocalCluster(tmp_path_factory.mktemp("cluster"))
    cluster.up(operator=False)
    try:
        with closing(RowSpace(cluster, tmp_path_factory.mktemp("rows"), ledger_database)) as rows:
            other = Shop(Space(cluster, tmp_path_factory.mktemp("other")), provider)
            assert_orders_filters_and_searches(Shop(rows, provider), other, "-A")
    finally:
        cluster.down()


def assert_orders_filters_and_searches(shop, other, *flags):
    tag = shop.key()
    keys = [each.doubt(f"{tag}:Straße {n}") for n, each in enumerate((other, shop, other))]
    shop.policy(**ASKS)
    with pytest.raises(kubeffect.ApprovalRequired):
        shop.call(request := f"{tag}:request")

    with (
        closing(inbox.start(shop.space, None, *flags)) as server,
        closing(Visitor(server)) as person,
    ):
        page = eventually(lambda: len(keys_on(now := person.open("/", q=tag))) == 4 and now)

        assert keys_on(page) == [*keys, request]
        assert keys_on(page.follow("Approvals")) == [request]
        assert keys_on(page.submit("Filter", namespace=other.space.name)) == [keys[0], keys[2]]
        assert keys_on(page.submit("Filter", action=shop.name)) == [keys[1], request]
        assert keys_on(page.submit("Filter", q=f"STRASSE {tag}")) == keys
        assert "Nothing in the queue matches" in page.submit("Filter", q=f"{tag} nowhere")
        assert keys_on(person.open("/", q=tag, page="999")) == keys_on(page)
        assert page.submit("Filter", q="a " * 17).status == 400
