"""Which part of a long list a page shows."""

from typing import NamedTuple, Self


class Paging(NamedTuple):
    number: int
    """From 1. Past the end, it is the last."""
    last: int
    start: int
    stop: int

    @classmethod
    def of(cls, total: int, number: int, size: int) -> Self:
        last = max(-(-total // size), 1)
        number = min(max(number, 1), last)
        return cls(number, last, (number - 1) * size, min(number * size, total))
