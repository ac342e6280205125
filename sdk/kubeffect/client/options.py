"""The options of a protected call, and their checks."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypedDict

from kubeffect.api.verifier import Strength
from kubeffect.client.hooks import Hook, check_hook, is_async
from kubeffect.client.results import Convert
from kubeffect.core.effects.idempotency import KeyFormat
from kubeffect.errors import InvalidCall

_LONGEST_WINDOW = timedelta(days=365)


class Options(TypedDict, total=False):
    wait: float | timedelta
    """How long to wait for another caller's live attempt, in seconds. Default: not at all."""
    ignore: Collection[str]
    """What is no part of the call's identity: a parameter such as a client, or a path into one,
    such as `event.attempts`."""
    arguments: Mapping[str, Callable[[Any], object]]
    """By parameter, a function from the argument to the data that counts. `self` may have one."""
    encode: Convert
    """From the result to JSON data. Default: by the annotated return type."""
    decode: Convert
    """From that JSON data to the result."""
    reconcile: Hook
    """Asked what the provider holds, when a caller meets a doubt. It must only read."""
    strength: Strength | str
    """How independent that hook's evidence is. Default: `PersistedState`, the weakest."""
    absence_is_final_after: float | timedelta
    """How long after an attempt that hook's "not found" starts to count. Default: never."""
    idempotency_key: str
    """The key that this service already sends to the provider, to be kept in place of ours. It is
    a template if `key` is."""
    idempotency_format: KeyFormat
    """`"uuid"` spells our idempotency keys as version 4 UUIDs. Default: `"hex"`, 32 digits."""
    compensates: str
    """The key of the committed Effect that this call undoes. It is a template if `key` is."""
    integrated_only: bool
    """Your word that the executor acts through integrated clients alone, so that their refusal
    fails the attempt. Default: such a refusal is a doubt."""
    report: Literal["foreground", "background"]
    """`"background"` returns a result before it is recorded. Default: `"foreground"`."""


def require_known(options: Mapping[str, object], kind: type) -> None:
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")


def ignored_paths(options: Options) -> frozenset[str]:
    given = options.get("ignore", ())
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for path in paths:
        if not isinstance(path, str) or "" in path.split("."):
            raise invalid(
                f"ignore= takes names and paths, such as 'event.attempts', and not {path!r:.80}."
            )
    return frozenset(paths)


def argument_functions(options: Options) -> dict[str, Callable[[Any], object]]:
    given = options.get("arguments", {})
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and callable(function) and not is_async(function)
        for name, function in given.items()
    ):
        raise invalid(
            "arguments= maps a parameter's name to a plain function of that argument, as in "
            "arguments={'charge': lambda charge: {'amount': charge.amount}}."
        )
    return dict(given)


def seconds(duration: float | timedelta) -> float:
    number = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(number, bool) or not isinstance(number, int | float) or not number >= 0:
        raise invalid(f"{duration!r:.80} is not a time to wait. Pass seconds, or a timedelta.")
    return number


@dataclass(frozen=True)
class HookOptions:
    hook: Hook
    strength: Strength
    absence_is_final_after: int | None


def hook_options(options: Options) -> HookOptions | None:
    if "reconcile" not in options:
        if stray := options.keys() & {"strength", "absence_is_final_after"}:
            raise invalid(f"{min(stray)}= describes a hook. Pass reconcile= with it.")
        return None
    hook, strength = options["reconcile"], options.get("strength", Strength.PERSISTED_STATE)
    check_hook(hook)
    if strength not in tuple(Strength):
        raise invalid(f"{strength!r:.80} is not a strength. Use one of {', '.join(Strength)}.")
    if (window := options.get("absence_is_final_after")) is None:
        return HookOptions(hook, Strength(strength), None)
    if not 1 <= seconds(window) <= _LONGEST_WINDOW.total_seconds():
        raise invalid("absence_is_final_after= must be from 1 second to 365 days, or left out.")
    return HookOptions(hook, Strength(strength), math.ceil(seconds(window)))


def invalid(message: str) -> InvalidCall:
    return InvalidCall(message, reason="InvalidArgument")
