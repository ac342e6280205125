"""Times and durations. One that was read is written back exactly as it was spelled.

Another client may write `.123Z` or `90s`, and the rules refuse a write that seems to change them.
"""

import re
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Annotated

from pydantic import (
    BeforeValidator,
    GetPydanticSchema,
    PlainSerializer,
    WithJsonSchema,
)
from pydantic_core import SchemaValidator, core_schema

DURATION_PATTERN = r"^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$"


class _SpelledDuration(timedelta):
    text: str


class _SpelledTime(datetime):
    text: str


def parse_duration(text: object) -> timedelta:
    if isinstance(text, timedelta):
        return text
    match = re.fullmatch(DURATION_PATTERN, text) if isinstance(text, str) and text else None
    if match is None:
        raise ValueError(f"{text!r} is not a duration: write it like 90s, 15m or 1h30m")
    hours, minutes, seconds = (int(part[:-1]) if part else 0 for part in match.groups())
    duration = _SpelledDuration(hours=hours, minutes=minutes, seconds=seconds)
    duration.text = match[0]
    return duration


def format_duration(duration: timedelta) -> str:
    minutes, seconds = divmod(int(duration.total_seconds()), 60)
    hours, minutes = divmod(minutes, 60)
    parts = zip((hours, minutes, seconds), "hms", strict=True)
    return "".join(f"{count}{unit}" for count, unit in parts if count) or "0s"


def format_time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _parse_time(text: str) -> datetime:
    parsed = _TIME.validate_python(text)
    moment = _SpelledTime.combine(parsed, parsed.timetz())
    moment.text = text
    return moment


_AWARE = core_schema.datetime_schema(tz_constraint="aware")
_TIME = SchemaValidator(_AWARE)
# pydantic's own spelling needs no Python, in which it would lose a signal handler's exception.
_OUR_SPELLING = core_schema.chain_schema(
    [
        core_schema.str_schema(pattern=r"^[-\d]+T[:\d]+(\.\d{6})?Z$"),
        core_schema.str_schema(pattern=r"(:\d\d|\.0*[1-9]\d*)Z$"),
        _AWARE,
    ]
)
_ANY_SPELLING = core_schema.no_info_after_validator_function(_parse_time, core_schema.str_schema())
_AS_SPELLED = core_schema.any_schema(
    serialization=core_schema.plain_serializer_function_ser_schema(attrgetter("text"))
)
_MOMENT = core_schema.union_schema(
    [_OUR_SPELLING, _ANY_SPELLING, _AWARE],
    mode="left_to_right",
    custom_error_type="datetime_type",
    serialization=core_schema.union_schema([_AS_SPELLED, _AWARE]),
)

Moment = Annotated[datetime, GetPydanticSchema(lambda source, handler: _MOMENT.copy())]

# Older libraries would drop what is finer than microseconds, and history may not be rewritten.
Timestamp = Annotated[
    Moment,
    WithJsonSchema({"type": "string", "format": "date-time", "pattern": r"^[^.]*(\.\d{1,6})?Z$"}),
]

Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    PlainSerializer(lambda duration: getattr(duration, "text", None) or format_duration(duration)),
    WithJsonSchema(
        {"type": "string", "pattern": DURATION_PATTERN, "minLength": 2, "maxLength": 21}
    ),
]


def moment(at: datetime) -> str:
    """In UTC, for a person."""
    return at.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S")
