"""What a Content-Type says, if it says it in one way."""

import re
from dataclasses import dataclass

from python_multipart.multipart import parse_options_header

_MEDIA = re.compile(r"(?:[-\w.+!#$&^*]+(?:/[-\w.+!#$&^*]+)?)?", re.ASCII)
# Java's clients name one of these whatever the text is.
_EXTENDS_ASCII = ("us-ascii", "iso-8859-1", "windows-1252")
_OPTIONS = ("charset", "boundary")


@dataclass(frozen=True)
class ContentType:
    media: str
    charset: str
    boundary: str

    @classmethod
    def parse(cls, header: str) -> "ContentType":
        """Raises `ValueError`. Of two types or two boundaries, servers do not all take the same."""
        found, options = parse_options_header(header)
        media = found.decode("latin-1")
        charset, boundary = (
            options.get(name, b"").decode("latin-1") for name in (b"charset", b"boundary")
        )
        # Some servers search the whole header for an option, even inside another's value.
        mentions = [len(re.findall(rf"(?i){name}[\s*\d]*=", header)) for name in _OPTIONS]
        if not _MEDIA.fullmatch(media) or mentions != [bool(charset), bool(boundary)]:
            raise ValueError("unclear Content-Type")
        return cls(media, charset.lower(), boundary)

    @property
    def is_utf8(self) -> bool:
        return self.charset in ("", "utf-8", "utf8")

    def reads_as_utf8(self, content: bytes) -> bool:
        """Whether it is the same text to a server that heeds the charset and one that does not."""
        return self.is_utf8 or (self.charset in _EXTENDS_ASCII and content.isascii())
