"""Seeded calls with what the released library takes. Run under it, this prints their digests."""

import json
import random
from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

from multidict import MultiDict
from pydantic import BaseModel, ConfigDict, SecretStr


class Currency(Enum):
    EUR = "EUR"
    PAIR = (1, date(2026, 1, 2))


class Label(str):
    def __init__(self, _):
        self.language = "fr"


class Pair(NamedTuple):
    left: object
    right: int = 0


@dataclass
class Line:
    held: object
    tags: list = field(default_factory=list)


class NumberedLine(Line):
    def __init__(self, held):
        super().__init__(held)
        self.number = 1


class Order(BaseModel):
    model_config = ConfigDict(extra="allow")
    held: object
    either: Currency | int = Currency.EUR


class Pairs(BaseModel):
    held: object
    total: int = 1

    def __iter__(self):
        yield "held", self.held


Level = IntEnum("Level", ["LOW"])
LEAVES = [
    *(None, True, 0, -7, 10**5000, 0.1, float("nan"), Decimal("1.50"), "", "é\ud800", "x" * 600),
    *(b"\0", bytearray(b"a"), UUID(int=1), date(2026, 1, 2), time(3), Label("a"), Level.LOW),
    *(datetime(2026, 1, 2, tzinfo=UTC), *Currency, {2, "a", (1, 2)}, frozenset()),
]
HOLDERS = [
    lambda a, b: [a, b, a],
    lambda a, b: (a, b),
    lambda a, b: {"a": a, 1: b, Currency.EUR: None},
    lambda a, b: OrderedDict(b=b, a=a),
    lambda a, b: defaultdict(list, a=a),
    lambda a, b: MultiDict(a=a, b=b),
    lambda a, b: Pair(a),
    lambda a, b: Line(a, [b]),
    lambda a, b: NumberedLine(a),
    lambda a, b: Order(held=a, extra=b),
    lambda a, b: Pairs(held=a),
]
CLIENT, TOKEN = object(), SecretStr("hush")


def bare(first, second=None, **more): ...


def typed(first: Order, second: Line | Pair | Currency | Label, *rest: "Line"): ...


def with_defaults(
    first, second, client=CLIENT, token=TOKEN, timeout=timedelta(seconds=5), out=Path("/out")
): ...


def calls():
    chance = random.Random(1)

    def value(depth):
        if depth == 0 or chance.random() < 0.25:
            return chance.choice(LEAVES)
        return chance.choice(HOLDERS)(value(depth - 1), value(depth - 1))

    return [(each, (value(3), value(1))) for each in [bare, typed, with_defaults] * 60]


if __name__ == "__main__":
    from kubeffect.calls.call import Executor

    import kubeffect

    stored = [Executor("pay", each).prepare("key", args, {}).digest for each, args in calls()]
    print(json.dumps([kubeffect.__file__, stored]))
