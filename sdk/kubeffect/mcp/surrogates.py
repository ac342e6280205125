"""Half a character in a server's reply, as JavaScript leaves when it cuts text within an emoji.

JSON allows its escape, and the SDK's parser does not. The reply would be lost, and a call that
succeeded would be a doubt. So it becomes U+FFFD before the SDK reads it.
"""

import codecs
import re
from encodings import utf_8
from typing import Any

ENCODING = "kubeffect_json"
"""UTF-8 with that repair. A codec is the SDK's only way in between a child's output and itself."""

_HIGH, _LOW = r"\\u[dD][89abAB][0-9a-fA-F]{2}", r"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_BEGUN = r"\\(?:u[0-9a-fA-F]{0,3})?"
_ESCAPES = re.compile(
    rf"\\\\|{_HIGH}{_LOW}|(?P<cut>(?:{_HIGH}(?:{_BEGUN})?|{_BEGUN})\Z)|(?P<half>{_HIGH}|{_LOW})"
)


class Decoder(utf_8.IncrementalDecoder):
    _held = ""

    def decode(self, data: Any, final: bool = False) -> str:
        def repaired(escape: re.Match[str]) -> str:
            if escape["cut"] and not final:
                self._held = escape["cut"]  # The next chunk may complete it.
                return ""
            return r"\ufffd" if escape["half"] else escape[0]

        text, self._held = self._held + super().decode(data, final), ""
        return _ESCAPES.sub(repaired, text)


_CODEC = codecs.CodecInfo(utf_8.encode, utf_8.decode, incrementaldecoder=Decoder, name=ENCODING)
codecs.register(lambda name: _CODEC if name == ENCODING else None)
