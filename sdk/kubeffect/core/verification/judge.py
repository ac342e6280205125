"""The one judge: counts and compares the records that a verifier or a hook fetched."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from types import MappingProxyType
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
from kubeffect.core.cel.program import NOT_JSON, CelError, Program
from kubeffect.core.effects.write_keys import has_several
from kubeffect.core.verification.expressions import expression, expressions_of
from kubeffect.core.verification.resemblance import HookResemblance, Resemblance

R = TypeVar("R", default=Any)
_Resemblance = TypeVar("_Resemblance", Resemblance, HookResemblance)

Watch = Callable[[str, Any], None]
"""Told of each `record` as it comes up, and then of each criterion's name and answer."""

_Ask = Callable[[JsonValue, Any], Any]
"""Given the body and the record."""
_CRITERIA = ("select", "pending", "match", "result", "finalityRef", "finalityFor")

_RESEMBLES = (
    "something that was read{where} resembles this call: it holds the key, or select would pick it "
    "if case, spaces and punctuation were ignored. For a verifier, `kubeffect verifier test` shows "
    "it"
)
_OTHER_KEYS = "it looks under idempotencyKey, and the attempt's other writes had keys of their own"


class ReadError(Exception):
    """The records could not all be read. The text becomes evidence, so it quotes no data."""


class Row(dict[str, JsonValue]):
    """A record of a file, with what is needed to say why it could not be judged."""

    __slots__ = ("doubt", "faults", "line")

    def __init__(
        self,
        members: Mapping[str, JsonValue],
        line: int,
        faults: Mapping[str, str] = MappingProxyType({}),
        doubt: str | None = None,
    ) -> None:
        super().__init__(members)
        self.line = line
        self.faults = faults
        """By member: why an expression that reads it may fail."""
        self.doubt = doubt
        """Why it may have been misread. If it then does not match, that is no conflict."""


@dataclass(frozen=True)
class Page:
    records: Sequence[JsonValue]
    body: JsonValue = None
    unproved: str | None = None
    """Why nothing shows that the page is whole. Only the provider's refusal outweighs that."""
    partial: str | None = None
    """How the page shows that it may lack a record. Nothing outweighs that."""
    text: str | None = None
    """The page as a file has it. A record may hide there, where no parser sees it."""
    rereadings: Sequence[JsonValue] = ()
    """What its lines would be if their columns had slipped. One can only resemble the call."""
    continues: bool = False
    """It is a further part of the page before."""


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
    try:
        return check_of(criteria, binding, watch).observe(pages, Read(criteria))
    except (CelError, ReadError) as error:
        return unknown(binding.attempt_id, str(error))


def check_of(criteria: Criteria, binding: Binding, watch: Watch) -> "Check[Resemblance]":
    of_attempt = binding.variables()

    def compiled(field: str, source: str) -> _Ask:
        program = expression(field, source)

        def ask(body: JsonValue, record: JsonValue) -> JsonValue:
            try:
                answer = program.evaluate({**of_attempt, "body": body, "record": record})
            except CelError as error:
                raise CelError(_explained(error, program, record)) from None
            watch(field, answer)
            return answer

        return ask

    sources = expressions_of(criteria)
    misses_writes = has_several(binding.facts) and "idempotencyKey" in json.dumps(
        criteria.to_dict()
    )
    return Check(
        binding.attempt_id,
        {field: compiled(field, sources[field]) for field in _CRITERIA if field in sources},
        Resemblance(criteria, binding),
        watch,
        as_text=partial(json.dumps, sort_keys=True),
        doubt=_OTHER_KEYS if misses_writes else None,
        result_reads_body=_reads_body(criteria, "result"),
    )


def judge_found(found: object, binding: Binding, dump: Callable[[Any], str | None]) -> Observation:
    """Judges whatever a hook returned. `dump` gives a result's JSON text, if it has any."""
    attempt_id = binding.attempt_id
    if not isinstance(found, Found):
        return unknown(attempt_id, f"the hook returned {_type_of(found)}, not a kubeffect.Found")
    # An iterator may be used up, and a mapping or a tuple may be one page or one record.
    if not isinstance(found.records, list):
        return unknown(attempt_id, f"records must be a list, not {_type_of(found.records)}")

    def guarded(field: str, function: Callable[[Any], object]) -> _Ask:
        def ask(_: JsonValue, record: object) -> object:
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
        check = Check(attempt_id, asks, HookResemblance(binding))
        observation = check.observe([Page(found.records)], Read())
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


def cause_of(error: BaseException) -> str:
    # Of any other error only the type: a library's message may quote a URL, a header or a record.
    is_ours = isinstance(error, ReadError | CelError)
    return str(error) if is_ours else f"the verifier failed with {type(error).__name__}"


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


class Read:
    """What the pages so far say for every check. It keeps none of them."""

    def __init__(self, criteria: Criteria | None = None) -> None:
        self.pages = self.records = 0
        self.unproved: str | None = None
        self.partial: str | None = None
        self.first_body: JsonValue = None
        self._keeps_body = _reads_body(criteria, "finalityRef", "finalityFor")

    def add(self, page: Page) -> None:
        if self._keeps_body and not self.pages:
            self.first_body = page.body
        self.pages += not page.continues
        self.records += len(page.records)
        self.unproved = self.unproved or page.unproved
        self.partial = self.partial or page.partial


@dataclass
class Check(Generic[_Resemblance]):
    """The judging of one attempt. Its methods raise `CelError` and `ReadError`."""

    attempt_id: str
    asks: dict[str, _Ask]
    """The criteria that were given, by name."""
    resemblance: _Resemblance
    watch: Watch = unwatched
    as_text: Callable[[Any], str] | None = None
    """A record's stable text, for the hash. An application's own objects have none."""
    doubt: str | None = None
    """Why no read can show this attempt to be absent."""
    result_reads_body: bool = False

    def __post_init__(self) -> None:
        self._counts = dict.fromkeys(("selected", "pending", "matching"), 0)
        self._digest = hashlib.sha256()
        self._for_result: tuple[JsonValue, object] = (None, None)
        self._lookalikes: list[JsonValue] = []

    @property
    def wants_lookalikes(self) -> int:
        """How many more could change the answer."""
        if self._counts["selected"]:
            return 0
        return max(0, self.resemblance.enough - len(self._lookalikes))

    def observe(self, pages: Iterable[Page], read: Read) -> Observation:
        for page in pages:
            read.add(page)
            for record in page.records:
                self.take(record, page.body)
            self.look_at(page)
            page = record = None  # type: ignore[assignment]  # Freed before the next is fetched.
        return self.conclude(read)

    def take(self, record: object, body: JsonValue) -> None:
        self.watch("record", record)
        if "select" in self.asks and not self._holds("select", body, record):
            return
        if "result" in self.asks and not self._counts["selected"]:
            self._for_result = (body if self.result_reads_body else None, record)
        self._counts["selected"] += 1
        # A pending record may not yet have the fields that `match` reads.
        if "pending" in self.asks and self._holds("pending", body, record):
            self._counts["pending"] += 1
        elif self._holds("match", body, record):
            self._counts["matching"] += 1
        elif isinstance(record, Row) and record.doubt:
            raise ReadError(f"match is false, but {record.doubt}")
        self._digest.update(self.as_text(record).encode() if self.as_text else b"")

    def look_at(self, page: Page) -> None:
        """After its records were taken."""
        if self.wants_lookalikes:
            records = [*page.records, *page.rereadings]
            self._lookalikes += self.resemblance.lookalikes(records, page.body, page.text)

    def conclude(self, read: Read) -> Observation:
        if not read.pages:
            raise ReadError("nothing was read")
        counts = {"pages": read.pages, "records": read.records, **self._counts}
        evidence = " ".join(f"{name}={count}" for name, count in counts.items())
        if not counts["selected"]:
            return self._none_selected(read, evidence)
        if self.as_text:
            evidence += f" sha256={self._digest.hexdigest()[:16]}"
        if counts["pending"]:
            return self._answer(Observed.UNKNOWN, evidence, {})
        if counts["selected"] > 1 or not counts["matching"]:
            return self._answer(Observed.CONFLICTING, evidence, {})
        result = {"result": self._ask("result", *self._for_result)} if "result" in self.asks else {}
        return self._answer(Observed.PRESENT, evidence, result)

    def _none_selected(self, read: Read, evidence: str) -> Observation:
        """Absent only if the read was whole, and nothing in it resembles the call."""
        refusal = self._finality(read.first_body)
        lookalikes = self._lookalikes
        if refusal and len(lookalikes) == 1:
            gives_it = self.resemblance.gives(
                refusal["finality_ref"], lookalikes[0], read.first_body
            )
            lookalikes = [] if gives_it else lookalikes
        for lookalike in lookalikes:
            self.watch("resembles", lookalike)
        doubt = read.partial or self.doubt
        if lookalikes and not doubt:
            doubt = _RESEMBLES.format(where=_where(lookalikes[0]))
        if doubt := doubt or (None if refusal else read.unproved):
            return unknown(self.attempt_id, f"nothing was selected, but {doubt} ({evidence})")
        if read.unproved or self._lookalikes:
            refusal["needs_finality_ref"] = True
        return self._answer(Observed.ABSENT, evidence, refusal)

    def _finality(self, body: JsonValue) -> Json:
        if not (reference := self._reference("finalityRef", body)):
            return {}
        carried = self._reference("finalityFor", body)
        return {"finality_ref": reference} | ({"finality_for": carried} if carried else {})

    def _answer(self, observed: Observed, evidence: str, more: Json) -> Observation:
        return Observation(attempt_id=self.attempt_id, observed=observed, evidence=evidence, **more)

    def _ask(self, field: str, body: JsonValue, record: object = None) -> Any:
        return self.asks[field](body, record) if field in self.asks else None

    def _holds(self, field: str, body: JsonValue, record: object) -> bool:
        if not isinstance(answer := self._ask(field, body, record), bool):
            raise ReadError(f"{field} must give true or false")
        return answer

    def _reference(self, field: str, body: JsonValue) -> str | None:
        text, limit = self._ask(field, body), MAX_FINALITY_REF_LENGTH
        if not isinstance(text, str | None) or len(text or "") > limit:
            raise ReadError(f"{field} must give null or a string of at most {limit} characters")
        return text if text and text.strip() else None


def _reads_body(criteria: Criteria | None, *fields: str) -> bool:
    sources = expressions_of(criteria) if criteria else {}
    return any("body" in expression(each, sources[each]).used for each in fields if each in sources)


def _where(record: object) -> str:
    return f" on line {record.line}" if isinstance(record, Row) and record.line else ""


def _explained(error: CelError, program: Program, record: object) -> str:
    """With the line and the column, if the record has them."""
    faults = record.faults if isinstance(record, Row) else {}
    columns = sorted(program.syntax.members_named("record") & set(faults)) if faults else []
    # It may have passed the whole record on.
    columns = columns or (list(faults) if NOT_JSON in str(error) else [])
    if columns:
        return f"{program.field} failed: {faults[columns[0]]}"
    return f"{error}{_where(record)}"
