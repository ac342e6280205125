"""A secret stays one when a function in `arguments=` takes it out of its wrapper.

It is known again by its spelling, so this does not catch one that the function has encoded.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from types import MappingProxyType
from typing import Any
from urllib.parse import unquote

from kubeffect.core.effects.arguments import SCALARS, SEQUENCES, SETS
from kubeffect.core.effects.declarations import fields_of
from kubeffect.core.effects.members import attributes_of
from kubeffect.core.effects.secrets import Secret, is_secret_class, passwords_in, passwords_of_url

# The argument may be a service, which leads to all of the program's memory.
_MAX_OBJECTS = 1000
_MAX_UNDECLARED_DEPTH = 2
# A shorter secret may be part of another word by chance.
_MIN_LENGTH_IN_A_WORD = 8


def conceal(data: Any, argument: object) -> Any:
    """`data`, with each part wrapped that gives away a secret of `argument`."""
    return _conceal(data, set(_secrets_in(argument)) - {""})


def _secrets_in(argument: object) -> Iterator[str]:
    waiting: deque[tuple[Any, int, bool]] = deque([(argument, 0, False)])
    room = _MAX_OBJECTS
    seen: dict[tuple[int, bool], object] = {}
    while waiting:
        value, depth, is_wrapped = waiting.popleft()
        if (id(value), is_wrapped) in seen:
            continue
        seen[id(value), is_wrapped] = value
        kind: Any = type(value)  # Not `isinstance`, which would load a lazy object.
        if is_wrapped:
            yield from _spellings(value)
        for password in passwords_of_url(value):
            yield from (password, unquote(password))
        parts: Iterable[object]
        if is_secret_class(kind):
            parts, is_wrapped = [value.get_secret_value()], True
        elif issubclass(kind, dict | MappingProxyType):
            parts = value.values()
        elif issubclass(kind, (deque, *SEQUENCES, *SETS)):
            parts = value
        else:
            depth += not fields_of(kind)
            parts = attributes_of(value).values() if depth <= _MAX_UNDECLARED_DEPTH else ()
        objects = (part for part in parts if is_wrapped or type(part) not in SCALARS)
        waiting += (more := [(part, depth, is_wrapped) for part in islice(objects, room)])
        room -= len(more)


def _spellings(secret: object) -> tuple[str, ...]:
    """Plain data holds bytes as hex."""
    if isinstance(secret, str):
        return secret, secret.encode(errors="surrogatepass").hex()
    if isinstance(secret, bytes):
        return secret.decode(errors="replace"), secret.hex()
    return (str(secret),) if type(secret) is int else ()


def _conceal(data: Any, secrets: set[str]) -> Any:
    if isinstance(data, dict):
        if any(_gives_away(name, secrets) for name in data):
            return Secret(data)
        return {name: _conceal(member, secrets) for name, member in data.items()}
    if isinstance(data, list):
        return [_conceal(item, secrets) for item in data]
    can_be_one = isinstance(data, str) or (type(data) is int and data.bit_length() <= 128)
    return Secret(data) if can_be_one and _gives_away(str(data), secrets) else data


def _gives_away(text: str, secrets: set[str]) -> bool:
    return bool(passwords_in(text)) or any(
        len(secret) >= _MIN_LENGTH_IN_A_WORD or _is_word_of(text, secret)
        for secret in secrets
        if secret in text
    )


def _is_word_of(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))
