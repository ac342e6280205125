"""Sends this process SIGKILL at the very point that a fault names."""

import os
import signal
from collections.abc import Callable

from redis import Redis

from examples.shop.local.faults import Fault, Faults

_faults = Faults(Redis.from_url(os.environ["REDIS_URL"], decode_responses=True))


def die_if_due(step: str, order: int, fault: Fault) -> None:
    if _faults.strikes(step, order, fault):
        os.kill(os.getpid(), signal.SIGKILL)


def with_kills(send: Callable, place: Callable[..., tuple[str, int]]) -> Callable:
    """`place` gives the step and the order from the arguments of `send`."""

    def send_or_die(*arguments: object, **options: object) -> object:
        step, order = place(*arguments)
        die_if_due(step, order, Fault.KILLED_BEFORE_SEND)
        reply = send(*arguments, **options)
        die_if_due(step, order, Fault.KILLED_AFTER_SEND)
        return reply

    return send_or_die
