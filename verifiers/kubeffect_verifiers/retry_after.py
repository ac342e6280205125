"""How long an HTTP reply asks its reader to pause."""

import re
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus

from kubeffect.concurrency import wall_time

_SECONDS = re.compile(r"[0-9]+(\.[0-9]+)?")
# Some APIs, such as GitHub's, answer 403 to a client that is too fast.
_RATE_LIMITED = (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.FORBIDDEN)


def pause_asked_by(status: int, headers: Mapping[str, str]) -> float | None:
    """`None` if it asks for none, and 0 if it does not say for how long."""
    if status not in _RATE_LIMITED and status < HTTPStatus.INTERNAL_SERVER_ERROR:
        return None
    value = headers.get("retry-after", "")
    # A gateway and the server behind it may each send one.
    if seconds := [float(part) for part in value.split(",") if _SECONDS.fullmatch(part.strip())]:
        return max(seconds)
    if (until := _time(value)) is not None:
        # By the server's own clock, which may differ from ours.
        return max(until - (_time(headers.get("date", "")) or wall_time()), 0)
    return 0 if status == HTTPStatus.TOO_MANY_REQUESTS else None


def _time(text: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(text):
            return mktime_tz(parts)
    return None
