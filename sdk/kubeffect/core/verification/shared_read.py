"""Many checks over one read of the same pages.

Each check gets the answer that `judge` would give it. It is only spared the records that can change
nothing: those of which `select` is false, also with spelling ignored, and that do not hold its key.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pydantic import JsonValue

from kubeffect.api.observation import Binding, Observation
from kubeffect.api.verifier import Criteria
from kubeffect.core.cel.index import Index
from kubeffect.core.cel.masks import Mask, places, union
from kubeffect.core.verification.expressions import expression
from kubeffect.core.verification.judge import (
    Check,
    Page,
    Read,
    Watch,
    cause_of,
    check_of,
    unknown,
    unwatched,
)
from kubeffect.core.verification.resemblance import Resemblance
from kubeffect.core.verification.words import WordIndex

# Each check may ask CEL a few questions, and then draws on those that all share. One that needs
# still more is put off to a read of its own. Otherwise none might end before the deadline.
_FEW_QUESTIONS, _SHARED_QUESTIONS = 100, 200_000
# A person who tries a verifier sees how the first records were read, though they do not matter.
_RECORDS_SHOWN = 20


def judge_together(
    criteria: Criteria,
    bindings: Mapping[int, Binding],
    read: Callable[[], Iterable[Page]],
    watch: Watch = unwatched,
) -> Iterator[tuple[int, Observation]]:
    """Each answer as soon as it is known, under its binding's number.

    The pages must be the same for all of them, so `records` may not read the attempt.
    """
    answers = _SharedRead(criteria, list(bindings.values()), watch).answers(read)
    put_off = dict(bindings)
    numbers = list(bindings)
    for place, answer in answers:
        del put_off[numbers[place]]
        yield numbers[place], answer
    for number, binding in put_off.items():
        yield from judge_together(criteria, {number: binding}, read, watch)


def failed(binding: Binding, error: Exception) -> Observation:
    return unknown(binding.attempt_id, cause_of(error))


class _SharedRead:
    def __init__(self, criteria: Criteria, bindings: list[Binding], watch: Watch) -> None:
        self._criteria, self._bindings, self._watch = criteria, bindings, watch
        self._checks: list[Check[Resemblance]] = []
        self._failures: dict[int, Exception] = {}
        self._open: Mask = (1 << len(bindings)) - 1
        self._looking = self._open
        """Those to which a lookalike would matter."""
        self._own_questions = [_FEW_QUESTIONS] * len(bindings)
        self._shared_questions = _SHARED_QUESTIONS if len(bindings) > 1 else float("inf")
        self._to_show = _RECORDS_SHOWN if len(bindings) == 1 else 0
        self._passed_over = 0

    def answers(self, pages: Callable[[], Iterable[Page]]) -> Iterator[tuple[int, Observation]]:
        """Of the checks that were not put off."""
        try:
            read = self._read(pages)
        except Exception as error:
            self._failures |= dict.fromkeys(places(self._open), error)
            self._open = 0
        for place, failure in self._failures.items():
            yield place, failed(self._bindings[place], failure)
        for place in places(self._open):
            try:
                answer = self._checks[place].conclude(read)
            except Exception as error:
                answer = failed(self._bindings[place], error)
            yield place, answer

    def _read(self, pages: Callable[[], Iterable[Page]]) -> Read:
        criteria, attempts = self._criteria, [each.variables() for each in self._bindings]
        self._checks = [check_of(criteria, each, self._watch) for each in self._bindings]
        strict, loose = (
            Index(expression("select", criteria.select or "true", loose=each), "record", attempts)
            for each in (False, True)
        )
        words = WordIndex(check.resemblance.words for check in self._checks)
        read = Read(criteria)
        for page in pages():
            read.add(page)
            self._select(page, strict)
            if self._looking:
                self._look(page, loose, words)
            if not self._open:
                break
        if self._passed_over:
            self._watch("records passed over", self._passed_over)
        return read

    def _select(self, page: Page, strict: Index) -> None:
        for record in page.records:
            mask = self._open if self._to_show else self._open & strict.candidates(record)
            self._to_show -= self._to_show > 0
            self._passed_over += bool(self._open) and not mask
            for place in places(mask):
                self._ask(place, self._checks[place].take, record, page.body)

    def _look(self, page: Page, loose: Index, words: WordIndex) -> None:
        records = [*page.records, *page.rereadings]
        in_records = words.candidates(records)
        alike: dict[int, list[JsonValue]] = defaultdict(list)
        seeking = self._looking
        for record in records:
            if not (seeking := seeking & self._looking):
                break
            named = words.candidates(record) if in_records & seeking else 0
            for place in places(seeking & (named | loose.candidates(record))):
                check = self._checks[place]
                if self._ask(place, check.resemblance.resembles, record, page.body):
                    alike[place].append(record)
                    if len(alike[place]) == check.resemblance.enough:
                        seeking ^= 1 << place
        in_text = union(map(words.candidates, (page.text, page.body))) if page.text else 0
        for place in places(self._looking & (in_text | union(1 << each for each in alike))):
            check, found = self._checks[place], alike.get(place, [])
            text = page.text if in_text >> place & 1 else None
            searches_body = text and page.body and len(found) < check.resemblance.enough
            thinned = replace(page, records=found, rereadings=(), text=text)
            self._ask(place, check.look_at, thinned, cost=len(records) if searches_body else 1)

    def _ask(
        self, place: int, question: Callable[..., Any], *arguments: object, cost: int = 1
    ) -> Any:
        self._own_questions[place] -= cost
        if self._own_questions[place] < 0:
            self._shared_questions -= cost
        try:
            if self._own_questions[place] >= 0 or self._shared_questions >= 0:
                answer = question(*arguments)
                if not self._checks[place].wants_lookalikes:
                    self._looking &= ~(1 << place)
                return answer
        except Exception as error:
            self._failures[place] = error.with_traceback(None)
        self._open &= ~(1 << place)
        self._looking &= self._open
        return None
