"""Which results replay, and what is said of those that do not."""

import json
import signal
from collections import OrderedDict, deque
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    TypedDict,
    TypeVar,
)

import attrs
import httpx
import numpy
import pytest
import stripe
from bson import ObjectId
from google.protobuf.duration_pb2 import Duration
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    PostgresDsn,
    SecretStr,
)
from pydantic.alias_generators import to_camel

import kubeffect
from kubeffect.client.results import Codec
from kubeffect.testing import MemoryLedger, ReplyLost

SECRET = "sk_test_hunter2"
T = TypeVar("T")


class Paid(TypedDict):
    amount: Decimal
    note: NotRequired[str]


class Declined(TypedDict):
    at: datetime


class Thread(TypedDict):
    paid: Paid
    replies: list["Thread"]


class Page(TypedDict, Generic[T]):
    kind: Literal["page"]
    data: list[T]


@dataclass(frozen=True)
class Receipt:
    paid: Paid
    refund: stripe.Refund | None = None
    copies: int = field(init=False, default=1)


class Line(NamedTuple):
    number: int
    paid: Paid


class Written(BaseModel):
    refund_id: str = Field(serialization_alias="refundId")


class Read(BaseModel):
    refund_id: str = Field("", validation_alias="refundId")


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    refund_id: str
    written: Written
    page: int = 1


@attrs.define
class Parcel:
    weight: Decimal
    tags: set[str] = attrs.Factory(set)


@dataclass(eq=False)
class Unequal:
    amount: Decimal


class Label(str):
    pass


class Generated:
    """As an SDK's generator writes a model: a pair of methods, and no `==`."""

    def __init__(self, number, session=None):
        self.number, self.session = number, session

    def to_dict(self):
        return {"number": self.number}

    @classmethod
    def from_dict(cls, data):
        return cls(data["number"])


class Row(Generated):
    def __eq__(self, other):
        return self.number == other.number


class Cents(int):
    _currency = "EUR"

    def of(self, currency):
        self._currency = currency
        return self


class Reference:
    def __init__(self, text, tenant=None):
        self._text, self._tenant = text, tenant

    def __str__(self):
        return self._text

    def __eq__(self, other):
        return str(self) == str(other)

    def __hash__(self):
        return hash(self._text)


class Token(Reference):
    def __repr__(self):
        return "Token('****')"


class Opaque:
    def __init__(self):
        self.key = SECRET


@dataclass
class Holder:
    inner: list[Opaque]


class Login(BaseModel):
    token: SecretStr


class Lenient(BaseModel, arbitrary_types_allowed=True):
    inner: Opaque


@attrs.define
class Client:
    _key: str


class Broken:
    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        raise ImportError("It needs an extra.")


PAID = Paid(amount=Decimal("5.10"))
REFUND = stripe.Refund.construct_from(
    {
        "id": "re_1",
        "object": "refund",
        "metadata": {"order": "7"},
        "description": "",
        "charge": {"id": "ch_1", "object": "charge", "amount": 5},
    },
    SECRET,
)
AS_TEXT = Annotated[
    httpx.Headers, PlainValidator(lambda h: httpx.Headers(h)), PlainSerializer(lambda h: dict(h))
]

REPLAYING = {
    "TypedDict": (Paid, PAID),
    "more keys": (Paid, PAID | {"other": 1}),
    "keys that do not fit": (Paid, {"note": None}),
    "union": (Paid | Declined | None, Declined(at=datetime(2030, 1, 2, tzinfo=UTC))),
    "recursive": (Thread, Thread(paid=PAID, replies=[Thread(paid=PAID, replies=[])])),
    "generic": (Page[Paid], {"kind": "page", "data": [PAID]}),
    "containers": (dict[str, tuple[Paid, ...]], {"a": (PAID,)}),
    "NewType": (NewType("Settled", Paid), PAID),
    "dataclass": (Receipt, Receipt(PAID, REFUND)),
    "NamedTuple": (Line, Line(1, PAID)),
    "written alias": (Written, Written(refund_id="r")),
    "read alias": (Read, Read(refundId="r")),
    "mixed aliases": (list[Camel], [Camel(refundId="r", written=Written(refund_id="w"))]),
    "stripe": (stripe.Refund, REFUND),
    "stripe in a list": (list[stripe.Refund] | None, [REFUND]),
    "stripe in a union": (stripe.Charge | stripe.Refund, REFUND),
    "attrs": (Parcel, Parcel(Decimal(2), {"a"})),
    "protobuf": (Duration, Duration(seconds=200)),
    "numpy": (tuple[numpy.int64, numpy.float32], (numpy.int64(5), numpy.float32(0.1))),
    "deque": (deque[Decimal], deque([Decimal(1)])),
    "Iterable": (Iterable[Decimal], [Decimal(1)]),
    "ObjectId": (ObjectId, ObjectId("0123456789ab0123456789ab")),
    "URL": (httpx.URL, httpx.URL("https://example.com/a")),
    "spelled as text": (Reference, Reference("a")),
    "str subclass": (Label, Label("a")),
    "own serializer": (AS_TEXT, httpx.Headers({"a": "b"})),
    "equal by value": (Any, OrderedDict(a=1)),
}


def returning(annotation, result):
    runs = []

    def executor():
        runs.append(result)
        return result

    executor.__annotations__["return"] = annotation
    return executor, runs


@pytest.mark.parametrize(("annotation", "result"), REPLAYING.values(), ids=REPLAYING)
def test_it_replays_as_it_was_returned(annotation, result, caplog):
    ledger, (executor, runs) = MemoryLedger(), returning(annotation, result)

    ledger.call("shop.pay", executor, key="k")
    replayed = ledger.call("shop.pay", executor, key="k")

    assert (replayed, len(runs), caplog.text) == (result, 1, "")
    assert annotation is Any or type(replayed) is type(result)
    assert SECRET not in json.dumps(ledger.get("k").resource)


@pytest.mark.parametrize("result", [Unequal(Decimal(1)), Generated(1)])
def test_a_class_with_no_equality_replays_if_all_that_it_holds_does(result):
    codec = Codec(returning(list[type(result)], None)[0], None, None)

    (replayed,) = codec.load(codec.dump([result]))

    assert (type(replayed), vars(replayed)) == (type(result), vars(result))


def doubled(times, wrap):
    value = 0
    for _ in range(times):
        value = wrap(value)
    return value


def circular():
    value = []
    value.append(value)
    return value


UNSTORED = {
    "large": (str, lambda: "x" * 20_000, "more than 16,384 bytes"),
    "shared lists": (list, lambda: doubled(60, lambda x: [x, x]), "more than 16,384 bytes"),
    "shared records": (Any, lambda: doubled(40, lambda x: Parcel(x, x)), "more than 16,384 bytes"),
    "shared in a method": (Generated, lambda: Generated(doubled(60, lambda x: [x, x])), "16,384"),
    "shared text": (list[str], lambda: ["x" * 2**20] * 10**4, "more than 16,384 bytes"),
    "long range": (Any, lambda: range(10**15), "more than 16,384 bytes"),
    "integer": (int, lambda: 1 << 40_000_000, "more than 4,300 digits"),
    "integer key": (dict, lambda: {1 << 40_000_000: 1}, "more than 4,300 digits"),
    "fraction": (Fraction, lambda: Fraction(1 << 40_000_000), "more than 4,300 digits"),
    "circular": (list, circular, "contains itself"),
    "nan": (dict, lambda: {"a": float("nan")}, "NaN"),
    "bytes": (bytes, lambda: b"\xff", "bytes that are not text"),
    "unannotated": (Any, lambda: [REFUND], "Refund would replay as dict. Annotate"),
    "equal to its text": (Any, lambda: httpx.URL("/a"), "URL would replay as str. Annotate"),
    "base class": (stripe.StripeObject, lambda: REFUND, "Refund would replay as StripeObject"),
    "wrong type": (int, lambda: SECRET, "does not fit the return type (int_parsing)"),
    "opaque": (dict, lambda: {"a": Opaque()}, "its Opaque has no JSON form"),
    "secret": (Login, lambda: Login(token=SECRET), "SecretStr is a secret"),
    "DSN": (list[PostgresDsn], lambda: [PostgresDsn(f"postgres://a:{SECRET}@db")], "is a secret"),
    "password": (httpx.URL, lambda: httpx.URL(f"https://a:{SECRET}@b"), "URL is a secret"),
    "masked": (Token, lambda: Token(SECRET), "Token is a secret"),
    "more than a number": (Cents, lambda: Cents(5).of("USD"), "would not replay as an equal"),
    "more than its text": (Reference, lambda: Reference("a", "acme"), "Reference would not replay"),
    "lossy methods": (Generated, lambda: Generated(1, SECRET), "its str would replay as NoneType"),
    "lossy equality": (Row, lambda: Row(1, SECRET), "its str would replay as NoneType"),
}


@pytest.mark.parametrize(("annotation", "make", "cause"), UNSTORED.values(), ids=UNSTORED)
def test_what_would_not_replay_is_not_stored_and_the_cause_is_named(
    annotation, make, cause, caplog
):
    ledger, (executor, runs) = MemoryLedger(), returning(annotation, make())

    ledger.call("shop.pay", executor, key="k")
    with pytest.raises(kubeffect.AlreadyCommitted):
        ledger.call("shop.pay", executor, key="k")

    count = len(runs)
    assert count == 1
    assert cause in caplog.messages[-1]
    assert ("Annotate" in caplog.text) == ("Annotate" in cause)
    assert SECRET not in caplog.text + json.dumps(ledger.get("k").resource)


@pytest.mark.parametrize(
    ("encode", "cause"),
    [
        (lambda _: doubled(60, lambda x: [x, x]), "more than 16,384 bytes"),
        (lambda _: {Decimal(1)}, "is not JSON data"),
        (int, "encode= raised ValueError"),
    ],
)
def test_a_fault_of_encode_is_named(encode, cause, caplog):
    assert Codec(str, encode, str).dump(SECRET) is None
    assert (cause in caplog.text, SECRET in caplog.text) == (True, False)


@pytest.mark.parametrize(
    ("annotation", "named"),
    [
        (httpx.Response, "Response, which has no JSON form"),
        (Holder | None, "Opaque, which has no JSON form"),
        (Lenient, "Opaque, which has no JSON form"),
        (Client, "Client, which has no JSON form"),
        (Broken, "cannot be read (ImportError)"),
        (list[Login], "SecretStr, which is a secret"),
    ],
)
def test_a_type_that_cannot_replay_is_named_as_it_is_protected(annotation, named, caplog):
    ledger, (executor, _) = MemoryLedger(), returning(annotation, None)

    ledger.protect("shop.pay", key="k")(executor)
    assert named in caplog.text

    ledger.protect("shop.pay", key="k")(executor)
    ledger.protect("shop.pay", key="k", encode=str, decode=str)(returning(Opaque, None)[0])
    assert len(caplog.messages) == 1


def test_a_name_may_be_defined_after_the_function_and_is_named_if_it_never_is(caplog):
    def pay() -> "Later":
        return Later(Decimal(1))

    def refund() -> "OnlyForTypeCheckers":  # noqa: F821
        return {"id": 1}

    later, never = Codec(pay, None, None), Codec(refund, None, None)

    @dataclass
    class Later:
        amount: Decimal

    assert (later.load(later.dump(pay())), caplog.text) == (pay(), "")
    never.prepare()
    assert "OnlyForTypeCheckers, which is not defined at run time" in caplog.text
    assert never.load(never.dump(refund())) == refund()


@pytest.mark.parametrize("annotation", [None, "None", Awaitable[None]])
def test_a_function_that_returns_nothing_needs_no_result_and_ignores_one(annotation):
    ledger, (executor, runs) = MemoryLedger(), returning(annotation, None)
    ledger.seed("shop.mail", "bare")
    ledger.seed("shop.mail", "with an id", result="msg_1")
    ledger.policy(storeResult=False)
    ledger.call("shop.mail", executor, key="private")

    for key in ("bare", "with an id", "private"):
        assert ledger.call("shop.mail", executor, key=key) is None
    assert len(runs) == 1


@pytest.mark.parametrize("result", [Written(refund_id="r"), REFUND, Parcel(Decimal(1))])
def test_a_person_may_give_the_object_itself_as_a_result(result):
    ledger, (executor, _) = MemoryLedger(), returning(type(result), result)
    ledger.lose_reply("k")
    with pytest.raises(ReplyLost):
        ledger.call("shop.pay", executor, key="k")

    record = ledger.resolve("k", "COMMITTED", result=result)

    assert ledger.call("shop.pay", executor, key="k") == result
    assert SECRET not in json.dumps(record.resource)


def test_a_signal_handlers_error_is_not_lost_in_a_types_own_method():
    class Slow(Generated):
        def to_dict(self):
            signal.raise_signal(signal.SIGUSR1)

    def soft_time_limit(number, frame):
        raise TimeoutError

    before = signal.signal(signal.SIGUSR1, soft_time_limit)
    try:
        with pytest.raises(TimeoutError):
            Codec(returning(Slow | int, None)[0], None, None).dump(Slow(1))
    finally:
        signal.signal(signal.SIGUSR1, before)


DATA = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.decimals(allow_nan=False),
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from([Any, dict, list[Decimal], Paid, Page[int], Opaque, str | float]), DATA)
def test_whatever_is_stored_replays_as_an_equal_value(annotation, result):
    codec = Codec(returning(annotation, None)[0], None, None)

    text = codec.dump(result)

    assert text is None or codec.load(text) == result
