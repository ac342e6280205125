"""Whether a key stands in a value as a whole word, and which of many keys may."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from urllib.parse import unquote

from pydantic import JsonValue

from kubeffect.core.cel.loose import COLOUR_CODE
from kubeffect.core.cel.masks import Mask, Parts, looked_up

# So many letters and digits are no coincidence, whatever stands between them: a UUID has 32.
_DISTINCTIVE_LENGTH = 24
_LETTER_OR_DIGIT = r"[^\W_]"
# Two characters, so that no word is found across them.
_BETWEEN_TEXTS = "\0\0"
# A colour, or a tab or a no-break space as `repr` writes it. Its last letter would join a word.
ESCAPE = re.compile(rf"{COLOUR_CODE.pattern}|\\(?:[tnr]|x\w{{2}}|u\w{{4}})")
# The four other letters that `re.IGNORECASE` takes for ASCII ones.
_AS_ASCII = {"\u0130": "i", "\u0131": "i", "\u017f": "s", "\u212a": "k"}
_RUNS_APART = bytes(c if chr(c).isalnum() and c < 128 else 32 for c in range(256)).lower()


class Word:
    def __init__(self, text: str) -> None:
        self.text = text
        self._characters = re.findall(_LETTER_OR_DIGIT, text)
        self.is_distinctive = len(self._characters) >= _DISTINCTIVE_LENGTH

    def stands_in(self, text: str) -> bool:
        return self._pattern.search(text) is not None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        pattern = re.escape(self.text)
        if self.is_distinctive:
            pattern += "|" + r"[\W_]?".join(self._characters)
        before = f"(?<!{_LETTER_OR_DIGIT})" if self.text[0].isalnum() else ""
        after = f"(?!{_LETTER_OR_DIGIT})" if self.text[-1].isalnum() else ""
        return re.compile(f"{before}(?:{pattern}){after}", re.IGNORECASE)


class WordIndex:
    """Like `cel.index`, it may name too many checks, but never too few.

    It sees only runs of ASCII letters and digits. Where a word stands, so do its runs, whole and
    in order. A distinctive word may be broken up anywhere, so its runs are taken together.
    """

    def __init__(self, words_of_each: Iterable[Iterable[Word]]) -> None:
        self._by_count: dict[int, dict[tuple[str, ...], Mask]] = {}
        self._from_a_run, self._anywhere = Parts(), Parts()
        for place, words in enumerate(words_of_each):
            for word in words:
                runs = tuple(_runs(word.text))
                if runs and not word.is_distinctive:
                    self._by_count.setdefault(len(runs), defaultdict(int))[runs] |= 1 << place
                else:
                    parts = self._from_a_run if word.text[0].isalnum() else self._anywhere
                    parts.add("".join(runs), 1 << place)

    def candidates(self, value: JsonValue) -> Mask:
        mask = 0
        if self._by_count or self._from_a_run or self._anywhere:
            for runs in map(_runs, spellings(value)):
                for count, table in self._by_count.items():
                    mask |= looked_up(table, zip(*(runs[n:] for n in range(count)), strict=False))
                joined, starts = "".join(runs), list(accumulate(map(len, runs), initial=0))
                mask |= self._from_a_run.at(joined, starts) | self._anywhere.within(joined)
        return mask


def spellings(value: JsonValue) -> set[str]:
    """All of its text: as it is, and with each kind of escape undone."""
    text = _BETWEEN_TEXTS.join(_texts(value))
    has_escapes = "\\" in text or "\x1b" in text
    return {text, unquote(text), ESCAPE.sub(" ", text) if has_escapes else text}


def _runs(text: str) -> list[str]:
    for letter, as_ascii in _AS_ASCII.items():
        text = text.replace(letter, as_ascii)
    return text.encode("ascii", "replace").translate(_RUNS_APART).decode().split()


def _texts(value: JsonValue) -> set[str]:
    texts, waiting = set[str](), [value]
    while waiting:
        part = waiting.pop()
        if isinstance(part, str):
            texts.add(part)
        elif isinstance(part, dict):
            texts.update(part)
            waiting += part.values()
        elif isinstance(part, list):
            waiting += part
        elif type(part) in (int, float):
            texts.add(str(part))
    return texts
