"""Which fields of a call's models an earlier release may not have had.

Stored paths tell that for most fields. They do not reach into a list or a mapping, and old records
have none. There it is guessed, and a guess counts only if it gives the stored digest.
"""

from collections.abc import Iterator
from itertools import accumulate
from operator import or_

from kubeffect.core.effects.arguments import FieldNames
from kubeffect.core.effects.full_values import CLASS, Fields


def guesses(arguments: Fields) -> Iterator[tuple[FieldNames, bool]]:
    """The likeliest first, each with whether it is about a class that counts."""
    at_default: dict[tuple[type, str], bool] = {}
    counted: set[type] = set()
    for record in _records(list(arguments.values())):
        if CLASS in record:
            counted.add(record.kind)
        for name in reversed(list(record.declared)):
            if name in record and at_default.get(field := (record.kind, name), True):
                at_default[field] = record.is_at_default(name)
    fields = [field for field, is_so in at_default.items() if is_so]
    by_class: dict[type, list[FieldNames]] = {}
    for field in fields:
        by_class.setdefault(field[0], []).append(frozenset([field]))
    # New fields are mostly declared last.
    last_few = [run for each in by_class.values() for run in accumulate(each, or_)]
    last_of_each = frozenset().union(*(each[0] for each in by_class.values()))
    singles = (frozenset([field]) for field in fields)
    ranked = [frozenset(fields), last_of_each, *sorted(last_few, key=len), *singles]
    for guess in dict.fromkeys(filter(None, ranked)):
        yield guess, any(kind in counted for kind, _ in guess)


def _records(data: object) -> Iterator[Fields]:
    if isinstance(data, Fields):
        yield data
    if isinstance(data, dict | list):
        for member in data.values() if isinstance(data, dict) else data:
            yield from _records(member)
