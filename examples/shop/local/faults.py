"""Which order meets which fault, and a count of those that have struck."""

import random
from collections import Counter
from enum import StrEnum

from redis import Redis

FEWEST_ORDERS = 30
_ORDERS_FOR_EACH_REPEAT = 50


class Fault(StrEnum):
    REQUEST_LOST = "the request is lost"
    REPLY_LOST = "the reply is lost"
    EARLY_HANG_UP = "a hang-up before the message"
    KILLED_BEFORE_SEND = "killed before the send"
    KILLED_AFTER_SEND = "killed after the send"
    KILLED_AFTER_STEP = "killed after the step"


# Each is what one order meets at one step, in turn. So a second fault strikes a resumed task.
_ANYWHERE = [[fault] for fault in Fault if fault is not Fault.EARLY_HANG_UP]
_AT_AN_API = [
    *_ANYWHERE,
    [Fault.REQUEST_LOST, Fault.KILLED_BEFORE_SEND],
    [Fault.KILLED_BEFORE_SEND, Fault.KILLED_AFTER_SEND],
]
_AT_THE_MAIL_SERVER = [*_ANYWHERE, [Fault.EARLY_HANG_UP]]
_AT_A_DECLINE = [[], [Fault.REPLY_LOST], [Fault.KILLED_AFTER_SEND]]
_AT_THE_RESUMER = [[Fault.KILLED_BEFORE_SEND], [Fault.KILLED_AFTER_SEND]]


class Plan:
    """Every kind of trouble occurs, whatever the seed. One order may meet several."""

    def __init__(self, orders: range, seed: int) -> None:
        self.orders = orders
        self.faults: dict[tuple[str, int], list[Fault]] = {}
        self._random = random.Random(seed)
        self._repeats = max(1, len(orders) // _ORDERS_FOR_EACH_REPEAT)

        # Nothing but the resumer can close a denied order, so that is where to kill it.
        self.denied = self._deal("resume", _AT_THE_RESUMER, set(orders))
        allowed = set(orders) - self.denied
        self.large = self.denied | set(self._random.sample(sorted(allowed), 4 * self._repeats))
        self.declined = self._deal("charge", _AT_A_DECLINE, allowed)
        self.paid = allowed - self.declined
        # Stripe's webhook tells of even orders only.
        self._deal("charge", _AT_AN_API, {order for order in self.paid if order % 2})
        announced = {order for order in self.paid if not order % 2}
        self._deal("charge", [[Fault.REPLY_LOST], [Fault.KILLED_AFTER_SEND]], announced)
        self._deal("receipt", _AT_THE_MAIL_SERVER, self.paid)
        self._deal("ship", _AT_AN_API, self.paid)

    def _deal(self, step: str, kinds: list[list[Fault]], orders: set[int]) -> set[int]:
        chosen = self._random.sample(sorted(orders), len(kinds) * self._repeats)
        for order, faults in zip(chosen, kinds * self._repeats, strict=True):
            self.faults[step, order] = faults
        return set(chosen)


class Faults:
    """Kept in Redis, since they strike in several processes, and outlive those that they kill."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    def arm(self, plan: Plan) -> None:
        for (step, order), faults in plan.faults.items():
            for fault in faults:
                self._redis.rpush(f"faults:{step}:{order}", fault.value)

    def strikes(self, step: str, order: int, fault: Fault) -> bool:
        """True once, if this is the next fault in store for that step of that order."""
        waiting = f"faults:{step}:{order}"
        if self._redis.lindex(waiting, 0) != fault or not self._redis.lrem(waiting, 1, fault.value):
            return False
        self._redis.rpush("struck", f"{step}:{fault}")
        return True

    def struck(self) -> Counter[tuple[str, str]]:
        """By step and fault."""
        return Counter(tuple(each.split(":")) for each in self._redis.lrange("struck", 0, -1))
