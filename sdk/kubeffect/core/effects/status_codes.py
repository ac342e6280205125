"""HTTP statuses and SMTP codes. Unlike an error's text, its code holds no secret."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

MAY_MEAN_REJECTED = (400, 401, 402, 403, 404, 405, 413, 415, 422, 429)
"""A time-out, a conflict, a redirect and a server's error can each follow an act."""

# Where the clients and SDKs in common use keep it.
_PATHS = (
    ("status_code",),
    ("status",),
    ("http_status",),
    ("smtp_code",),
    ("response", "status_code"),
    ("response", "ResponseMetadata", "HTTPStatusCode"),
    ("code",),
)


def causes(error: BaseException) -> Iterator[BaseException]:
    """It, and what it was raised from. Never `__context__`, which a failed fallback has too."""
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        yield cause
        seen.add(id(cause))
        cause = cause.__cause__


def status_of(error: BaseException) -> int | None:
    for cause in causes(error):
        for value in _candidates(cause):
            if isinstance(value, int) and 200 <= value <= 599:
                return int(value)
    return None


def _candidates(error: BaseException) -> Iterator[object]:
    for path in _PATHS:
        value: object = error
        with suppress(Exception):  # It is absent, or a property that fails.
            for name in path:
                value = value[name] if isinstance(value, Mapping) else getattr(value, name)
            yield value
    with suppress(Exception):  # smtplib has a code for each recipient.
        yield next(iter(vars(error)["recipients"].values()))[0]


def with_status(text: str, status: int | None) -> str:
    return text if status is None else f"{text} (status {status})"


def was_rejected(status: int) -> str:
    return f"The provider rejected the request with status {status}."
