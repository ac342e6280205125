"""The HTTP status or SMTP code that an error carries. Unlike its text, that holds no secret."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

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
