"""What an answer means for the record, whether a Job gave it, a hook, or a provider unasked."""

import json
from dataclasses import dataclass
from datetime import datetime

from kubeffect.api.effect import (
    MAX_RESULT_BYTES,
    Check,
    Effect,
    Entry,
    Evidence,
    Source,
    State,
    Verdict,
)
from kubeffect.api.observation import (
    MAX_EVIDENCE_LENGTH,
    MAX_FINALITY_REF_LENGTH,
    Observation,
    Observed,
)
from kubeffect.core.effects import history, reports
from kubeffect.core.effects.arguments import printable
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.resolutions import has_rejected_commit
from kubeffect.core.effects.transitions import (
    NOT_ACTED,
    advance,
    contradict,
    has_live_lease,
    in_conflict,
    known_state,
)
from kubeffect.core.verification import finality
from kubeffect.core.verification.confirmation import meets
from kubeffect.core.verification.finality import AnyCheck, HookCheck, MissingProof, PushedCheck

_MEANINGS = {
    Reason.PRESENT: (Verdict.CONFIRMED, "found exactly the intended record"),
    Reason.FINALLY_ABSENT: (Verdict.REFUTED, "found no record, and that is final"),
    Reason.CONFLICTING: (Verdict.REFUTED, "found a duplicate or a wrong value"),
    Reason.ABSENT_SO_FAR: (Verdict.INDETERMINATE, "found no record so far, which proves nothing"),
    Reason.TOO_WEAK: (
        Verdict.INDETERMINATE,
        "is below the policy's minStrength, so settled nothing",
    ),
    Reason.UNKNOWN: (Verdict.INDETERMINATE, "could not tell"),
}
_SETTLES_AS = {Reason.PRESENT: State.COMMITTED, Reason.FINALLY_ABSENT: State.FAILED}


@dataclass(frozen=True)
class Finding:
    """What one answer means for the record as it stands."""

    check: AnyCheck
    observation: Observation
    reason: Reason
    missing: MissingProof | None = None
    """Why an absence is not final."""
    objection: str | None = None
    """How it goes against the record, if it does whatever it observed."""

    @property
    def verdict(self) -> Verdict:
        return _MEANINGS[self.reason][0]

    @property
    def headline(self) -> str:
        check, what = self.check, self.objection or _MEANINGS[self.reason][1]
        if isinstance(check, PushedCheck):
            return f"On attempt {check.attempt}, evidence from {check.source} {what}."
        who = f"hook {check.hook}" if isinstance(check, HookCheck) else f"verifier {check.verifier}"
        return f"The {who} {what} for attempt {check.attempt}."

    @property
    def explanation(self) -> str:
        return " ".join(filter(None, (self.headline, self.missing, self.evidence.summary)))

    @property
    def evidence(self) -> Evidence:
        check, observation, summary = self.check, self.observation, self.observation.evidence
        if summary is not None and not isinstance(summary, str):
            summary = json.dumps(summary, separators=(",", ":"))
        return Evidence(
            verifier=check.verifier if isinstance(check, Check) else None,
            hook=check.hook if isinstance(check, HookCheck) else None,
            source=check.source if isinstance(check, PushedCheck) else None,
            strength=check.strength,
            observed=observation.observed,
            verdict=self.verdict,
            read_at=check.started_at,
            finality_ref=printable(observation.finality_ref or "", MAX_FINALITY_REF_LENGTH) or None,
            summary=printable(summary or "", MAX_EVIDENCE_LENGTH) or None,
        )


def weigh(effect: Effect, check: AnyCheck, observation: Observation, now: datetime) -> Finding:
    missing = None
    if observation.observed is Observed.ABSENT:
        missing = finality.missing_proof(effect, check, observation, now)
        reason = Reason.FINALLY_ABSENT if missing is None else Reason.ABSENT_SO_FAR
        is_disbelieved = missing in (
            MissingProof.OTHER_ATTEMPTS_REFUSAL,
            MissingProof.SEVERAL_WRITES,
        )
        if observation.needs_finality_ref and is_disbelieved:
            reason = Reason.UNKNOWN
    elif observation.observed is Observed.PRESENT and _is_a_later_attempts(effect, check):
        reason = Reason.UNKNOWN
    else:
        reason = Reason(observation.observed.capitalize())
    is_too_weak = reason in _SETTLES_AS and not meets(check.strength, check.min_strength)
    # However weak, evidence against the record is for a person to weigh.
    if is_too_weak and not _contradicts(effect, check, reason, now):
        reason = Reason.TOO_WEAK
    return Finding(check, observation, reason, missing)


def _is_a_later_attempts(effect: Effect, check: AnyCheck) -> bool:
    """A slow read found one record, and the attempt that it asked about is known to have none."""
    latest, state = effect.spec.attempt.number, effect.status.state
    if isinstance(check, PushedCheck) or latest == check.attempt or state in NOT_ACTED:
        return False
    entries = history.entries_of(effect, check.attempt)
    if any(e.reason == Reason.FINALLY_ABSENT and _kind(e) == "pushed" for e in entries):
        return True
    has_committed = latest == check.attempt + 1 and state is State.COMMITTED
    return has_committed and reports.was_never_started(effect, check.attempt)


def _contradicts(effect: Effect, check: AnyCheck, reason: Reason, now: datetime) -> bool:
    state, attempt = known_state(effect, now), check.attempt
    if reason is Reason.PRESENT:
        # A request keeps its number when it starts, so an earlier read may have seen another's act.
        starts = () if isinstance(check, PushedCheck) else effect.status.history
        started_since = any(e.approved and e.at > check.started_at for e in starts)
        return state in NOT_ACTED or attempt != effect.spec.attempt.number or started_since
    if reason is Reason.FINALLY_ABSENT:
        return state is State.COMMITTED or (state is State.AMBIGUOUS and _was_seen(effect, attempt))
    return reason is Reason.CONFLICTING


def _was_seen(effect: Effect, attempt: int) -> bool:
    """Weak evidence, or a person's rejected word: too little to commit it, too much to free it."""
    return history.was_sighted(effect, attempt) or has_rejected_commit(effect, attempt)


def with_finding(
    effect: Effect, finding: Finding, user: str, now: datetime, *, store_result: bool
) -> Effect:
    entry, reason = _entry(effect, finding, user, now), finding.reason
    result = (
        _result_text(finding.observation) if store_result and reason is Reason.PRESENT else None
    )
    contradicts = _contradicts(effect, finding.check, reason, now)
    is_in_doubt = known_state(effect, now) is State.AMBIGUOUS and not in_conflict(effect)
    if is_in_doubt and reason in _SETTLES_AS and not contradicts:
        return advance(effect.with_status(result=result), entry.replace(state=_SETTLES_AS[reason]))
    is_news = _is_news(effect, entry)
    # Nobody can ask for pushed evidence again, so its result is kept: for callers if there is no
    # other, and for the person whom it calls in.
    is_needed = _lacks_result(effect, entry.attempt) or (contradicts and not in_conflict(effect))
    if isinstance(finding.check, PushedCheck) and result and is_needed:
        call = history.arguments_of(effect, entry.attempt)
        entry, is_news = history.with_arguments(entry.replace(result=result), call), True
    if contradicts and (is_news or not in_conflict(effect)):
        return contradict(effect, entry, finding.headline)
    return advance(effect, entry, listed=is_news)


def _lacks_result(effect: Effect, attempt: int) -> bool:
    listed = (entry.result for entry in history.entries_of(effect, attempt))
    return effect.status.result is None and not any(listed)


def _entry(effect: Effect, finding: Finding, user: str, now: datetime) -> Entry:
    attempt, found = finding.check.attempt, finding.evidence
    if finding.reason is Reason.FINALLY_ABSENT:  # Why a silent worker no longer matters.
        if finality.is_aborted_transaction(finding.check, finding.observation):
            found = found.replace(transaction_aborted=True)
        elif gone := history.worker_gone(effect):
            found = found.replace(worker_gone_at=gone.at, worker_gone_by=gone.by)
    elif found.source and finding.missing and has_live_lease(effect, now):
        found = found.replace(under_lease=finality.is_refused(effect, finding.observation) or None)
    entry = history.new_entry(effect, Source.VERIFIER, finding.reason, user, now)
    if finding.reason is Reason.PRESENT and attempt != effect.spec.attempt.number:
        entry = history.with_arguments(entry, history.arguments_of(effect, attempt))
    return entry.replace(attempt=attempt, evidence=found)


def _result_text(observation: Observation) -> str | None:
    if "result" not in observation.model_fields_set:
        return None
    text = json.dumps(observation.result, separators=(",", ":"))
    return text if len(text) <= MAX_RESULT_BYTES else None


def _is_news(effect: Effect, entry: Entry) -> bool:
    # Apart, so that one kind of answer never keeps another out of the history.
    peers = [e for e in effect.status.history if _kind(e) == _kind(entry)]
    is_first = all(_gist(e) != _gist(entry) for e in peers)
    verdict = _MEANINGS[Reason(entry.reason)][0]
    if verdict is not Verdict.INDETERMINATE and _kind(entry) == "pushed":
        return is_first  # It comes in any order, so the last to arrive is not the last word.
    if verdict is not Verdict.INDETERMINATE:
        # A repeat is news again once the opposite was found, since the last word is what stands.
        found = history.evidence_of(effect, entry.attempt)
        definite = [e.verdict for e in found if e.verdict is not Verdict.INDETERMINATE]
        return is_first or definite[-1] is not verdict
    if entry.reason == Reason.TOO_WEAK or (entry.evidence and entry.evidence.under_lease):
        return is_first
    if _kind(entry) != "verifier" and not is_first:
        return False  # A hook is asked at every retry, and a webhook comes again.
    verdicts = [e.evidence.verdict for e in peers if e.evidence]
    return verdicts.count(Verdict.INDETERMINATE) < history.LISTED_INCONCLUSIVE_CHECKS


def _gist(entry: Entry) -> object:
    found = entry.evidence
    said = found and (found.observed, found.strength, found.under_lease and found.finality_ref)
    return entry.attempt, entry.reason, said


def _kind(entry: Entry) -> str:
    found = entry.evidence
    return "hook" if found and found.hook else "pushed" if found and found.source else "verifier"
