"""What a Content-Type says, if it says it in one way."""

import re
from dataclasses import dataclass

from python_multipart.multipart import parse_options_header

_MEDIA = re.compile(r"(?:[-\w.+!#$&^*]+(?:/[-\w.+!#$&^*]+)?)?", re.ASCII)
_UTF8 = ("", "utf-8", "utf8")
# Java's clients default to one of these.
_ONE_BYTE = ("us-ascii", "iso-8859-1", "windows-1252")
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
    def extends_ascii(self) -> bool:
        return self.charset in _UTF8 + _ONE_BYTE

    def codec(self, content: bytes) -> str | None:
        """`None` if a server that heeds the charset and one that does not would find two texts."""
        if self.charset in _UTF8:
            return "utf-8"
        holds_utf8 = not content.decode(errors="ignore").isascii()
        return self.charset if self.charset in _ONE_BYTE and not holds_utf8 else None
