"""`ignore=` and `arguments=` say what of a call counts."""

import asyncio
import json
from dataclasses import dataclass, field
from email.message import EmailMessage
from types import SimpleNamespace
from typing import NamedTuple

import attrs
import django
import numpy as np
import pytest
import stripe
from django.conf import settings
from django.db import models
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, Secret, SecretStr, create_model

import kubeffect
from kubeffect import ArgumentsMismatch, InvalidCall, PolicyDenied
from kubeffect.client.executor import Executor
from kubeffect.core.effects.arguments import storable
from kubeffect.core.effects.identity import is_same_call
from tests.approvals.shop import ApprovalShop
from tests.core.test_identity import stored_form

if not settings.configured:
    settings.configure()
    django.setup()


class Charge(models.Model):
    ref = models.CharField(max_length=40, primary_key=True)
    amount = models.IntegerField()

    class Meta:
        app_label = "selection"

    def __str__(self):
        return self.ref

    def collect(self, shop):
        return shop.provider.send(self.ref, amount=self.amount)["id"]


def amount_of(charge):
    return {"amount": charge.amount}


@pytest.mark.parametrize("way", ["protect", "method", "call", "bound", "acall"])
def test_a_function_says_what_of_a_django_model_counts(shop, way):
    ledger = shop.ledger

    def collect(charge):
        return charge.collect(shop)

    async def acollect(charge):
        return collect(charge)

    def call(amount):
        charge = Charge(ref=shop.key, amount=amount)
        of_self = {"arguments": {"self": amount_of}, "ignore": ["shop"]}
        of_charge = {"arguments": {"charge": amount_of}}
        if way == "protect":
            return ledger.protect(shop.action, key="{charge.ref}", **of_charge)(collect)(charge)
        if way == "method":
            protect = ledger.protect(shop.action, key="{self.ref}", **of_self)
            return protect(Charge.collect)(charge, shop)
        if way == "bound":
            return ledger.call(shop.action, charge.collect, key=shop.key, args=[shop], **of_self)
        options = {"key": shop.key, "args": [charge], **of_charge}
        if way == "call":
            return ledger.call(shop.action, collect, **options)
        return asyncio.run(ledger.acall(shop.action, acollect, **options))

    assert call(10) == call(10)
    with pytest.raises(ArgumentsMismatch):
        call(99)
    assert [write["amount"] for write in shop.provider.writes] == [10]


def identity(function, *args, **options):
    return Executor("pay", function, **options).prepare("key", args, {}).intent.identity


def replays(first, repeat):
    return is_same_call(repeat, stored_form(first))


def take(event): ...


def test_a_django_model_is_refused_with_the_advice_to_say_what_counts():
    with pytest.raises(InvalidCall, match=r"a Charge.*arguments=\{'event'"):
        identity(take, Charge(ref="ch_1", amount=10))


def test_nobody_is_advised_to_ignore_the_object_that_the_key_reads():
    with pytest.raises(InvalidCall, match="arguments=") as refusal:
        kubeffect.protect("pay", key="{event.ref}")(take)(Charge(ref="ch_1", amount=10))
    assert "ignore" not in str(refusal.value)


def test_a_key_that_reads_a_self_that_does_not_count_is_warned_of(caplog):
    for options in ({"ignore": ["self"]}, {"arguments": {"self": amount_of}}, {}):
        assert not caplog.text
        kubeffect.protect("pay", key="{self.ref}", **options)(Charge.collect)
    assert "arguments={'self'" in caplog.text


def test_a_redelivered_webhook_replays_whatever_its_delivery_log(shop):
    @shop.ledger.protect(shop.action, key="{event.id}", ignore=["event.attempts"])
    def handle(event):
        return shop.provider.send(shop.key, attempts=event["attempts"])["id"]

    event = {"id": shop.key, "amount": 5}
    assert handle(event | {"attempts": [1]}) == handle(event | {"attempts": [1, object()]})
    with pytest.raises(ArgumentsMismatch):
        handle(event | {"amount": 6})
    assert [write["attempts"] for write in shop.provider.writes] == [[1]]


class Event(BaseModel):
    amount: int
    log: int = Field(alias="deliveryLog")


@dataclass
class Data:
    amount: object
    log: object


class Pair(NamedTuple):
    amount: int
    log: int


def message(amount, log):
    made = EmailMessage()
    made["Subject"], made["Message-ID"] = str(amount), f"<{log}@example.com>"
    return made


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (lambda amount, log: Event(amount=amount, deliveryLog=log), "event.log"),
        (Data, "event.log"),
        (Pair, "event.log"),
        (attrs.make_class("Attrs", ["amount", "log"]), "event.log"),
        (lambda *both: {"lines": [Data(*both), None]}, "event.lines.log"),
        (lambda amount, log: {"a": amount, "h": {"x-try": log}}, "event.h.x-try"),
        (lambda a, log: stripe.Event.construct_from({"a": a, "log": log}, "k"), "event.log"),
        (message, "event.Message-ID"),
    ],
)
def test_a_path_leaves_out_that_part_and_no_other(make, path):
    first = identity(take, make(5, 1), ignore=[path])
    assert replays(first, identity(take, make(5, 2), ignore=[path]))
    assert not replays(first, identity(take, make(6, 1), ignore=[path]))


@pytest.mark.parametrize("path", ["meta.trace", "more.meta.trace"])
def test_a_path_reaches_into_keyword_arguments(path):
    def call(**meta):
        executor = Executor("pay", lambda **more: None, ignore=[path])
        return executor.prepare("key", (), {"meta": meta}).intent.identity

    assert replays(call(trace=1), call(trace=2))
    assert not replays(call(trace=1), call(trace=1, to=2))


def typed(annotation):
    def handle(self, event): ...

    handle.__annotations__["event"] = annotation
    return handle


@pytest.mark.parametrize(
    ("annotation", "options", "cause"),
    [
        (Event, {"ignore": ["evnt.log"]}, "Its parameters are"),
        (Event, {"ignore": ["event.lgo"]}, "nothing at that path"),
        (Event, {"ignore": ["event.deliveryLog"]}, "alias"),
        (Event, {"ignore": ["event.log.at"]}, "nothing at that path"),
        (list[Event] | None, {"ignore": ["event.0.log"]}, "position"),
        (dict[str, Data], {"ignore": ["event.a.lgo"]}, "nothing at that path"),
        (str, {"ignore": ["event.log"]}, "nothing at that path"),
        (dict, {"ignore": ["event..log"]}, "names and paths"),
        (dict, {"ignore": [1]}, "names and paths"),
        (dict, {"ignore": None}, "names and paths"),
        (dict, {"ignore": ["self.log"]}, "nothing of 'self' counts"),
        (dict, {"arguments": {"evnt": str}}, "Its parameters are"),
        (dict, {"arguments": {"event": "amount"}}, "plain function"),
        (dict, {"arguments": {"event": asyncio.sleep}}, "plain function"),
        (dict, {"arguments": ["event"]}, "plain function"),
        (dict, {"arguments": {"event": str}, "ignore": ["event"]}, "both"),
    ],
)
def test_an_option_that_can_never_apply_is_refused_where_it_is_written(annotation, options, cause):
    with pytest.raises(InvalidCall, match=cause):
        kubeffect.protect("pay", key="k", **options)(typed(annotation))


def test_under_an_annotation_in_text_a_wrong_path_is_refused_at_the_call():
    with pytest.raises(InvalidCall, match="nothing at that path"):
        identity(typed("Data"), None, Data(5, 1), ignore=["event.lgo"])


def test_a_path_that_some_value_of_the_type_may_have_is_taken():
    base = create_model("Base", amount=int)
    retried = create_model("Retried", __base__=base, log=int)
    open_ended = create_model("Open", __config__=ConfigDict(extra="allow"), amount=int)
    for annotation, kind in [(base, retried), (open_ended, open_ended), (str | retried, retried)]:
        first, repeat = (
            identity(typed(annotation), None, kind(amount=5, log=log), ignore=["event.log"])
            for log in (1, 2)
        )
        assert replays(first, repeat)


@pytest.mark.parametrize("is_old", [False, True], ids=["with paths", "with one digest"])
def test_a_release_that_adds_an_option_replays_the_very_same_call_and_no_other(is_old):
    def replays_under(first, repeat, **options):
        stored = stored_form(identity(take, first))
        stored = stored.replace(full_arguments=None) if is_old else stored
        return is_same_call(identity(take, repeat, **options), stored)

    in_euros = {"event": lambda cents: cents // 100}
    assert replays_under(1000, 1000, arguments=in_euros)
    assert not replays_under(10, 1000, arguments=in_euros)
    assert not replays_under({"amount": 5}, Data(5, 1), arguments={"event": amount_of})
    for kind in (Data, lambda amount, log: {"amount": amount, "log": log}):
        assert replays_under(kind(5, 1), kind(5, 1), ignore=["event.log"])
        assert not replays_under(kind(5, 1), kind(6, 1), ignore=["event.log"])


@pytest.mark.parametrize("kind", [Charge, SimpleNamespace])
def test_a_record_that_knew_nothing_of_an_object_does_not_replay_once_it_counts(kind):
    ten, other = kind(ref="a", amount=10), kind(ref="a", amount=99)
    first = identity(take, ten, ignore=["event"])
    assert not replays(first, identity(take, other, arguments={"event": amount_of}))
    first = identity(Charge.collect, ten, None)
    assert not replays(first, identity(Charge.collect, other, None, arguments={"self": amount_of}))


def test_an_argument_that_is_altered_during_the_claim_does_not_replay_as_what_it_became():
    event = {"amount": 99, "log": 1}
    repeat = identity(take, event, ignore=["event.log"])
    event["amount"] = 5
    assert not replays(identity(take, dict(event)), repeat)


def test_none_is_not_given_to_the_function():
    options = {"arguments": {"event": amount_of}}
    assert replays(identity(take, None, **options), identity(take, None, **options))


@pytest.mark.parametrize(
    ("function", "cause"), [(lambda e: e["hush"], "raised KeyError"), (iter, "What arguments=")]
)
def test_a_function_that_fails_is_an_error_before_anything_runs(function, cause):
    with pytest.raises(InvalidCall, match=cause) as refusal:
        identity(take, {}, arguments={"event": function})
    assert "hush" not in str(refusal.value)


def test_a_change_to_what_counts_is_noticed_and_a_nan_is_no_change():
    charge = Charge(ref="a", amount=np.array([np.nan]))
    call = Executor("pay", take, arguments={"event": amount_of}).prepare("key", (charge,), {})
    charge.ref = "b"
    assert not call.has_changed()
    charge.amount[0] = 1
    assert call.has_changed()


def line_model(**more):
    return create_model("Line", sku=str, quantity=(int, 1), **more)


@pytest.mark.parametrize("is_old", [False, True], ids=["with paths", "with one digest"])
@pytest.mark.parametrize("hold", [lambda x: x, lambda x: [x, x], lambda x: {"a": x}])
def test_a_model_may_gain_fields_with_defaults_wherever_it_is(hold, is_old):
    def call(kind, **fields):
        return identity(typed("Line"), None, hold(kind(sku="a", **fields)))

    stored = stored_form(call(line_model()))
    stored = stored.replace(full_arguments=None) if is_old else stored
    grown = line_model(note=(str | None, None), tags=(list, Field(default_factory=list)))
    assert is_same_call(call(grown), stored)
    assert not is_same_call(call(grown, note="gift"), stored)
    assert not is_same_call(call(grown, quantity=2), stored)
    assert not is_same_call(call(create_model("Line", sku=str, quantity=(int, 2))), stored)


def test_a_field_whose_default_has_changed_is_not_taken_for_a_new_one():
    def call(currency):
        usual = create_model("Terms", days=(int, 30), currency=(str, currency))()

        def bill(terms: "Terms" = usual): ...  # noqa: F821

        return identity(bill)

    assert replays(call("EUR"), call("EUR"))
    assert not replays(call("EUR"), call("USD"))


def test_an_old_record_does_not_take_another_model_for_one_that_has_grown():
    @dataclass
    class Refund:
        amount: int
        log: int
        reasons: list = field(default_factory=list)

    stored = stored_form(identity(take, Data(5, 1))).replace(full_arguments=None)
    assert not is_same_call(identity(take, Refund(5, 1)), stored)


class Job(BaseModel):
    url: HttpUrl
    token: SecretStr


@pytest.fixture
def office(shared, provider, proxy):
    office = ApprovalShop(shared, provider, proxy, is_async=False)
    yield office
    office.close()


def run(office, job, **options):
    def send(job):
        return office.provider.send(office.key)["id"]

    return office.ledger.call(office.action, send, key=office.key, args=[job], **options)


def job(token):
    return Job(url="https://example.com/in", token=token)


@pytest.mark.parametrize(
    "function",
    [
        None,
        lambda job: job,
        lambda job: {"url": job.url, "token": job.token.get_secret_value()},
        lambda job: {"url": job.url, "token": f"Bearer {job.token.get_secret_value()}"},
    ],
)
def test_a_secret_counts_or_not_as_its_author_says_and_is_never_recorded(office, function):
    office.own_policy(record=["job"], rules=[{"decision": "Allow"}])
    with pytest.raises(InvalidCall, match=r"secret.*arguments=.*ignore=\['job.token'\]"):
        run(office, job("hush-one"))
    options = {"arguments": {"job": function}} if function else {"ignore": ["job.token"]}
    first = run(office, job("hush-one"), **options)
    assert run(office, job("hush-one"), **options) == first
    if function:
        with pytest.raises(ArgumentsMismatch) as refusal:
            run(office, job("hush-two"), **options)
        assert "hush" not in str(refusal.value)
    else:
        assert run(office, job("hush-two"), **options) == first
    assert office.attempt["arguments"] == {"job": {"url": "https://example.com/in"}}
    assert "hush" not in json.dumps(office.space.effect(office.key))
    assert office.sent == 1


class Service:
    def __init__(self, **attributes):
        vars(self).update(attributes)


TOKEN = SecretStr("hush")


@pytest.mark.parametrize(
    ("argument", "reveal"),
    [
        (TOKEN, lambda token: f"Bearer {token.get_secret_value()}"),
        (HttpUrl("https://shop:hush@example.com"), str),
        (Data(5, HttpUrl("https://shop:hush@example.com")), lambda data: data.log.password),
        (Service(settings=Service(token=TOKEN)), lambda it: it.settings.token.get_secret_value()),
        ([SimpleNamespace(token=TOKEN)], lambda all_: all_[0].token.get_secret_value()),
        (Data([0] * 5000, [TOKEN]), lambda data: data.log[0].get_secret_value()),
        (Secret[int](4711), lambda pin: pin.get_secret_value()),
        (Secret[dict]({"key": "hush"}), lambda it: it.get_secret_value()["key"]),
        (TOKEN, lambda token: token.get_secret_value().encode()),
    ],
)
def test_a_secret_that_a_function_takes_out_is_not_recorded(argument, reveal):
    select = {"event": lambda event: {"part": reveal(event), "to": "hushed"}}
    intent = Executor("pay", take, arguments=select).prepare("key", (argument,), {}).intent
    recorded = storable(intent.arguments)["event"]
    assert (recorded.pop("to"), recorded.get("part") or None) == ("hushed", None)


def test_the_search_for_secrets_reads_a_shared_part_once():
    class Rows(list):
        def __iter__(self):
            reads.append(1)
            return super().__iter__()

    reads = []
    identity(take, [Rows([1])] * 500, arguments={"event": len})
    assert reads == [1]


def test_a_rule_cannot_read_a_secret(office):
    office.own_policy(rules=[{"when": "args.job.token != 'x'", "decision": "Allow"}])
    with pytest.raises(PolicyDenied) as refusal:
        run(office, job("hush"), arguments={"job": lambda job: job})
    assert (refusal.value.reason, office.sent) == ("RuleError", 0)


def test_rules_and_the_record_see_what_the_function_returns(office):
    office.own_policy(record=["job"], rules=[{"when": "args.job.amount < 50", "decision": "Allow"}])
    with pytest.raises(PolicyDenied):
        run(office, Charge(amount=99), arguments={"job": amount_of})
    run(office, Charge(amount=10), arguments={"job": amount_of})
    assert (office.attempt["arguments"], office.sent) == ({"job": {"amount": 10}}, 1)


def test_facts_that_are_secret_or_would_take_minutes_are_refused(shop):
    doubled = []
    for _ in range(30):
        doubled = [doubled, doubled]

    def send():
        for fact, cause in [
            (doubled, "same objects"),
            (1 << 10**7, "digits"),
            (job("a"), "secret"),
        ]:
            with pytest.raises(InvalidCall, match=cause):
                kubeffect.current().bind(fact=fact)

    shop.ledger.call(shop.action, send, key=shop.key)
    assert "facts" not in shop.space.effect(shop.key)["status"]
