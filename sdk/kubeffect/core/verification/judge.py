"""The one judge: counts and compares the records that a verifier or a hook fetched."""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Generic

from pydantic import JsonValue
from typing_extensions import TypeVar

from kubeffect.api.base import Json
from kubeffect.api.observation import (
    MAX_EVIDENCE_LENGTH,
    MAX_FINALITY_REF_LENGTH,
    MAX_OBSERVATION_BYTES,
    Binding,
    Observation,
    Observed,
)
from kubeffect.api.verifier import Criteria
from kubeffect.core.cel.program import CelError
from kubeffect.core.effects.write_keys import has_several
from kubeffect.core.verification.expressions import expression, expressions_of
from kubeffect.core.verification.resemblance import ENOUGH_LOOKALIKES, HookResemblance, Resemblance

R = TypeVar("R", default=Any)

Watch = Callable[[str, Any], None]
"""Told of each `record` as it comes up, and then of each criterion's name and answer."""

_Ask = Callable[["Page", Any], Any]
_CRITERIA = ("select", "pending", "match", "result", "finalityRef", "finalityFor")

_RESEMBLES = (
    "something that was read resembles this call: it holds the key, or select would pick it if "
    "case, spaces and punctuation were ignored. For a verifier, `kubeffect verifier test` shows it"
)
_OTHER_KEYS = "it looks under idempotencyKey, and the attempt's other writes had keys of their own"


class ReadError(Exception):
    """The records could not all be read. The text becomes evidence, so it quotes no data."""


@dataclass(frozen=True)
class Page:
    records: Sequence[JsonValue]
    body: JsonValue = None
    unproved: str | None = None
    """Why nothing shows that the page is whole. Only the provider's refusal outweighs that."""
    partial: str | None = None
    """How the page shows that it may lack a record. Nothing outweighs that."""
    text: str | None = None
    """All of a file, in which a record may hide where no parser sees it."""


@dataclass(frozen=True, repr=False)
class Found(Generic[R]):
    """What a hook read, and how to judge it. Return it only after a complete read."""

    records: list[R]
    """Every candidate record. An empty list says that there is none."""
    _: KW_ONLY
    match: Callable[[R], bool]
    """Is this selected record what was intended? False is a conflict."""
    select: Callable[[R], bool] | None = None
    """Does this record belong to the Effect? Default: all do."""
    pending: Callable[[R], bool] | None = None
    """Is it too early to judge this selected record?"""
    result: Callable[[R], object] | None = None
    """From the matching record to what callers get. Default: no result is stored."""
    finality_ref: str | None = None
    """The provider's own reference for "this will never happen"."""
    finality_for: str | None = None
    """The attempt id or the idempotency key that this refusal itself carries."""


def unwatched(name: str, value: object) -> None:
    pass


def judge(
    criteria: Criteria, binding: Binding, pages: Iterable[Page], watch: Watch = unwatched
) -> Observation:
    """Reads `pages` to its end. A source that cannot supply them all raises `ReadError`."""
    of_attempt = binding.variables()

    def compiled(field: str, source: str) -> _Ask:
        program = expression(field, source)

        def ask(page: Page, record: JsonValue) -> JsonValue:
            answer = program.evaluate({**of_attempt, "body": page.body, "record": record})
            watch(field, answer)
            return answer

        return ask

    sources = expressions_of(criteria)
    try:
        asks = {field: compiled(field, sources[field]) for field in _CRITERIA if field in sources}
        as_text = partial(json.dumps, sort_keys=True)
        resemblance = Resemblance(criteria, binding)
        if has_several(binding.facts) and "idempotencyKey" in json.dumps(criteria.to_dict()):
            pages = (replace(page, partial=page.partial or _OTHER_KEYS) for page in pages)
        return _Judge(binding.attempt_id, asks, resemblance, as_text).observe(pages, watch)
    except (CelError, ReadError) as error:
        return unknown(binding.attempt_id, str(error))


def judge_found(found: object, binding: Binding, dump: Callable[[Any], str | None]) -> Observation:
    """Judges whatever a hook returned. `dump` gives a result's JSON text, if it has any."""
    attempt_id = binding.attempt_id
    if not isinstance(found, Found):
        return unknown(attempt_id, f"the hook returned {_type_of(found)}, not a kubeffect.Found")
    # An iterator may be used up, and a mapping or a tuple may be one page or one record.
    if not isinstance(found.records, list):
        return unknown(attempt_id, f"records must be a list, not {_type_of(found.records)}")

    def guarded(field: str, function: Callable[[Any], object]) -> _Ask:
        def ask(_: Page, record: object) -> object:
            try:
                return function(record)
            except Exception as error:
                raise ReadError(f"{field} raised {_type_of(error)}") from None

        return ask

    make_result = found.result
    functions = {
        "select": found.select,
        "pending": found.pending,
        "match": found.match,
        "result": make_result and (lambda record: dump(make_result(record))),
        "finalityRef": lambda _: found.finality_ref,
        "finalityFor": lambda _: found.finality_for,
    }
    asks = {field: guarded(field, each) for field, each in functions.items() if each is not None}
    try:
        observation = _Judge(attempt_id, asks, HookResemblance(binding)).observe(
            [Page(found.records)]
        )
    except ReadError as error:
        return unknown(attempt_id, str(error))
    answer = {name: getattr(observation, name) for name in observation.model_fields_set}
    if (text := answer.pop("result", None)) is not None:
        answer["result"] = json.loads(text)
    return Observation(**answer)


def hook_raised(attempt_id: str, error: Exception) -> Observation:
    # Only the type: its text may quote a URL, a header or a record.
    return unknown(attempt_id, f"the hook raised {_type_of(error)}")


def _type_of(value: object) -> str:
    return "None" if value is None else type(value).__qualname__


def unknown(attempt_id: str, why: str) -> Observation:
    return Observation(
        attempt_id=attempt_id, observed=Observed.UNKNOWN, evidence=why[:MAX_EVIDENCE_LENGTH]
    )


def termination_message(observation: Observation) -> bytes:
    """The observation as JSON that the kubelet will not cut. A result gives way to the verdict."""
    whole = compact_json(observation.to_dict())
    fits = len(whole) <= MAX_OBSERVATION_BYTES
    return whole if fits else compact_json(without_result(observation).to_dict())


def without_result(observation: Observation) -> Observation:
    answer = observation.to_dict()
    if "result" in answer:
        del answer["result"]
        answer["evidence"] = f"{observation.evidence}; the result was too large to keep"
    return Observation.model_validate(answer)


def compact_json(value: object) -> bytes:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")  # That is JSON's own escape for a lone surrogate.


class _Doubts:
    """What the pages so far have against calling the record absent."""

    def __init__(self) -> None:
        self.unproved: str | None = None
        self.partial: str | None = None
        self.lookalikes: list[JsonValue] = []

    def add(self, page: Page, resemblance: Resemblance | HookResemblance) -> None:
        self.unproved = self.unproved or page.unproved
        self.partial = self.partial or page.partial
        if len(self.lookalikes) < ENOUGH_LOOKALIKES:
            self.lookalikes += resemblance.lookalikes(page.records, page.body, page.text)


@dataclass(frozen=True)
class _Judge:
    attempt_id: str
    asks: dict[str, _Ask]
    """The criteria that were given, by name."""
    resemblance: Resemblance | HookResemblance
    as_text: Callable[[Any], str] | None = None
    """A record's stable text, for the hash. An application's own objects have none."""

    def observe(self, pages: Iterable[Page], watch: Watch = unwatched) -> Observation:
        first_page: Page | None = None
        first_selected: tuple[Page, object] | None = None
        counts = dict.fromkeys(("pages", "records", "selected", "pending", "matching"), 0)
        digest = hashlib.sha256()
        doubts = _Doubts()
        for page in pages:
            first_page = first_page or page
            counts["pages"] += 1
            counts["records"] += len(page.records)
            for record in page.records:
                watch("record", record)
                if "select" in self.asks and not self._holds("select", page, record):
                    continue
                first_selected = first_selected or (page, record)
                counts["selected"] += 1
                # A pending record may not yet have the fields that `match` reads.
                if "pending" in self.asks and self._holds("pending", page, record):
                    counts["pending"] += 1
                else:
                    counts["matching"] += self._holds("match", page, record)
                digest.update(self.as_text(record).encode() if self.as_text else b"")
            if first_selected is None:
                doubts.add(page, self.resemblance)
        if first_page is None:
            raise ReadError("nothing was read")

        evidence = " ".join(f"{name}={count}" for name, count in counts.items())
        if first_selected is None:
            return self._none_selected(first_page, doubts, evidence, watch)
        if self.as_text:
            evidence += f" sha256={digest.hexdigest()[:16]}"
        if counts["pending"]:
            return self._answer(Observed.UNKNOWN, evidence, {})
        if counts["selected"] > 1 or not counts["matching"]:
            return self._answer(Observed.CONFLICTING, evidence, {})
        result = {"result": self._ask("result", *first_selected)} if "result" in self.asks else {}
        return self._answer(Observed.PRESENT, evidence, result)

    def _none_selected(
        self, first_page: Page, doubts: _Doubts, evidence: str, watch: Watch
    ) -> Observation:
        """Absent only if the read was whole, and nothing in it resembles the call."""
        refusal = self._finality(first_page)
        lookalikes = doubts.lookalikes
        if refusal and len(lookalikes) == 1:
            gives_it = self.resemblance.gives(
                refusal["finality_ref"], lookalikes[0], first_page.body
            )
            lookalikes = [] if gives_it else lookalikes
        for lookalike in lookalikes:
            watch("resembles", lookalike)
        doubt = doubts.partial or (_RESEMBLES if lookalikes else None)
        if doubt := doubt or (None if refusal else doubts.unproved):
            return unknown(self.attempt_id, f"nothing was selected, but {doubt} ({evidence})")
        if doubts.unproved or doubts.lookalikes:
            refusal["needs_finality_ref"] = True
        return self._answer(Observed.ABSENT, evidence, refusal)

    def _finality(self, page: Page) -> Json:
        if not (reference := self._reference("finalityRef", page)):
            return {}
        carried = self._reference("finalityFor", page)
        return {"finality_ref": reference} | ({"finality_for": carried} if carried else {})

    def _answer(self, observed: Observed, evidence: str, more: Json) -> Observation:
        return Observation(attempt_id=self.attempt_id, observed=observed, evidence=evidence, **more)

    def _ask(self, field: str, page: Page, record: object = None) -> Any:
        return self.asks[field](page, record) if field in self.asks else None

    def _holds(self, field: str, page: Page, record: object) -> bool:
        if not isinstance(answer := self._ask(field, page, record), bool):
            raise ReadError(f"{field} must give true or false")
        return answer

    def _reference(self, field: str, page: Page) -> str | None:
        text, limit = self._ask(field, page), MAX_FINALITY_REF_LENGTH
        if not isinstance(text, str | None) or len(text or "") > limit:
            raise ReadError(f"{field} must give null or a string of at most {limit} characters")
        return text if text and text.strip() else None
