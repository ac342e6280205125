"""Which route a request takes.

An upstream may read a path more loosely than we do. So a request is refused unless it is either
exactly a protected route, or unlike every one of them.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")

_SEGMENT = re.compile(r"([^{}*]*)(?:\{([A-Za-z_][A-Za-z0-9_]*)\}([^{}*]*))?")
_BAD_ESCAPE = re.compile("%(?![0-9A-Fa-f]{2})")
# What some server takes for a separator, the path's end or a second escape, or trims away.
_UNCLEAR = re.compile(r"[/\\;?#\x00-\x1f\x7f]|%[0-9A-Fa-f]{2}|%[uU]|^\s|\s$|^\.+$")
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\s*\.\.?\s*(?:$|[/\\;?#\x00])")
_FORMAT = re.compile(r"\.(?:json|xml|html)$")
# But for the colon, or `{name}:undelete` would resemble `{name}:delete`.
_PUNCTUATION = re.compile(r"[^\w:]|_")
_MAX_SUFFIXES = 32


class Unroutable(ValueError):
    """The text says why, and quotes nothing of the request."""


class UnclearPath(Unroutable):
    pass


@dataclass(frozen=True)
class _Segment:
    """Text, or a placeholder with text around it."""

    before: str
    name: str | None = None
    after: str = ""

    def value_in(self, text: str) -> str | None:
        """`None` if it does not match."""
        if self.name is None:
            return "" if text == self.before else None
        rest = text[len(self.before) :]
        if text.startswith(self.before) and rest.endswith(self.after):
            return rest.removesuffix(self.after)
        return None


class Pattern:
    """Such as `POST /v1/charges/{id}/capture`. Raises `ValueError`, with advice."""

    def __init__(self, text: str) -> None:
        self.method, path = _method_and_path(text)
        parts = path.split("/")[1:]
        self.has_wildcard = parts[-1] == "*"
        self._segments = [_segment(part) for part in (parts[:-1] if self.has_wildcard else parts)]
        self.names = [each.name for each in self._segments if each.name]
        if len(set(self.names)) < len(self.names):
            raise ValueError("two placeholders have one name. Rename one.")
        if not _is_plain([re.sub("[{}]", "", unquote(part)) for part in parts]):
            raise ValueError("give a plain path, with no query, `;`, `//` or `..` in it.")
        self._loose = [
            _Segment(_folded(each.before), each.name and "*", _folded(each.after))
            for each in self._segments
            if each.before or each.name
        ]

    def values(self, segments: Sequence[str]) -> dict[str, str] | None:
        """Those of its placeholders, if the path is exactly this one."""
        found = self._match(self._segments, segments)
        return found if found is not None and all(found.values()) else None

    def resembles(self, readings: list[list[str]]) -> bool:
        return any(self._match(self._loose, reading) is not None for reading in readings)

    def _match(self, ours: list[_Segment], theirs: Sequence[str]) -> dict[str, str] | None:
        if len(theirs) < len(ours) or (len(theirs) > len(ours) and not self.has_wildcard):
            return None
        found = {}
        for segment, text in zip(ours, theirs, strict=False):
            if (value := segment.value_in(text)) is None:
                return None
            if segment.name:
                found[segment.name] = value
        return found


@dataclass(frozen=True)
class Match:
    index: int
    """Of the route."""
    segments: list[str]
    values: dict[str, str]
    other_methods: set[str]
    """Those under which this path would be a protected route's, or like one."""


class Router:
    def __init__(self, protected: dict[int, Pattern], passed: dict[int, Pattern]) -> None:
        self._protected = protected
        # A protected route wins, wherever it stands in the file.
        self._patterns = protected | passed

    def find(self, method: str, path: str) -> Match:
        segments = _segments(path)
        is_plain = _is_plain(segments)
        near = list(self._protected.values())
        if is_plain:
            readings = _loose_readings(segments)
            near = [pattern for pattern in near if pattern.resembles(readings)]
        for pattern in near:
            is_exact = (
                is_plain and pattern.method == method and pattern.values(segments) is not None
            )
            if served_as(pattern.method) == served_as(method) and not is_exact:
                raise UnclearPath(
                    "The upstream could take this for a protected route. Spell its method and "
                    "path as the proxy's file does, with no `;`, `//` or escaped separator."
                )
        for index, pattern in self._patterns.items():
            if pattern.method == method and (values := pattern.values(segments)) is not None:
                others = {served_as(each.method) for each in near} - {served_as(method)}
                return Match(index, segments, values, others)
        raise Unroutable(
            "No route has this method and path. Add one to the proxy's file, with "
            "`passThrough: true` if it only reads."
        )


def served_as(method: str) -> str:
    """Servers answer a HEAD by running the GET."""
    return "GET" if method == "HEAD" else method


def _segments(path: str) -> list[str]:
    try:
        segments = [unquote(part, errors="strict") for part in path.split("/")[1:]]
    except UnicodeError:
        segments = []
    decoded = unicodedata.normalize("NFKC", unquote(unquote(unquote(path))))
    is_path = segments and path.startswith("/") and "#" not in path
    if not is_path or _BAD_ESCAPE.search(path) or _DOT_SEGMENT.search(decoded):
        raise UnclearPath(
            "Send a path that begins with `/`, has no `.` or `..` segment, and is escaped as "
            "UTF-8. Give the proxy's address as the base URL, and not as HTTP_PROXY."
        )
    return segments


def _is_plain(segments: Sequence[str]) -> bool:
    """Whether every server would split it in the same way."""
    spellings = (unicodedata.normalize("NFKC", segment) for segment in segments)
    return all(segments[:-1]) and not any(map(_UNCLEAR.search, spellings))


def _loose_readings(segments: Sequence[str]) -> list[list[str]]:
    """Without letter case, punctuation, a slash at the end or a suffix such as `.json`."""
    *start, last = [segment for segment in segments if segment] or [""]
    start = [_folded(segment) for segment in start]
    parts = unicodedata.normalize("NFKD", last).split(".", _MAX_SUFFIXES)
    endings = {".".join(parts[: count + 1]) for count in range(len(parts))}
    return [[*start, _folded(ending)] if ending else start for ending in endings]


def _folded(text: str) -> str:
    # Apart from their letters, accents count as punctuation.
    letters = unicodedata.normalize("NFKD", text).upper().casefold()
    return _PUNCTUATION.sub("", _FORMAT.sub("", letters))


def _method_and_path(text: str) -> tuple[str, str]:
    parts = text.split()
    if len(parts) != 2 or not parts[1].startswith("/"):
        raise ValueError("write a method and a path, like 'POST /v1/refunds'.")
    if parts[0].upper() not in METHODS:
        raise ValueError(f"its method must be one of {', '.join(METHODS)}.")
    return parts[0].upper(), parts[1]


def _segment(text: str) -> _Segment:
    if text.startswith(":") or re.fullmatch("<.*>", text):
        raise ValueError("write a placeholder in braces, like /charges/{id}.")
    if (match := _SEGMENT.fullmatch(text)) is None:
        raise ValueError("a segment holds at most one {name}, and only the last may be `*`.")
    return _Segment(unquote(match[1]), match[2], unquote(match[3] or ""))
