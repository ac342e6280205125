"""What every store must do. A new store is one more case of the `site` fixture."""

import queue
import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from kubeffect.api.effect import Attention, Effect, State
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.run import EffectRun, RunAttempt, Step
from kubeffect.core.claims.attempts import decide_claim
from kubeffect.core.claims.claim import Claim
from kubeffect.core.effects import reports
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import identify
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.effects.transitions import as_ready
from kubeffect.core.messages.subject import Subject
from kubeffect.core.policy.evaluation import Grant
from kubeffect.core.policy.ready import acknowledge, digest
from kubeffect.core.runs import writes as run_writes
from kubeffect.store.errors import Conflict
from kubeffect.store.memory import MemoryStore
from kubeffect.store.protocol import EffectQuery
from kubeffect.store.writes import change

POLICY = EffectPolicy.model_validate({"metadata": {"name": "all"}, "spec": {"actions": ["*"]}})
DIGEST = identify({}, {})


@dataclass
class Site:
    store: object
    namespace: str
    apply_policy: object

    def claim(self, key, action="refund", after=None, **fields):
        subject = Subject(self.namespace, effect_name(key), key)
        user, grant = self.store.user(), Grant(POLICY, None)
        claim = Claim(subject, action, DIGEST, secrets.token_hex(16), user, "host", grant, **fields)
        return decide_claim(claim, after, self.store.now())

    def reported(self, effect, reason=Reason.RETURNED):
        return reports.record(effect.spec.attempt, reports.Report(reason), effect, self.store.now())

    def get(self, key):
        return self.store.get(Effect, self.namespace, effect_name(key))

    def keys(self, **fields):
        return {e.spec.key for e in self.store.effects(EffectQuery(self.namespace, **fields))}


@pytest.fixture(params=["memory", "kubernetes", "postgres"])
def site(request):
    if request.param == "memory":
        store = MemoryStore()
        return Site(store, "default", lambda: store.policy_source.apply(POLICY))
    space = request.getfixturevalue("space" if request.param == "kubernetes" else "rows")
    return Site(space.store(None), space.name, lambda: space.policy("all"))


def test_a_created_record_reads_back_with_a_uid_and_a_version(site):
    wanted = site.claim("a")
    assert site.get("a") is None

    created = site.store.create(wanted)

    assert created == site.get("a")
    assert (created.spec, created.status) == (wanted.spec, wanted.status)
    assert created.metadata.uid
    assert created.metadata.resource_version


def test_of_many_who_create_one_name_one_wins(site):
    def create(_):
        try:
            return site.store.create(site.claim("a"))
        except Conflict:
            return None

    with ThreadPoolExecutor(8) as pool:
        (winner,) = filter(None, pool.map(create, range(8)))

    assert site.get("a") == winner


def test_a_write_on_an_old_version_is_a_conflict_and_changes_nothing(site):
    running = site.store.create(site.claim("a"))
    committed = site.store.replace(site.reported(running))

    with pytest.raises(Conflict):
        site.store.replace(site.reported(running, Reason.NOT_EXECUTED))
    with pytest.raises(Conflict):
        site.store.delete(running)

    assert site.get("a") == committed
    assert committed.metadata.generation == running.metadata.generation + 1


def test_a_deleted_record_is_not_written_again_and_its_successor_is_another(site):
    first = site.store.replace(site.reported(site.store.create(site.claim("a"))))

    site.store.delete(first)

    with pytest.raises(Conflict):
        site.store.replace(first)
    with pytest.raises(Conflict):
        site.store.delete(first)
    assert site.get("a") is None
    assert site.store.create(site.claim("a")).metadata.uid != first.metadata.uid


def test_a_dry_run_stores_nothing(site):
    site.store.create(site.claim("a"), dry_run=True)
    running = site.store.create(site.claim("b"))
    site.store.replace(site.reported(running), dry_run=True)

    assert (site.get("a"), site.get("b")) == (None, running)


def test_a_query_gives_the_effects_that_have_every_field(site):
    site.store.create(site.claim("running"))
    site.store.create(site.claim("undo", "charge", compensates=effect_name("done")))
    site.store.replace(site.reported(site.store.create(site.claim("done"))))
    site.store.replace(site.reported(site.store.create(site.claim("doubt")), Reason.RAISED))

    assert site.keys() == {"running", "undo", "done", "doubt"}
    assert site.keys(name=effect_name("done")) == {"done"}
    assert site.keys(action="charge") == site.keys(compensates=effect_name("done")) == {"undo"}
    assert site.keys(states=[State.COMMITTED, State.AMBIGUOUS]) == {"done", "doubt"}
    assert site.keys(states=[State.EXECUTING], action="refund") == {"running"}
    assert site.keys(attention=Attention.OUTCOME_UNKNOWN) == {"doubt"}
    assert site.keys(action="refund,status.state=FAILED\\") == set()
    everywhere = site.store.effects(EffectQuery(None, effect_name("undo"), action="charge"))
    assert site.namespace in {each.metadata.namespace for each in everywhere}
    assert site.store.count(site.namespace) == 4
    exported = site.store.export(Effect, site.namespace)
    assert {each["spec"]["key"] for each in exported} == site.keys()


def test_a_query_finds_an_idempotency_key_a_retry_and_ready_work(site):
    first = site.store.create(site.claim("first"))
    done = site.store.replace(site.reported(site.store.create(site.claim("done"))))
    ready = site.store.replace(as_ready(done, site.store.now()))
    failed = site.store.create(site.claim("retried"))
    failed = site.store.replace(site.reported(failed, Reason.NOT_EXECUTED))
    site.store.replace(site.claim("retried", after=failed))

    assert site.keys(idempotency_key=first.spec.attempt.idempotency_key) == {"first"}
    assert site.keys(was_retried=True) == {"retried"}
    assert site.keys(is_unacknowledged=True) == {"done"}
    site.store.replace(acknowledge(digest(ready), ready))
    assert site.keys(is_unacknowledged=True) == set()


def test_runs_are_found_by_their_step(site):
    store, step = site.store, effect_name("a")
    for name in ("with", "without"):
        attempt = RunAttempt(
            number=1,
            id=secrets.token_hex(16),
            by=store.cluster.user(),
            host="host",
            confirm_within=timedelta(minutes=1),
        )
        start = run_writes.Start(
            namespace=site.namespace,
            name=effect_name(name),
            key=name,
            profile=None,
            salt=secrets.token_hex(16),
            attempt=attempt,
            lease=timedelta(minutes=1),
            must_exist=False,
        )
        store.create(run_writes.begin(start, None, {}, store.now()))
    run = store.get(EffectRun, site.namespace, effect_name("with"))
    noted = Step(effect=step, action="refund", arguments_digest=DIGEST.digest, attempt=1)
    store.replace(run_writes.note(run, noted))

    assert {run.spec.key for run in store.runs(site.namespace)} == {"with", "without"}
    assert [run.spec.key for run in store.runs(site.namespace, step)] == ["with"]
    name = effect_name("without")
    assert [run.spec.key for run in store.runs(site.namespace, name=name)] == ["without"]
    assert site.namespace in {run.metadata.namespace for run in store.runs(None, name=name)}
    assert {run.spec.key for run in store.runs(None, name=name)} == {"without"}
    assert not list(store.runs(site.namespace, step, name))


def test_the_feed_tells_later_changes_in_order_and_when_one_ceases_to_match(site):
    site.store.create(site.claim("earlier"))
    changes, query = queue.SimpleQueue(), EffectQuery(site.namespace, action="refund")
    running = EffectQuery(site.namespace, action="refund", states=[State.EXECUTING])

    with site.store.follow(running, changes.put, lambda: None):
        site.store.create(site.claim("other", "charge"))
        created = site.store.create(site.claim("a"))
        told = [changes.get(timeout=60)]
        committed = site.store.replace(site.reported(created))
        told.append(changes.get(timeout=60))
    with site.store.follow(query, changes.put, lambda: None):
        site.store.create(site.claim("b"))
        site.store.delete(committed)
        told += [changes.get(timeout=60) for _ in range(2)]

    assert [(each.name, each.effect) for each in told] == [
        (effect_name("a"), created),
        (effect_name("a"), None),
        (effect_name("b"), site.get("b")),
        (effect_name("a"), None),
    ]


def test_the_write_loop_loses_no_change_under_contention(site):
    name = site.store.create(site.claim("a")).metadata.name

    def annotate(mark):
        def decide(effect, now):
            marks = (effect.metadata.annotations or {}) | {mark: "yes"}
            return effect.replace(metadata=effect.metadata.replace(annotations=marks))

        change(site.store, Effect, site.namespace, name, decide)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(annotate, "uvwxyz"))

    assert set(site.get("a").metadata.annotations) == set("uvwxyz")


def test_it_knows_the_time_the_user_and_the_policies(site):
    source = site.store.policy_source
    assert source.policies(site.namespace) == []

    site.apply_policy()

    assert site.store.user()
    assert abs(site.store.now() - datetime.now(UTC)) < timedelta(minutes=1)
    assert [each.metadata.name for each in source.policies(site.namespace)] == ["all"]
    assert (source.verifiers(site.namespace), source.verifier(site.namespace, "no")) == ([], None)
