"""Whether the arguments that a provider names are those on record."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal

from kubeffect.api.base import Json

# With a leading zero it is a name, such as an account's.
PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")


def compare(given: Json, recorded: Json) -> dict[str, bool | None]:
    """Whether each given path agrees, or `None` if it is not recorded. A name may be a path."""
    stored = dict(_leaves(recorded))
    return {path: _agrees(path, value, stored) for path, value in _leaves(given)}


def paths_of(arguments: Json) -> list[str]:
    return list(dict(_leaves(arguments)))


def _leaves(data: Json, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in data.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _agrees(path: str, value: object, stored: dict[str, object]) -> bool | None:
    if path in stored:
        return _is_same(value, stored[path])
    # One has a value where the other has members.
    is_reshaped = any(
        path.startswith(f"{other}.") or other.startswith(f"{path}.") for other in stored
    )
    return False if is_reshaped else None


def _is_same(given: object, recorded: object) -> bool:
    """A file or a form spells everything as text, and so is a number stored that is too exact."""
    if isinstance(given, list) and isinstance(recorded, list):
        return len(given) == len(recorded) and all(map(_is_same, given, recorded))
    if isinstance(given, dict) and isinstance(recorded, dict):
        return given.keys() == recorded.keys() and all(
            _is_same(given[n], recorded[n]) for n in given
        )
    one, other = (v if isinstance(v, str) else json.dumps(v) for v in (given, recorded))
    if PLAIN_NUMBER.fullmatch(one) and PLAIN_NUMBER.fullmatch(other):
        return Decimal(one) == Decimal(other)
    return one == other
