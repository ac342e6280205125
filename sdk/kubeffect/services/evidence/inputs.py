"""Checks pushed evidence as it is given, whether by a program or in a file."""

from collections.abc import Mapping
from enum import Enum
from typing import TypeVar

from kubeffect.api.base import Json
from kubeffect.api.effect import (
    MAX_IDEMPOTENCY_KEY_LENGTH,
    MAX_KEY_LENGTH,
    MAX_RESULT_BYTES,
    MAX_SOURCE_LENGTH,
)
from kubeffect.api.observation import MAX_FINALITY_REF_LENGTH, Observed
from kubeffect.api.verifier import Strength
from kubeffect.core.effects.arguments import Unusable, plain, printable, storable
from kubeffect.core.effects.resolutions import is_storable_json
from kubeffect.core.verification.pushed import Push

_E = TypeVar("_E", bound=Enum)


def push_of(
    *,
    key: object = None,
    idempotency_key: object = None,
    observed: object,
    source: object,
    arguments: object = None,
    result: str | None = None,
    finality_ref: object = None,
    finality_for: object = None,
    strength: object = None,
) -> Push:
    """`result` is JSON text. Raises `ValueError`, whose text quotes no result or argument."""
    if key is None and idempotency_key is None:
        raise ValueError("give a key, an idempotency key, or both.")
    if (named := _reference("source", source, MAX_SOURCE_LENGTH)) is None:
        raise ValueError("source must say where the evidence came from, such as 'stripe-webhook'.")
    if result is not None and not is_storable_json(result):
        raise ValueError(f"result must be JSON of at most {MAX_RESULT_BYTES:,} bytes.")
    return Push(
        key=_key("key", key, MAX_KEY_LENGTH),
        idempotency_key=_key("idempotency_key", idempotency_key, MAX_IDEMPOTENCY_KEY_LENGTH),
        observed=_member("observed", observed, Observed),
        source=named,
        strength=Push.strength if strength is None else _member("strength", strength, Strength),
        arguments=_arguments(arguments),
        result=result,
        finality_ref=_reference("finality_ref", finality_ref, MAX_FINALITY_REF_LENGTH),
        finality_for=_reference("finality_for", finality_for, MAX_FINALITY_REF_LENGTH),
    )


def _key(name: str, value: object, limit: int) -> str | None:
    if value is None or (isinstance(value, str) and value and printable(value, limit) == value):
        return value
    raise ValueError(f"{name} must be text of 1 to {limit:,} characters.")


def _reference(name: str, value: object, limit: int) -> str | None:
    """A blank one refers to nothing."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    return _key(name, value, limit)


def _member(name: str, value: object, kind: type[_E]) -> _E:
    if value not in tuple(kind):
        choices = ", ".join(member.value for member in kind)
        raise ValueError(f"{name} must be one of {choices}, and not {value!r:.80}.")
    return kind(value)


def _arguments(given: object) -> Json:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ValueError("arguments must map names to values, such as {'amount': 4200}.")
    try:
        return storable(plain(dict(given)))
    except Unusable as error:
        raise ValueError(f"the arguments cannot be compared: {error}.") from None
