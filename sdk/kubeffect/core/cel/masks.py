"""Sets of checks, as the bits of an integer, and a look-up of them by parts of a text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Mask = int
ALL: Mask = -1


def places(mask: Mask) -> Iterator[int]:
    while mask:
        yield (place := mask.bit_length() - 1)
        mask ^= 1 << place


def union(masks: Iterable[Mask]) -> Mask:
    whole = 0
    for mask in masks:
        whole |= mask
    return whole


def looked_up(table: Mapping[Any, Mask], keys: Iterable[object]) -> Mask:
    return union(table[key] for key in table.keys() & keys)


class Parts:
    """Texts to look for. The cost grows with how many lengths they have, not with their number."""

    def __init__(self) -> None:
        self._by_length: dict[int, dict[str, Mask]] = defaultdict(lambda: defaultdict(int))

    def __bool__(self) -> bool:
        return bool(self._by_length)

    def add(self, part: str, mask: Mask) -> None:
        self._by_length[len(part)][part] |= mask

    def at(self, text: str, starts: Iterable[int]) -> Mask:
        """`starts` is gone through once for each length."""
        return union(
            looked_up(parts, [text[start : start + length] for start in starts])
            for length, parts in self._by_length.items()
        )

    def within(self, text: str) -> Mask:
        return self.at(text, range(len(text) + 1))

    def starting(self, text: str) -> Mask:
        return self.at(text, [0])

    def ending(self, text: str) -> Mask:
        tables = self._by_length.items()
        return union(parts.get(text[len(text) - length :], 0) for length, parts in tables)
