"""Keeps a Job's checks, all together, within its pod's memory.

Parsed JSON takes up to 40 times its text, and CEL copies what it is given several times over. So
data is weighed before either sees it, and only one check at a time may hold a heavy page.
"""

import ctypes
import re
import string
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack

from pydantic import JsonValue

from kubeffect.core.verification.judge import ReadError
from kubeffect_verifiers.documents import bounded, parse_json, read_text

MAX_PAGE_WEIGHT = 3_000_000
# In one string. To compare it with spelling ignored takes up to 500 bytes for each.
MAX_MARKS = 500_000
# Any number of checks may hold this much.
LIGHT = 5_000

_CONTAINER_WEIGHT = 4
_CHARACTERS_PER_UNIT = 64
_SMALL_REPLY_BYTES = 256 << 10
_LARGE_REPLIES = 4
_PLAIN = (string.ascii_letters + string.digits).encode()
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8
# With an optional end, so that a string which never ends is scanned only once.
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def give_back_freed_memory() -> None:
    """Otherwise glibc keeps, for each thread, about the most that the thread ever used."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MMAP_THRESHOLD, _SMALL_REPLY_BYTES)


def weight(value: JsonValue) -> int:
    """A unit takes about 50 bytes in Python, and 300 on its way through CEL."""
    if isinstance(value, dict):
        names = sum(map(len, value)) // _CHARACTERS_PER_UNIT
        return _CONTAINER_WEIGHT + names + sum(map(weight, value.values()))
    if isinstance(value, list):
        return _CONTAINER_WEIGHT + sum(map(weight, value))
    return 1 + len(value) // _CHARACTERS_PER_UNIT if isinstance(value, str) else 1


def require_within(limit: int, units: int, what: str) -> None:
    if units > limit:
        raise ReadError(
            f"{what} more than {limit:,} values, where an object or a list counts as "
            f"{_CONTAINER_WEIGHT}. Ask for fewer records, or for smaller pages"
        )


def _values_in(text: str) -> int:
    return text.count(",") + _CONTAINER_WEIGHT * (text.count("[") + text.count("{"))


def _refuse_costly_strings(text: str) -> None:
    for found in _STRING.finditer(text):
        is_long = found.end() - found.start() > MAX_MARKS
        if is_long and len(found[0].encode("ascii", "replace").translate(None, _PLAIN)) > MAX_MARKS:
            raise ReadError(
                f"a string has more than {MAX_MARKS:,} characters other than ASCII letters and "
                "digits. Ask for records without it"
            )


class Memory:
    def __init__(self) -> None:
        self.large_replies = threading.Semaphore(_LARGE_REPLIES)
        self.heavy_page = threading.Semaphore()


class Share:
    """What one check holds of the Job's memory."""

    def __init__(self, memory: Memory, waiting: Callable[[], AbstractContextManager[None]]) -> None:
        self._memory = memory
        self._waiting = waiting
        self._held = ExitStack()
        self.is_heavy = False

    def gather(self, chunks: Iterable[bytes]) -> bytes:
        # Those who hold the large replies may be waiting for the holder of the heavy page.
        data, has_room = bytearray(), self.is_heavy
        for chunk in bounded(chunks):
            if not has_room and len(data) + len(chunk) > _SMALL_REPLY_BYTES:
                self._take(self._memory.large_replies)
                has_room = True
            data += chunk
        return bytes(data)

    def parse(self, data: bytes) -> JsonValue:
        # Too much, if strings hold commas or brackets.
        at_most = _values_in(data.decode("latin-1"))
        is_large = len(data) > _SMALL_REPLY_BYTES
        self.hold(LIGHT + 1 if is_large else at_most + len(data) // _CHARACTERS_PER_UNIT)
        text = read_text(data)
        if at_most > MAX_PAGE_WEIGHT:
            require_within(MAX_PAGE_WEIGHT, _values_in(_STRING.sub("", text)), "a page has")
        if len(text) > MAX_MARKS:
            _refuse_costly_strings(text)
        return parse_json(text)

    def hold(self, units: int) -> None:
        if units > LIGHT and not self.is_heavy:
            self._take(self._memory.heavy_page)
            self.is_heavy = True

    def release(self) -> None:
        self.is_heavy = False
        self._held.close()

    def _take(self, room: threading.Semaphore) -> None:
        with self._waiting():
            self._held.enter_context(room)
