"""For which of many attempts a condition may be anything but false of a record.

The index only rules attempts out, and the condition itself is asked of the rest. So it may name too
many, but never too few: an error counts, and what it does not understand gives `ALL`. It rests on
two rules of CEL. `a && b` is false if either side is, even if the other fails. `a || b` is false
only if both are.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from kubeffect.core.cel.loose import fold, folded, pattern_letters
from kubeffect.core.cel.masks import ALL, Mask, Parts, union
from kubeffect.core.cel.program import CelError, Program
from kubeffect.core.cel.values import UNUSABLE_TEXT, to_cel

Variables = Mapping[str, Any]
_Test = Callable[[Variables], Mask]
_LookUp = Callable[[Any], Mask]
_Size = Callable[[Variables], float]

# Stands for an error, and for a value that JSON cannot hold.
_NO_VALUE = object()
_KINDS = {str: str, int: float, float: float, bool: bool, type(None): None}
_SEARCHES = {"contains": Parts.within, "startsWith": Parts.starting, "endsWith": Parts.ending}
# After 10,000 turns of its loops the runtime gives up, with an error that `&& false` does not hide.
_SAFE_TURNS = 9_000
# A pattern that is valid, and matches only a text that holds each run of the first group.
_PLAIN_PATTERN = re.compile(
    r"(?:\(\?i\))?\^?(?:\.\*|\\b)?([-\w :/#@.]{1,1000}?)(?:\.\*|\\b)?\$?", re.ASCII
)


class Index:
    """Bit n of a mask stands for `attempts[n]`."""

    def __init__(self, condition: Program, variable: str, attempts: Sequence[Variables]) -> None:
        self._variable = variable
        self._attempts = attempts
        self._of_attempt = frozenset(name for attempt in attempts for name in attempt)
        loops = condition.syntax.loops()
        ranges = [condition.part(each) for each in loops if each] if all(loops) else []
        self._most_items = _SAFE_TURNS // max(len(loops), 1)
        self._record_sizes = [_size(each) for each in ranges if self._reads_record(each)]
        attempt_sizes = [_size(each) for each in ranges if not self._reads_record(each)]
        self._always = self._where(self._is_too_long(attempt_sizes, each) for each in attempts)
        # A map with one key twice is such an error too.
        is_bounded = all(loops) and not condition.syntax.builds_a_map()
        knows_all = condition.used <= {variable, *self._of_attempt}
        self._test = self._compile(condition) if is_bounded and knows_all else _anything

    def candidates(self, record: object) -> Mask:
        variables = {self._variable: record}
        if self._record_sizes and self._is_too_long(self._record_sizes, variables):
            return ALL
        return self._test(variables) | self._always

    def _is_too_long(self, sizes: Iterable[_Size], variables: Variables) -> bool:
        return any(size(variables) > self._most_items for size in sizes)

    def _reads_attempt(self, program: Program) -> bool:
        return bool(program.used & self._of_attempt)

    def _reads_record(self, program: Program) -> bool:
        return bool(program.used - self._of_attempt)

    def _where(self, answers: Iterable[bool]) -> Mask:
        return union(answer << place for place, answer in enumerate(answers))

    def _compile(self, program: Program) -> _Test:
        value = _evaluator(program)
        if not self._reads_record(program):
            mask = self._where(value(attempt) is not False for attempt in self._attempts)
            return lambda _: mask
        if not self._reads_attempt(program):
            return lambda record: 0 if value(record) is False else ALL
        if (loop := program.syntax.exists()) and loop[1] not in program.variables:
            return self._exists(program.part(loop[0]), loop[1], program.part(loop[2], loop[1]))
        function, syntaxes = program.syntax.call()
        operands = [program.part(syntax) for syntax in syntaxes]
        if function in ("_&&_", "_||_"):
            # What rules out most, and needs no CEL, comes first.
            first, second = map(self._compile, sorted(operands, key=self._reads_attempt)[::-1])
            if function == "_||_":
                return lambda record: first(record) | second(record)
            return lambda record: (mask := first(record)) and mask & second(record)
        if function == "_?_:_":
            return self._choice(*operands)
        return self._comparison(function, *operands) if len(operands) == 2 else _anything

    def _exists(self, items: Program, name: str, condition: Program) -> _Test:
        if self._reads_attempt(items):
            return _anything
        value, test = _evaluator(items), self._compile(condition)

        def candidates(record: Variables) -> Mask:
            if not isinstance(members := value(record), list | dict):
                return ALL
            return union(test({**record, name: member}) for member in members)

        return candidates

    def _choice(self, condition: Program, then: Program, otherwise: Program) -> _Test:
        if self._reads_attempt(condition):
            return _anything
        value, tests = _evaluator(condition), (self._compile(otherwise), self._compile(then))
        return lambda record: tests[c](record) if isinstance(c := value(record), bool) else ALL

    def _comparison(self, function: str, left: Program, right: Program) -> _Test:
        record_is_left = self._reads_record(left)
        of_record, of_attempt = (left, right) if record_is_left else (right, left)
        if self._reads_attempt(of_record) or self._reads_record(of_attempt):
            return _anything
        wanted = list(map(_evaluator(of_attempt), self._attempts))
        look_up: _LookUp
        if function == "_==_":
            look_up = _equals([[each] for each in wanted], left.loose)
        elif function == "@in" and record_is_left:
            look_up = _equals(list(map(_members, wanted)), left.loose)
        elif function == "@in":
            look_up = _holds(wanted, left.loose)
        elif function in _SEARCHES and record_is_left:
            look_up = _has_part(wanted, _SEARCHES[function], left.loose)
        elif function in _SEARCHES:
            look_up = _is_part(wanted, left.loose)
        elif function == "matches" and record_is_left:
            look_up = _may_match(wanted, left.loose)
        else:
            return _anything
        value = _evaluator(of_record)
        return lambda record: look_up(value(record))


def _anything(_: Variables) -> Mask:
    return ALL


def _evaluator(program: Program) -> Callable[[Variables], Any]:
    steps = program.syntax.steps()

    def value(variables: Variables) -> Any:
        # Most operands are a plain member, which CEL would take ten times as long to fetch.
        if steps and type(found := _reach(variables, steps)) in (str, int):
            return found if to_cel(found) is found else _NO_VALUE
        try:
            return program.evaluate(variables)
        except CelError:
            return _NO_VALUE

    return value


def _size(items: Program) -> _Size:
    """How many turns a loop over them may take."""
    steps, value = items.syntax.steps(), _evaluator(items)

    def size(variables: Variables) -> float:
        found = _reach(variables, steps) if steps else value(variables)
        if found is _NO_VALUE and not steps:
            return math.inf  # It may be a list that JSON cannot hold.
        return len(found) if isinstance(found, list | dict) else 0

    return size


def _reach(value: Any, steps: Sequence[str]) -> object:
    for step in steps:
        if not isinstance(value, dict) or UNUSABLE_TEXT.search("".join(value)):
            return _NO_VALUE
        value = value.get(step, _NO_VALUE)
    return value


def _members(container: object) -> Iterable[object]:
    return container if isinstance(container, list | dict) else [_NO_VALUE]


def _equals(wanted: Sequence[Iterable[object]], loose: bool) -> _LookUp:
    """To compare two kinds of value is an error, unless one is null."""
    equal: dict[object, Mask] = defaultdict(int)
    failing: dict[object, Mask] = dict.fromkeys(_KINDS.values(), 0)
    for place, values in enumerate(wanted):
        for value in values:
            kind = _KINDS.get(type(value), _NO_VALUE)
            if kind is not _NO_VALUE:
                equal[kind, folded(value) if loose else value] |= 1 << place
            for other in failing:
                if kind is _NO_VALUE or (kind is not other and None not in (kind, other)):
                    failing[other] |= 1 << place

    def look_up(value: object) -> Mask:
        if (kind := _KINDS.get(type(value), _NO_VALUE)) is _NO_VALUE:
            return ALL
        return failing[kind] | equal.get((kind, folded(value) if loose else value), 0)

    return look_up


def _holds(wanted: Sequence[object], loose: bool) -> _LookUp:
    equals = _equals([[each] for each in wanted], loose)
    failing = union((each is _NO_VALUE) << place for place, each in enumerate(wanted))
    return lambda container: failing | union(map(equals, _members(container)))


def _not_text(wanted: Sequence[object]) -> Mask:
    return union((not isinstance(each, str)) << place for place, each in enumerate(wanted))


def _has_part(
    wanted: Sequence[object], search: Callable[[Parts, str], Mask], loose: bool
) -> _LookUp:
    as_written, as_folded, failing = Parts(), Parts(), _not_text(wanted)
    for place, part in enumerate(wanted):
        if isinstance(part, str) and loose and fold(part):
            as_folded.add(fold(part), 1 << place)
        elif isinstance(part, str):
            as_written.add(part, 1 << place)

    def look_up(text: object) -> Mask:
        if not isinstance(text, str):
            return ALL
        mask = failing | search(as_written, text)
        return mask | search(as_folded, fold(text)) if as_folded else mask

    return look_up


def _may_match(patterns: Sequence[object], loose: bool) -> _LookUp:
    as_written, as_folded = Parts(), Parts()
    for place, pattern in enumerate(patterns):
        if isinstance(pattern, str) and (plain := _PLAIN_PATTERN.fullmatch(pattern)):
            as_written.add(max(plain[1].casefold().split("."), key=len), 1 << place)
            if loose and (letters := pattern_letters(pattern)):
                as_folded.add(letters, 1 << place)
        else:
            as_written.add("", 1 << place)  # Every text holds that.

    def look_up(text: object) -> Mask:
        if not isinstance(text, str):
            return ALL
        mask = as_written.within(text.casefold())
        return mask | as_folded.within(fold(text)) if as_folded else mask

    return look_up


def _is_part(wanted: Sequence[object], loose: bool) -> _LookUp:
    """As in `key.startsWith(record.reference)`, for a bank that cuts references short."""
    texts = [each if isinstance(each, str) else "" for each in wanted]
    texts = [f"{text}\0{fold(text)}" for text in texts] if loose else texts
    joined, failing = "\0".join(texts), _not_text(wanted)

    def look_up(value: object) -> Mask:
        if not isinstance(value, str):
            return ALL
        if (part := folded(value) if loose else value) not in joined:
            return failing
        return failing | union((part in text) << place for place, text in enumerate(texts))

    return look_up
