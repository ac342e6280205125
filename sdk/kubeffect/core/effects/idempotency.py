"""Which idempotency key an attempt sends to the provider.

A key is the provider's own guard. So the same arguments keep theirs for as long as anyone may have
sent it, and other arguments get another, since a provider refuses a key that it knows for others.
"""

import string
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args
from uuid import UUID

from kubeffect.api.effect import MAX_IDEMPOTENCY_KEY_LENGTH, Digests, Effect
from kubeffect.core.effects import history
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import ANY_ARGUMENTS, Identity, is_same_call
from kubeffect.core.effects.keys import KeyTemplate, idempotency_key
from kubeffect.core.effects.transitions import WITNESSES
from kubeffect.errors import InvalidCall

KeyFormat = Literal["hex", "uuid"]
KEY_FORMATS: tuple[KeyFormat, ...] = get_args(KeyFormat)
_SUFFIX_LENGTH = 12


@dataclass(frozen=True)
class IdempotencyOptions:
    adopted: str | None = None
    """The key that unprotected code sends for this call."""
    format: KeyFormat = "hex"
    keeps_first: bool = False
    """For callers that invent a key at each try: the first attempt's is the adopted one."""

    def __post_init__(self) -> None:
        key = self.adopted
        if key is not None and not _is_sendable(key):
            raise InvalidCall(
                f"An idempotency key is 1 to {MAX_IDEMPOTENCY_KEY_LENGTH} printable characters, "
                "with no space at either end. Give the one that the service sends today.",
                reason="InvalidKey",
            )

    def after(self, effect: Effect) -> "IdempotencyOptions":
        """For the next attempt on that record."""
        if not (self.keeps_first and _has_started(effect)):
            return self
        kept = (each.idempotency_key for each in reversed(_replaced_before(effect)))
        return replace(self, adopted=next(filter(None, kept), effect.spec.attempt.idempotency_key))

    def first(self, namespace: str, key: str) -> str:
        return self.adopted or self.new(namespace, key, 1)

    def new(self, namespace: str, key: str, number: int) -> str:
        """One that only the attempt of this number can be the first to send."""
        ours = idempotency_key(namespace, key, number)
        if self.format == "uuid":
            return str(UUID(ours, version=4))
        # Not the number itself: `charge-1` and `-2` could make another order's key.
        return with_suffix(self.adopted, ours) if self.adopted else ours


def with_suffix(key: str, digest: str) -> str:
    return f"{key[: MAX_IDEMPOTENCY_KEY_LENGTH - _SUFFIX_LENGTH - 1]}-{digest[:_SUFFIX_LENGTH]}"


def _is_sendable(key: object) -> bool:
    return (
        isinstance(key, str)
        and 0 < len(key) <= MAX_IDEMPOTENCY_KEY_LENGTH
        and key.isprintable()
        and key == key.strip()
    )


class AdoptedKeyTemplate:
    """Such as `charge-{order.id}`. It spells each value as an f-string does, with no escapes."""

    def __init__(self, template: str) -> None:
        self.text = template
        try:
            parts = list(string.Formatter().parse(template))
            self._parts = [
                (literal, None if field is None else KeyTemplate(f"{{{field}}}"), spec or "")
                for literal, field, spec, _ in parts
            ]
        except (TypeError, ValueError):
            raise self._invalid() from None
        if not self.arguments or any(conversion for *_, conversion in parts):
            raise self._invalid()

    @property
    def arguments(self) -> set[str]:
        return {name for _, field, _ in self._parts if field for name in field.arguments}

    def fill(self, arguments: Mapping[str, object]) -> str:
        filled = ""
        for literal, field, spec in self._parts:
            values = field.values(arguments) if field else ()
            try:
                filled += literal + "".join(format(value, spec) for value in values)
            except (TypeError, ValueError):
                raise self._invalid() from None
        return filled

    def _invalid(self) -> InvalidCall:
        return InvalidCall(
            f"idempotency_key={self.text!r:.200} cannot be filled. Name at least one argument, "
            "as in 'charge-{order}' or 'charge-{order.id:08d}'.",
            reason="InvalidKey",
        )


def is_new(effect: Effect) -> bool:
    """Whether the latest attempt's key is one of ours that no other attempt can have sent."""
    attempt, place = effect.spec.attempt, (effect.metadata.namespace, effect.spec.key)
    ours = (IdempotencyOptions(format=each).new(*place, attempt.number) for each in KEY_FORMATS)
    return attempt.idempotency_key in ours


def for_next_attempt(effect: Effect, call: Identity, options: IdempotencyOptions) -> str:
    place = effect.metadata.namespace, effect.spec.key
    if not _has_started(effect):
        return options.first(*place)
    if kept := _key_of(call, (last_call(effect, options), *_replaced_before(effect))):
        return kept
    if options.adopted and not _was_used(effect, options.adopted):
        return options.adopted  # The release that adopts it came after the first attempt.
    return options.new(*place, effect.spec.attempt.number + 1)


def for_observed_attempt(effect: Effect, options: IdempotencyOptions) -> str | None:
    """Under `mode: Observe`, a key that the caller has invented anew is sent as it is.

    The caller's own retry runs with no claim, and has that key. The provider must know it for one.
    """
    key = options.adopted
    return key if options.keeps_first and key and not _was_used(effect, key) else None


def for_unclaimed_call(
    effect: Effect, action: str, call: Identity, options: IdempotencyOptions
) -> str:
    """Under `mode: Observe`, the provider must know a repeat, and take nothing else for one."""
    last, adopted = effect.spec.attempt, options.adopted
    namespace, key = effect.metadata.namespace, effect.spec.key
    if action != effect.spec.action or not is_same_call(call, last):
        return options.first(namespace, f"{action}\n{key}\n{call.digest}")
    if last.arguments_digest == ANY_ARGUMENTS or (adopted and not _was_used(effect, adopted)):
        return options.first(namespace, key)  # The provider may never have seen the record's.
    return last.idempotency_key


def last_call(effect: Effect, options: IdempotencyOptions) -> Digests:
    """The latest attempt's arguments, with its key if they must get that again."""
    last = effect.spec.attempt
    is_in_use = (
        not is_new(effect)
        or history.awaits_retry(effect)
        or (options.adopted is not None and _was_used(effect, options.adopted))
    )
    is_kept = is_in_use and _has_started(effect) and not _was_given_up(effect, last.number)
    return Digests(
        arguments_digest=last.arguments_digest,
        full_arguments=last.full_arguments,
        idempotency_key=last.idempotency_key if is_kept else None,
    )


def must_be_listed(effect: Effect, last: Digests, options: IdempotencyOptions) -> bool:
    """Whether the history would lose a key that `last` needs again, were the next claim unlisted.

    A key of ours that only ever met `NotExecuted` is not worth an entry.
    """
    if last.idempotency_key == _key_of(Identity.of(last), _replaced_before(effect)):
        return False
    had_a_doubt = any(entry.source in WITNESSES for entry in effect.status.history)
    return had_a_doubt or last.idempotency_key == options.adopted


def _key_of(call: Identity, earlier: Iterable[Digests]) -> str | None:
    return next((each.idempotency_key for each in earlier if is_same_call(call, each)), None)


def _replaced_before(effect: Effect) -> list[Digests]:
    """The latest first."""
    return [entry.replaced for entry in reversed(effect.status.history) if entry.replaced]


def _has_started(effect: Effect) -> bool:
    """Whether there is more to the record than requests. With no history, nobody can tell."""
    reasons = {entry.reason for entry in effect.status.history}
    return not reasons or not reasons <= {Reason.REQUESTED, Reason.DENIED}


def _was_given_up(effect: Effect, attempt: int) -> bool:
    entries = history.entries_of(effect, attempt)
    return any(entry.reason == Reason.RESOLVED_WITH_NEW_KEY for entry in entries)


def _was_used(effect: Effect, adopted: str) -> bool:
    """Whether an attempt has had the adopted key, or a person has asked for another."""
    used = [each.idempotency_key for each in _replaced_before(effect)]
    used.append(effect.spec.attempt.idempotency_key)
    reasons = (entry.reason for entry in effect.status.history)
    return adopted in used or Reason.RESOLVED_WITH_NEW_KEY in reasons
