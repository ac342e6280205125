"""The `NotExecuted` that a client raises, and its texts."""

from functools import lru_cache

from kubeffect.client.sends import ClientRefusal
from kubeffect.errors import NotExecuted

NOT_THE_WHOLE_ATTEMPT = (
    "This client did nothing, but it cannot see what else the executor did, so the attempt is a "
    "doubt. If the executor acts through integrated clients alone, pass integrated_only=True."
)


@lru_cache(maxsize=256)
def _refusal(*kinds: type) -> type[ClientRefusal]:
    """Still the client's own kind of error, so that its handlers and retries work as before.

    The class is made at run time, and the error holds a request with credentials. So it reaches
    another process as a plain `NotExecuted`, whether by pickle or by its name.
    """
    members = {
        "__module__": NotExecuted.__module__,
        "__qualname__": NotExecuted.__qualname__,
        "__reduce__": lambda self: (NotExecuted, self.args),
        # An SDK's error would give the provider's words, and this text is stored.
        "__str__": BaseException.__str__,
        "__repr__": BaseException.__repr__,
    }
    return type(f"NotExecuted({kinds[0].__name__})", (ClientRefusal, *kinds), members)


def as_refusal(why: str, *errors: Exception) -> ClientRefusal:
    """It is of each error's class, and has each one's attributes."""
    kinds: list[type] = [type(error) for error in errors]
    try:
        kind = _refusal(*dict.fromkeys(kinds))
        refusal = kind.__new__(kind)
    except TypeError:  # The first has a class that cannot be extended.
        return as_refusal(why, *errors[1:] or [Exception()])
    for error in reversed(errors):
        vars(refusal).update(vars(error))
        if isinstance(error, OSError) and isinstance(refusal, OSError):
            refusal.errno = error.errno
    vars(refusal).pop("permanent", None)  # Only the application may say that.
    BaseException.__init__(refusal, why)
    return refusal


def unsendable(error: Exception) -> str:
    return (
        f"Nothing was sent, because the client refused the request ({type(error).__name__}). "
        "Check its URL, its body and its headers: a token may end in a newline."
    )


def advise(error: Exception) -> None:
    if NOT_THE_WHOLE_ATTEMPT not in getattr(error, "__notes__", ()):
        error.add_note(NOT_THE_WHOLE_ATTEMPT)
