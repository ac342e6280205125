"""What was not selected, and may still be the call's own record in another spelling."""

from collections.abc import Iterator, Sequence
from itertools import islice

from pydantic import JsonValue

from kubeffect.api.observation import Binding
from kubeffect.api.verifier import Criteria
from kubeffect.core.cel.program import CelError
from kubeffect.core.verification.expressions import OF_ATTEMPT, optional_expression
from kubeffect.core.verification.words import ESCAPE, Word, spellings
from kubeffect.text import lines

_IDENTIFIERS = ("key", "idempotencyKey", "attemptId")
# One may be the provider's refusal. With a second, it no longer matters how many there are.
ENOUGH_LOOKALIKES = 2


class Resemblance:
    def __init__(self, criteria: Criteria, binding: Binding) -> None:
        self._variables = binding.variables()
        self._select = optional_expression("select", criteria.select, loose=True)
        source = getattr(criteria, "records", None)
        records = optional_expression("records", source)
        # One that reads the attempt does some of the selecting.
        self._records = records if records and records.used & set(OF_ATTEMPT) else None
        self._loose_records = self._records and optional_expression("records", source, loose=True)
        self._finality_ref = optional_expression("finalityRef", criteria.finality_ref)
        read = {name for each in (self._select, self._records) if each for name in each.used}
        words = [self._variables[name] for name in _IDENTIFIERS if name in read]
        self.words = [Word(word.strip()) for word in words if word.strip()]
        self.enough = ENOUGH_LOOKALIKES if self._finality_ref else 1

    def lookalikes(
        self, records: Sequence[JsonValue], body: JsonValue, text: str | None
    ) -> list[JsonValue]:
        """The first few, on a page where nothing was selected. `text` is that of a file."""
        try:
            candidates = self._candidates(records, body)
        except CelError as error:  # As in `_would_select`.
            return [f"with spelling ignored, {error}"]
        is_named = self._is_named_in(list(candidates))  # One search spares one for each record.
        alike = (
            record
            for record in candidates
            if self._would_select(record, body) or (is_named and self._is_named_in(record))
        )
        found = list(islice(alike, self.enough))
        if text is None or len(found) == self.enough:
            return found
        if self._is_named_in(body):
            rest = _without(body, found[0]) if found else body
            found += islice(self._mentions(rest), self.enough)
        if found or not self._is_named_in(text):
            return found
        return [next(filter(self._is_named_in, lines(text)), text)]

    def resembles(self, record: JsonValue, body: JsonValue) -> bool:
        return self._would_select(record, body) or self._is_named_in(record)

    def gives(self, reference: str, lookalike: JsonValue, body: JsonValue) -> bool:
        """Whether the refusal comes from this part of the page: without it, there is not that."""
        assert self._finality_ref is not None
        variables = {**self._variables, "body": _without(body, lookalike)}
        try:
            return self._finality_ref.evaluate(variables) != reference
        except CelError:
            return True

    def _candidates(self, records: Sequence[JsonValue], body: JsonValue) -> Sequence[JsonValue]:
        """With those that `records` would give too, if spelling were ignored."""
        if self._records is None or self._loose_records is None:
            return records
        variables = {**self._variables, "body": body}
        try:
            self._records.evaluate(variables)
        except CelError:
            return records  # The body of a "not found" holds no list.
        more = self._loose_records.evaluate(variables)
        return more if isinstance(more, list) and len(more) > len(records) else records

    def _would_select(self, record: JsonValue, body: JsonValue) -> bool:
        variables = {**self._variables, "body": body, "record": record}
        try:
            return self._select is None or self._select.holds(variables)
        except CelError:
            return True  # It got past a comparison that had stopped the strict one.

    def _is_named_in(self, value: JsonValue) -> bool:
        texts = spellings(value) if self.words else ()
        return any(word.stands_in(text) for text in texts for word in self.words)

    def _mentions(self, value: JsonValue) -> Iterator[JsonValue]:
        """The items of lists, and the members outside of any list, that name the call."""
        if isinstance(value, dict):
            for name, member in value.items():
                yield from [member] if self._is_named_in(name) else self._mentions(member)
        else:
            yield from filter(self._is_named_in, value if isinstance(value, list) else [value])


class HookResemblance:
    """A hook's `select` cannot be looked into, and its records may be any objects."""

    enough = ENOUGH_LOOKALIKES

    def __init__(self, binding: Binding) -> None:
        self._key = binding.key
        words = (binding.key.strip(), binding.idempotency_key, binding.attempt_id)
        self._words = [Word(word) for word in words if word]

    def lookalikes(
        self, records: Sequence[object], body: JsonValue, text: str | None
    ) -> list[JsonValue]:
        # Other records may well hold the key, as an order's charge does. If it is spelt as it
        # should be, `select` had other grounds.
        texts = (_described(record).replace(repr(self._key), "''") for record in records)
        texts = (ESCAPE.sub(" ", text) for text in texts)
        alike = (text for text in texts if any(word.stands_in(text) for word in self._words))
        return list(islice(alike, ENOUGH_LOOKALIKES))

    def gives(self, reference: str, lookalike: JsonValue, body: JsonValue) -> bool:
        return Word(reference.strip()).stands_in(str(lookalike))


def _described(record: object) -> str:
    return f"{record!r} {getattr(record, '__dict__', '')!r}"


def _without(body: JsonValue, part: JsonValue) -> JsonValue:
    """With the nearest list item that holds `part` taken out, or else the member that it is."""

    def holds(value: JsonValue) -> bool:
        return value == part or (isinstance(value, dict) and any(map(holds, value.values())))

    def pruned(value: JsonValue) -> JsonValue:
        if isinstance(value, list):
            return [pruned(item) for item in value if not holds(item)]
        if isinstance(value, dict):
            return {name: pruned(member) for name, member in value.items() if member != part}
        return value

    return None if body == part else pruned(body)
