"""A secret stays one when a function in `arguments=` takes it out of its wrapper."""

from collections import deque
from itertools import islice
from typing import Any

from kubeffect.core.effects.arguments import SCALARS, SEQUENCES, SETS, members_of
from kubeffect.core.effects.secrets import Secret, is_secret

_MAX_SEARCHED = 1000
# A shorter secret may be part of other text by chance.
_MIN_LENGTH_AS_A_PART = 8


def conceal(data: Any, argument: object) -> Any:
    """`data`, with each text wrapped that gives away a secret of `argument`."""
    secrets = _secrets_in(argument)
    return _conceal(data, secrets) if secrets else data


def _secrets_in(argument: object) -> set[str]:
    found: set[str] = set()
    waiting: deque[Any] = deque([argument])
    room = _MAX_SEARCHED
    while waiting:
        if type(value := waiting.popleft()) in SCALARS:
            continue
        if is_secret(value):
            inner = value.get_secret_value()
            if isinstance(inner, bytes):
                found |= {inner.hex(), inner.decode(errors="replace")}
            elif isinstance(inner, str):
                found.add(inner)
            continue
        if not isinstance(value, SEQUENCES + SETS):
            own = getattr(value, "__dict__", {}) if value is argument else {}
            value = (members_of(value) or own).values()
        waiting += (more := list(islice(value, room)))
        room -= len(more)
    return found - {""}


def _conceal(data: Any, secrets: set[str]) -> Any:
    if isinstance(data, dict):
        if any(_gives_away(name, secrets) for name in data):
            return Secret(data)
        return {name: _conceal(member, secrets) for name, member in data.items()}
    if isinstance(data, list):
        return [_conceal(item, secrets) for item in data]
    return Secret(data) if isinstance(data, str) and _gives_away(data, secrets) else data


def _gives_away(text: str, secrets: set[str]) -> bool:
    return text in secrets or any(
        secret in text for secret in secrets if len(secret) >= _MIN_LENGTH_AS_A_PART
    )
