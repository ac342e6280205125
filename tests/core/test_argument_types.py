"""Equal values share a digest in every process, different ones never, and the rest is refused."""

import array
import copy
import ipaddress
import random
import re
import subprocess
import sys
from collections import UserDict, UserString, deque
from dataclasses import InitVar, dataclass
from datetime import date, timedelta
from decimal import Decimal
from email.message import EmailMessage
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from fractions import Fraction
from functools import cached_property
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import attrs
import bson
import httpx
import numpy as np
import pydantic
import pytest
import stripe
import yarl
from django.core.mail import EmailMessage as DjangoMessage
from django.utils.functional import SimpleLazyObject, lazystr
from google.protobuf import descriptor_pb2, duration_pb2, struct_pb2, timestamp_pb2
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.datastructures import Secret as StarletteSecret

import kubeffect
from kubeffect import InvalidCall
from kubeffect.core.effects.arguments import plain
from kubeffect.core.effects.identity import is_same_call
from kubeffect.core.effects.keys import KeyTemplate
from tests.core.test_identity import identity_of, stored_form


def digest(value):
    return identity_of({"value": value}).full_arguments.digest


@attrs.define
class Line:
    sku: str
    tags: list = attrs.Factory(list)


class PricedLine(Line):
    def __init__(self, sku, price):
        super().__init__(sku)
        self.price = price

    @cached_property
    def total(self):
        return object()


class Money(Decimal):
    def __new__(cls, amount, currency):
        money = super().__new__(cls, amount)
        money.currency = currency
        return money


class Dollars(Decimal):
    __slots__ = ()


class Cents(int):
    pass


@pydantic.dataclasses.dataclass
class Payout:
    amount: InitVar[int]

    def __post_init__(self, amount):
        self._amount = amount


class Transfer(pydantic.BaseModel):
    def __init__(self, amount, **fields):
        super().__init__(**fields)
        self._amount = amount

    _amount: int


class Cart(pydantic.BaseModel):
    lines: list
    total: int = 0

    def __iter__(self):
        return iter(self.lines)


class Quote(pydantic.BaseModel):
    amount: int
    _seen: list = pydantic.PrivateAttr(default_factory=lambda: [random.random()])

    @cached_property
    def total(self):
        return self.amount


def mail(to="a@example.com", text="Thanks", attached=b"1", written=False):
    message = EmailMessage()
    message["To"], message["Subject"] = to, "Reçu"
    message.set_content(text)
    message.add_alternative(f"<p>{text}</p>", subtype="html")
    message.add_attachment(attached, maintype="application", subtype="pdf", filename="a.pdf")
    if written:
        message.as_bytes()
    return message


def mime(text):
    return MIMEMultipart(_subparts=[MIMEText(text)])


def draft(bcc, **options):
    return DjangoMessage("Receipt", "Thanks", "shop@example.com", bcc=[bcc], **options)


def event(amount=5, key="sk_test_1", kind=stripe.Event):
    data = {"object": {"id": "ch_1", "object": "charge", "amount": amount, "metadata": {}}}
    return kind.construct_from({"id": "evt_1", "data": data}, key)


def with_map(names):
    value = struct_pb2.Value()
    for name in names:
        value.struct_value[name] = [name, 1]
    return value


def with_unknown(byte):
    return descriptor_pb2.FileDescriptorProto.FromString(b"\x22\x03\xa0\x06" + byte)


def seen_cached(line):
    assert line.total
    return line


def groups():
    """The values in each are equal, and differ from those in any other."""
    return [
        [5, np.int64(5), np.uint8(5), np.float32(5), np.float64(5), np.array(5), bson.Int64(5)],
        [True, np.True_],
        [0.1],
        [np.float32(0.1)],
        ["a", lazystr("a"), UserString("a"), np.str_("a"), SimpleLazyObject(lambda: "a")],
        ["b", lazystr("b")],
        [Path("a"), PurePosixPath("./a")],
        [b"a", memoryview(b"a")],
        [bson.Binary(b"a", 5)],
        [bson.Binary(b"a", 128)],
        [Money(5, "EUR"), Money("5.0", "EUR")],
        [Money(5, "USD")],
        [Dollars(5), Dollars("5.0")],
        [Cents(5)],
        [Payout(1), Payout(1)],
        [Payout(2)],
        [Transfer(1), Transfer(1)],
        [Transfer(2)],
        [Cart(lines=[])],
        [Cart(lines=[], total=1)],
        [Cart(lines=[("a", 1)])],
        [Cart(lines=[("a", 1), ("a", 1)])],
        [Cart(lines=[1]), Cart(lines=[1])],
        [Cart(lines=[Cart(lines=[1, 2])], total=1)],
        [Quote(amount=1), Quote(amount=1), seen_cached(Quote(amount=1))],
        [[1, 2], deque([1, 2]), range(1, 3), array.array("i", [1, 2]), {2: 0, 1: 0}.keys()],
        [deque([2, 1])],
        [np.array([1, 2]), np.array([1, 0, 2])[::2]],
        [np.array([1, 2], "int32")],
        [np.array([[1, 2]])],
        [np.array([1, 2], "datetime64[ns]")],
        [np.array([1, 2], "timedelta64[ns]")],
        [np.array([np.nan]), np.array([np.nan])],
        [np.array([(1, 2)], [("a", "i4"), ("b", "i4")])],
        [np.array([(1, 2)], [("b", "i4"), ("a", "i4")])],
        [np.arange(2000)],
        [np.where(np.arange(2000) == 1000, 0, np.arange(2000))],
        [np.datetime64(5, "ns")],
        [np.timedelta64(5, "M")],
        [date(2026, 1, 2), np.datetime64("2026-01-02")],
        [timedelta(minutes=1), timedelta(seconds=60), np.timedelta64(60, "s")],
        [timedelta(seconds=-60)],
        [timedelta(seconds=60, microseconds=1)],
        ["60s"],
        [pydantic.HttpUrl("https://example.com"), pydantic.HttpUrl("https://EXAMPLE.com:443/")],
        [pydantic.HttpUrl("https://example.com/?a")],
        [pydantic.PostgresDsn("postgres://shop@db/orders")],
        [yarl.URL("https://example.com/")],
        [ipaddress.ip_address("::1"), ipaddress.ip_address("0::0:1")],
        [ipaddress.ip_address("10.0.0.1")],
        [ipaddress.ip_interface("10.0.0.1/8")],
        [ipaddress.ip_network("10.0.0.0/8")],
        [Fraction(1, 3), Fraction(2, 6)],
        [1 + 2j, np.complex128(1 + 2j).item()],
        [re.compile("a")],
        [ZoneInfo("UTC")],
        [bson.ObjectId("0" * 24), bson.ObjectId(bytes(12))],
        [bson.ObjectId("1" * 24)],
        ["1" * 24],
        [bson.Decimal128("1.5")],
        [SimpleNamespace(sku="a")],
        [Line("a"), Line("a", [])],
        [Line("b")],
        [PricedLine("a", 1), seen_cached(PricedLine("a", 1))],
        [PricedLine("a", 2)],
        [mail(), mail(written=True), mail(written=True)],
        [mail(to="b@example.com")],
        [mail(text="Sorry")],
        [mail(attached=b"2")],
        [mime("a"), mime("a")],
        [mime("b")],
        [draft("a"), draft("a", connection=object())],
        [draft("b")],
        [event(), event(key="sk_test_2")],
        [event(amount=6)],
        [event(kind=stripe.Refund)],
        [with_map("abcdef"), with_map("fedcba")],
        [with_map("abcde")],
        [timestamp_pb2.Timestamp(seconds=1), timestamp_pb2.Timestamp(seconds=1, nanos=0)],
        [duration_pb2.Duration(seconds=1)],
        [with_unknown(b"\x01")],
        [with_unknown(b"\x02")],
        [descriptor_pb2.FileDescriptorProto(message_type=[{}])],
        [descriptor_pb2.FileDescriptorProto(message_type=[{"name": ""}])],
    ]


def digests():
    return [[digest(value) for value in group] for group in groups()]


def test_equal_values_have_one_digest_and_different_values_two():
    found = digests()
    assert [at for at, group in enumerate(found) if len(set(group)) > 1] == []
    assert len({group[0] for group in found}) == len(found)


@pytest.mark.slow
def test_another_process_gets_the_same_digests():
    program = f"from {__name__} import digests; print(digests())"
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True)
    assert output.strip() == str(digests())


@dataclass
class Box:
    held: object


class Model(pydantic.BaseModel):
    held: object


GROUPS = groups()
HOLDERS = [Box, Line, lambda x: Model(held=x), lambda x: {"k": x}, lambda x: deque([x, None])]
SHAPES = st.tuples(st.integers(0, len(GROUPS) - 1), st.lists(st.integers(0, 4), max_size=3))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(SHAPES, SHAPES, st.sampled_from(["none", "value", "holders"]), st.randoms())
def test_at_any_depth_a_repeat_is_the_same_call_only_if_it_is_equal(first, other, part, chance):
    def call(group, holders):
        value = chance.choice(GROUPS[group])
        for holder in holders:
            value = HOLDERS[holder](value)
        return identity_of({"value": value})

    repeat = (other if part == "value" else first)[0], (other if part == "holders" else first)[1]
    assert is_same_call(call(*repeat), stored_form(call(*first))) is (repeat == first)


@pytest.mark.parametrize(
    ("base", "content"),
    [(Decimal, 5), (str, "5"), (list, [5]), (dict, {"a": 5}), (UserDict, {"a": 5}), (Box, 5)],
)
def test_the_attributes_that_a_subclass_adds_count(base, content):
    kind = type("Priced", (base,), {"__module__": __name__})

    def call(currency):
        value = kind(content)
        vars(value).update({"currency": currency} if currency else {})
        if base is not Decimal:
            value.client = object()
        return identity_of({"value": value})

    assert is_same_call(call("EUR"), stored_form(call("EUR")))
    assert not is_same_call(call("USD"), stored_form(call("EUR")))
    assert not is_same_call(call("USD"), stored_form(call(None)))


def test_a_field_that_a_row_has_yet_to_load_counts():
    class Row(pydantic.BaseModel):
        amount: int

        def __getattr__(self, name):
            return next(stored) if name == "amount" else super().__getattr__(name)

    stored = iter([10, 99])
    assert digest(Row.model_construct()) != digest(Row.model_construct())


class Charge:
    """Its text, its equality and its `to_dict` all leave out the amount."""

    def __init__(self, ref, amount=0):
        self.ref, self.amount = ref, amount

    def __str__(self):
        return self.ref

    def __eq__(self, other):
        return str(self) == str(other)

    def to_dict(self):
        return {"ref": self.ref}


class Connection:
    opened = 0

    def __init__(self, address):
        Connection.opened += 1
        self.address = address

    def __str__(self):
        return self.address


class TenantId(bson.ObjectId):
    def __init__(self, text, tenant=None):
        super().__init__(text)
        self.tenant = tenant


class Queue(deque):
    pass


class Mail(EmailMessage):
    def __init__(self):
        super().__init__()
        self.recipient = "a@example.com"


@pytest.mark.parametrize(
    "make",
    [
        lambda: Charge("ch_1", 99),
        lambda: np.ma.array([1, 2], mask=[0, 1]),
        lambda: np.clongdouble(1),
        lambda: re.compile("a", re.IGNORECASE),
        lambda: StarletteSecret("hush"),
        lambda: iter([1]),
        lambda: print,
        lambda: Line,
        lambda: TenantId("a" * 24, "acme"),
        Queue,
        Mail,
    ],
)
def test_what_cannot_be_shown_to_be_whole_is_refused_with_the_advice_to_say_what_counts(make):
    with pytest.raises(InvalidCall, match=r"'value.held'.*arguments=\{'value': lambda") as refusal:
        digest(Box(make()))
    assert "hush" not in str(refusal.value)


def test_a_number_whose_unit_cannot_be_read_is_refused():
    with pytest.raises(InvalidCall, match=r"'currency' of a number.*arguments="):
        digest(Money(5, currency=object()))


def test_a_client_is_not_built_again_to_learn_what_it_is():
    with pytest.raises(InvalidCall):
        digest(Connection("db:5432"))
    assert Connection.opened == 1


@pytest.mark.parametrize("holder", [lambda x: [5, x], lambda x: {"hush": x, "amount": 5}])
def test_nobody_is_advised_to_ignore_more_than_what_was_refused(holder):
    with pytest.raises(InvalidCall, match="arguments=") as refusal:
        digest(holder(object()))
    assert not re.search("ignore|hush", str(refusal.value))


def test_rules_and_records_get_readable_data_and_no_credential():
    assert plain(event())["data"]["object"]["amount"] == 5
    assert "sk_test" not in repr(plain(event()))
    assert plain(mail())["subject"] == "Reçu"
    assert plain([timedelta(days=-1, microseconds=500), timedelta(0)]) == ["-86399.9995s", "0s"]
    assert plain(duration_pb2.Duration(seconds=3)) == {"seconds": 3}


def test_what_a_value_has_cached_does_not_count():
    for value in (pydantic.HttpUrl("http://a/b"), yarl.URL("http://a/b"), httpx.URL("http://a/b")):
        before = digest(value)
        assert (value.host, value.port or 80, value.path, bool(hash(value))) == (
            "a",
            80,
            "/b",
            True,
        )
        assert digest(value) == before


def test_reading_a_value_does_not_alter_it():
    message, proto = mail(), with_unknown(b"\x01")
    before = copy.deepcopy(proto)
    digest([message, proto])
    assert (message.get_boundary(), proto) == (None, before)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.int64(42), "42"),
        (bson.ObjectId("a" * 24), "a" * 24),
        (Path("/out/a.pdf"), "/out/a.pdf"),
        (pydantic.HttpUrl("https://example.com"), "https://example.com/"),
        (ipaddress.ip_address("0::1"), "::1"),
        (timedelta(hours=1), "3600s"),
        (np.datetime64("2026-01-02"), "2026-01-02"),
    ],
)
def test_an_exact_value_may_be_in_a_key(value, text):
    assert KeyTemplate("{a}").fill({"a": value}) == text
    assert plain({value: 1}) == {text: 1}


@pytest.mark.parametrize(
    "value", [np.float32(1), np.True_, np.array([1]), lazystr("a"), Charge("a", 1), deque("a")]
)
def test_any_other_may_not(value):
    with pytest.raises(InvalidCall, match=r"\{a\} cannot be used"):
        KeyTemplate("{a}").fill({"a": value})


class Token:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return self.text == other.text

    def __str__(self):
        return self.text

    def __repr__(self):
        return "Token('****')"


SECRETS = [
    pydantic.SecretStr("hush"),
    pydantic.SecretBytes(b"hush"),
    pydantic.Secret[str]("hush"),
    pydantic.HttpUrl("https://shop:hush@example.com"),
    pydantic.PostgresDsn("postgres://shop:hush@db/orders"),
    pydantic.PostgresDsn("postgres://shop@db/orders?sslmode=require&password=hush"),
    pydantic.MongoDsn("mongodb://a:1,shop:hush@b:2/orders"),
    pydantic.RedisDsn("redis://:hush@cache"),
    yarl.URL("https://shop:hush@example.com"),
    httpx.URL("https://shop:hush@example.com"),
    Token("hush"),
]


@pytest.mark.parametrize("secret", SECRETS, ids=type)
def test_a_secret_is_refused_in_an_argument_a_key_and_a_context(secret):
    uses = [
        lambda: digest(Model(held=[{"a": deque([secret])}])),
        lambda: KeyTemplate("{a}").fill({"a": secret}),
        lambda: kubeffect.context(token=secret).__enter__(),
    ]
    for use in uses:
        with pytest.raises(InvalidCall, match="secret") as refusal:
            use()
        assert "hush" not in str(refusal.value)


def test_a_secret_is_no_key_of_a_mapping_and_a_key_does_not_reach_into_one():
    with pytest.raises(InvalidCall, match="secret"):
        digest({SECRETS[0]: 1})
    with pytest.raises(InvalidCall, match="secret"):
        KeyTemplate("{a._secret_value}").fill({"a": SECRETS[0]})


def doubled(wrap, start="x"):
    for _ in range(15 if wrap is Box else 30):
        start = Box([start] * 4) if wrap is Box else wrap(start)
    return start


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: doubled(lambda x: [x, x]), "1,048,576 values"),
        (lambda: doubled(lambda x: {"a": x, "b": x}), "1,048,576 values"),
        (lambda: doubled(lambda x: deque([x, x])), "1,048,576 values"),
        (lambda: doubled(Box), "1,048,576 values"),
        (lambda: ["x" * 2**20] * 10**5, "64 MiB"),
        (lambda: [{name: 1} for name in ["x" * 2**20] * 10**5], "64 MiB"),
        (lambda: [b"x" * 2**20] * 10**5, "64 MiB"),
        (lambda: 1 << 3_400_000, "10,000 digits"),
        (lambda: {-1 << 3_400_000: 1}, "10,000 digits"),
        (lambda: [range(n, 10**6) for n in (900_000, *range(1000))], "1,048,576 values"),
        (lambda: range(10**30), "1,000,000 items"),
        (lambda: np.broadcast_to(1, (10**6, 10**6)), "1,000,000 items"),
    ],
)
def test_a_value_that_would_take_minutes_is_refused_at_a_stated_limit(make, limit):
    value = make()
    with pytest.raises(InvalidCall, match=limit):
        digest(value)
    with pytest.raises(InvalidCall, match=limit), kubeffect.context(value=value):
        pass


def test_a_huge_integer_is_refused_in_a_key():
    with pytest.raises(InvalidCall, match="10,000 digits"):
        KeyTemplate("{a}").fill({"a": 1 << 3_400_000})


def test_a_shared_value_has_the_digest_of_its_copies():
    row = {str(n): Box(n) for n in range(20)}
    assert digest([row, row, [row]]) == digest([dict(row), dict(row), [dict(row)]])
