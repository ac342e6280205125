"""CSV has no types, and its titles no fixed case. The record says what its arguments mean."""

from dataclasses import replace

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect
from kubeffect.core.verification.arguments import PLAIN_NUMBER, paths_of
from kubeffect.core.verification.pushed import Push
from kubeffect.services.errors import refused
from kubeffect.text import plain_title


def fitted(push: Push, effect: Effect) -> Push:
    """With the recorded spelling of each path. Raises `ChangeRefused` for a number that is none."""
    recorded = effect.spec.attempt.arguments or {}
    paths = paths_of(recorded)
    arguments: Json = {}
    for given, value in push.arguments.items():
        alike = [path for path in paths if plain_title(path) == plain_title(given)]
        is_clear = len(alike) == 1 and alike[0] not in {*push.arguments, *arguments}
        path = alike[0] if is_clear else given
        if (
            isinstance(value, str)
            and _is_number(recorded, path)
            and not PLAIN_NUMBER.fullmatch(value)
        ):
            message = f"arguments.{given:.80} must be a number, like 4200 or 4200.75."
            raise refused(effect, "NotANumber", message)
        arguments[path] = value
    return replace(push, arguments=arguments)


def _is_number(value: object, path: str) -> bool:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return type(value) in (int, float)
