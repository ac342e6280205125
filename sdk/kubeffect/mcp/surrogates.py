"""Half a character, as JavaScript leaves when it cuts text within an emoji.

JSON allows its escape, and the SDK's parser does not. The message would be lost, and a call that
succeeded would be a doubt. So it becomes U+FFFD before the SDK reads it.
"""

import codecs
import re
from encodings import utf_8
from typing import Any

REPLACEMENT = "\ufffd"
ENCODING = "kubeffect_json"
"""UTF-8 with that repair. A codec is the SDK's only way in between a child's output and itself."""

_HIGH, _LOW = r"\\u[dD][89abAB][0-9a-fA-F]{2}", r"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_BEGUN = r"\\(?:u[0-9a-fA-F]{0,3})?"
_CUT = rf"(?:{_HIGH}(?:{_BEGUN})?|{_BEGUN})\Z"
_ESCAPES = re.compile(rf"\\\\|{_HIGH}{_LOW}|(?P<cut>{_CUT})|(?P<half>{_HIGH}|{_LOW})".encode())


class Repairer:
    """For JSON that arrives in chunks. Its length stays the same."""

    _held = b""

    def feed(self, chunk: bytes, *, final: bool) -> bytes:
        def replacement(escape: re.Match[bytes]) -> bytes:
            if escape["cut"] and not final:
                self._held = escape["cut"]  # The next chunk may complete it.
                return b""
            return rb"\ufffd" if escape["half"] else escape[0]

        data, self._held = self._held + chunk, b""
        return _ESCAPES.sub(replacement, data)


def repaired(data: bytes) -> bytes:
    return Repairer().feed(data, final=True)


class Decoder(utf_8.IncrementalDecoder):
    def __init__(self, errors: str = "strict") -> None:
        super().__init__(errors)
        self._repairer = Repairer()

    def decode(self, data: Any, final: bool = False) -> str:
        return super().decode(self._repairer.feed(data, final=final), final)


_CODEC = codecs.CodecInfo(utf_8.encode, utf_8.decode, incrementaldecoder=Decoder, name=ENCODING)
codecs.register(lambda name: _CODEC if name == ENCODING else None)
