"""Every idempotency key that a record's attempts have used, so that evidence can find its attempt.

Late attempts that fail go unlisted. But a key of ours follows from the number of the first attempt
that had it, and a key that was adopted is listed when it is replaced.
"""

from kubeffect.api.effect import AttemptSpec, Effect
from kubeffect.core.effects.idempotency import KEY_FORMATS, IdempotencyOptions, is_new


def earlier_keys(effect: Effect) -> dict[str, int]:
    """Those other than the latest attempt's, each with an attempt that had it.

    It also holds keys that an attempt could have had and did not, which nobody else can have.
    """
    latest, place = effect.spec.attempt, (effect.metadata.namespace, effect.spec.key)
    adopted = {
        entry.replaced_adopted_key: entry.attempt - 1
        for entry in effect.status.history
        if entry.replaced_adopted_key
    }
    options = [
        *(IdempotencyOptions(format=each) for each in KEY_FORMATS),
        *(IdempotencyOptions(adopted=key) for key in adopted),
    ]
    keys = {each.new(*place, n): n for each in options for n in range(1, latest.number)} | adopted
    keys.pop(latest.idempotency_key, None)
    return keys


def attempt_with(effect: Effect, key: str) -> int | None:
    """The latest attempt, if it has this key, and else an earlier one that had it."""
    latest = effect.spec.attempt
    return latest.number if key == latest.idempotency_key else earlier_keys(effect).get(key)


def adopted_key_to_list(effect: Effect, next_key: str) -> str | None:
    """The latest attempt's key, if the next claim would leave no way to find it."""
    last = effect.spec.attempt
    if next_key == last.idempotency_key:
        return None
    after = last.replace(number=last.number + 1, idempotency_key=next_key)
    if _adopts_ours(effect, after):
        return last.idempotency_key
    if is_new(effect):
        return None
    known = earlier_keys(effect.replace(spec=effect.spec.replace(attempt=after)))
    return None if last.idempotency_key in known else last.idempotency_key


def _adopts_ours(effect: Effect, after: AttemptSpec) -> bool:
    """Whether it is the first to add a suffix to a key of ours, as under `keeps_first`.

    Once that key is listed the later suffixes follow from it, and need no entry of their own.
    """
    place, key = (effect.metadata.namespace, effect.spec.key), effect.spec.attempt.idempotency_key
    return (
        key == IdempotencyOptions().first(*place)
        and after.idempotency_key == IdempotencyOptions(key).new(*place, after.number)
        and all(entry.replaced_adopted_key != key for entry in effect.status.history)
    )
