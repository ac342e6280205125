"""Why a page cannot be shown, for the person and for whoever they will ask."""

from dataclasses import dataclass

from kubeffect.errors import EffectError, SetupError
from kubeffect.store.errors import StoreError

_TITLES = {
    "Forbidden": (403, "You do not have permission"),
    "Unauthorized": (403, "The cluster no longer accepts your sign-in"),
    "MirrorsOnly": (404, "That cannot be seen from this inbox"),
}


@dataclass(eq=False)
class Problem(Exception):
    status: int
    title: str
    text: str
    command: str | None = None
    """For an engineer."""
    link: tuple[str, str] = ("Go to the queue", "/")


def explain(error: StoreError | EffectError | SetupError, namespace: str | None = None) -> Problem:
    if isinstance(error, EffectError):
        return Problem(409, "That cannot be done", error.args[0], error.command)
    if not isinstance(error, StoreError):
        return Problem(503, "The inbox is not set up for this", str(error))
    found = error.diagnose(namespace, "kubeffect-viewer")
    status, title = _TITLES.get(found.reason, (503, "The records are not available"))
    return Problem(status, title, found.message, found.command)
