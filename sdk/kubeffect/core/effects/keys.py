"""Keys, and the names that are derived from them.

All of these are stored formats. docs/reference/protocol.md specifies them, and they never change.
"""

import hashlib
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass

from kubeffect.api.effect import ACTION_PATTERN, MAX_ACTION_LENGTH, MAX_KEY_LENGTH
from kubeffect.core.effects.arguments import Unusable, as_text
from kubeffect.core.effects.secrets import is_secret
from kubeffect.core.effects.stand_ins import is_lazy_text
from kubeffect.errors import InvalidCall

_ACTION = re.compile(ACTION_PATTERN)
_NOT_IN_NAMES = re.compile("[^A-Za-z0-9]+")
_SLUG_LENGTH = 40
_HASH_LENGTH = 20


def check_action(action: str) -> str:
    if (
        not isinstance(action, str)
        or len(action) > MAX_ACTION_LENGTH
        or not _ACTION.fullmatch(action)
    ):
        raise InvalidCall(
            f"{action!r:.200} is not an action. Name it like 'stripe.refund': at most "
            f"{MAX_ACTION_LENGTH} letters, digits and . _ : / - that start with a letter or digit.",
            reason="InvalidAction",
        )
    return action


def effect_name(key: str) -> str:
    if not isinstance(key, str) or not key:
        raise _bad_key("A key must be text, and not empty. Build it from the call's identity.")
    if len(key) > MAX_KEY_LENGTH:
        raise _bad_key(
            f"The key has {len(key):,} characters, and the limit is {MAX_KEY_LENGTH:,}. "
            "Use a shorter identifier, or a hash of this one."
        )
    try:
        suffix = hashlib.sha256(key.encode()).hexdigest()[:_HASH_LENGTH]
    except UnicodeEncodeError:
        raise _bad_key("The key holds a lone surrogate. Decode its source as UTF-8.") from None
    slug = _NOT_IN_NAMES.sub("-", key).lower().lstrip("-")[:_SLUG_LENGTH].rstrip("-")
    return f"{slug or 'effect'}-{suffix}"


def idempotency_key(namespace: str, key: str, counter: int) -> str:
    """`counter` is the number of the first attempt to use it."""
    return hashlib.sha256(f"{namespace}\n{counter}\n{key}".encode()).hexdigest()[:32]


@dataclass(frozen=True)
class _Placeholder:
    path: tuple[str, ...]
    escapes: dict[int, str]
    then: str


class KeyTemplate:
    """Such as `refund:{order.id}`. Different values never fill it to the same key."""

    def __init__(self, template: str) -> None:
        self.text = template
        literals, fields = self._parse()
        self._start = literals[0]
        self._placeholders = []
        for index, field in enumerate(fields):
            then = literals[index + 1]
            reserved = "" if template == f"{{{field}}}" else "%:"
            if index + 1 < len(fields):
                if then[:1] in ("", "%"):
                    raise self._invalid(f"put a separator such as ':' after {{{field}}}")
                reserved += then[0]
            escapes = {ord(c): "".join(f"%{byte:02X}" for byte in c.encode()) for c in reserved}
            self._placeholders.append(_Placeholder(tuple(field.split(".")), escapes, then))

    def _parse(self) -> tuple[list[str], list[str]]:
        try:
            parts = list(string.Formatter().parse(self.text))
        except (TypeError, ValueError):
            raise self._invalid("write it like 'refund:{request_id}'") from None
        literals, fields = [""], []
        for literal, field, spec, conversion in parts:
            literals[-1] += literal
            if field is None:
                continue
            name, *members = field.split(".")
            # A member may be a header, such as X-Request-Id.
            steps = (name, *(member.replace("-", "_") for member in members))
            if spec or conversion or not all(step.isidentifier() for step in steps):
                raise self._invalid("a placeholder is a plain name, like {id} or {order.id}")
            fields.append(field)
            literals.append("")
        return literals, fields

    @property
    def arguments(self) -> set[str]:
        return {placeholder.path[0] for placeholder in self._placeholders}

    @property
    def paths(self) -> list[tuple[str, ...]]:
        return [placeholder.path for placeholder in self._placeholders]

    def fill(self, arguments: Mapping[str, object]) -> str:
        return self._start + "".join(
            self._read(placeholder.path, arguments)[1].translate(placeholder.escapes)
            + placeholder.then
            for placeholder in self._placeholders
        )

    def values(self, arguments: Mapping[str, object]) -> list[object]:
        """What `fill` would spell. Each identifies something exactly."""
        return [self._read(placeholder.path, arguments)[0] for placeholder in self._placeholders]

    def _read(self, path: tuple[str, ...], arguments: Mapping[str, object]) -> tuple[object, str]:
        value: object = arguments
        try:
            for step in path:
                if is_secret(value):
                    break
                value = value[step] if isinstance(value, Mapping) else getattr(value, step)
            if is_lazy_text(value):
                raise Unusable("it is lazy text, which may read otherwise in another language")
            text = "" if value is None else as_text(value)
        except (KeyError, AttributeError):
            problem = "is not among the call's arguments"
        except Unusable as error:
            problem = f"cannot be used: {error}"
        else:
            if text:
                return value, text
            problem = "is None or empty"
        raise self._invalid(
            f"{{{'.'.join(path)}}} {problem}. Pass a str, an int, a Decimal, a UUID or a date"
        )

    def _invalid(self, advice: str) -> InvalidCall:
        return _bad_key(f"The key template {self.text!r:.200} cannot be filled: {advice}.")


def _bad_key(message: str) -> InvalidCall:
    return InvalidCall(message, reason="InvalidKey")
