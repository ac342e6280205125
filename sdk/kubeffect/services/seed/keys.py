"""Signs that a key in a file is no longer the one that the code builds."""

import re
import unicodedata

from kubeffect.core.effects.key_text import stray
from kubeffect.services.table import looks_rewritten

# A text marker, a formula, a number made a decimal or cut to 15 digits, and text made a date.
_REWRITTEN_KEY = re.compile(
    r"""'.*|=".*"|[0-9]+[.,]00?|[0-9]{1,3}(,[0-9]{3})+|[0-9]{15}00+"""
    r"|[0-9]{1,2}-[A-Z][a-z]{2}(-[0-9]{2})?|[A-Z][a-z]{2}-[0-9]{2}|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2,4}"
)


def damage(key: str) -> str | None:
    """A sentence that says what seems to have happened to it."""
    if what := "a line break" if "\n" in key else stray(key):
        return f"the key holds {what}."
    # A formula may have joined a prefix to a cell that was rewritten.
    if _REWRITTEN_KEY.fullmatch(key) or any(map(looks_rewritten, key.split(":"))):
        return f"the key {key!r:.80} looks as if a spreadsheet has rewritten it."
    if _is_misdecoded(key):
        return f"the key {key!r:.80} looks like UTF-8 that was read as Windows-1252."
    if not unicodedata.is_normalized("NFC", key):
        return f"the key {key!a:.80} is not in Unicode's usual form, NFC, and so is another key."
    return None


def _is_misdecoded(text: str) -> bool:
    """Excel opens UTF-8 as Windows-1252, and saves what it showed."""
    try:
        return text.encode("cp1252").decode() != text
    except UnicodeError:
        return False
