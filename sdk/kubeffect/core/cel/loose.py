"""CEL's comparisons of text, with letter case, spaces and punctuation ignored."""

import re
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import unquote

from kubeffect.core.cel.values import COMPARISONS

_NOT_LETTER_OR_DIGIT = re.compile(r"[\W_]+")
# What a terminal takes for a colour, as it is or as `repr` and JSON write it.
COLOUR_CODE = re.compile(r"(?:\x1b|\\x1b|\\u001b)\[[0-9;]*[mK]")
# Letters in a pattern that stand for no text, as in `\b`, `\s*` and `(?i)`.
_PATTERN_SYNTAX = re.compile(r"\\[A-Za-z]|\(\?[A-Za-z]+[:)]")


def fold(text: str) -> str:
    """Its letters and digits, in lower case and without accents. `%3A` is punctuation too."""
    if text.isascii() and text.isalnum():
        return text.lower()
    return _NOT_LETTER_OR_DIGIT.sub("", _plain(text))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKD", unquote(COLOUR_CODE.sub("", text))).casefold()


def folded(value: Any) -> Any:
    if isinstance(value, str):
        return fold(value) or value
    if isinstance(value, list):
        return [folded(item) for item in value]
    if isinstance(value, dict):
        return {folded(name): folded(item) for name, item in value.items()}
    return value


def _compare(operator: str, left: object, right: object) -> bool:
    return COMPARISONS[operator](folded(left), folded(right))


def _search(method: Callable[[str, str], Any], text: str, part: str, *_offset: int) -> Any:
    # Punctuation alone would fold to nothing, which is found everywhere.
    return method(fold(text), fold(part)) if fold(part) else method(text, part)


def pattern_letters(pattern: str) -> str:
    return fold(_PATTERN_SYNTAX.sub("", pattern))


def _matches(text: str, pattern: str) -> bool:
    """Asked beside the real one. It takes the pattern for plain text, as one made from a key is."""
    if not (letters := pattern_letters(pattern)):
        return False
    # So that `^INV-7$` does not find INV-70.
    is_word = ("$" in pattern or r"\b" in pattern) and ".*" not in pattern
    spaced = r"[\W_]*".join(letters)
    return bool(re.search(rf"(?<![^\W_]){spaced}(?![^\W_])" if is_word else spaced, _plain(text)))


LOOSE_TESTS: dict[str, Callable[..., bool]] = {
    **{operator: partial(_compare, operator) for operator in ("_==_", "_!=_", "@in")},
    "startsWith": partial(_search, str.startswith),
    "endsWith": partial(_search, str.endswith),
    "contains": partial(_search, str.__contains__),
    "matches": _matches,
}
LOOSE_POSITIONS: dict[str, Callable[..., int]] = {
    "indexOf": partial(_search, str.find),
    "lastIndexOf": partial(_search, str.rfind),
}
