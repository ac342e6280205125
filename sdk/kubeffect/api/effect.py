"""Effect: the record of one outside call."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, WithJsonSchema

from kubeffect.api.base import (
    ATOMIC,
    GROUP,
    Conditions,
    Model,
    ObjectName,
    OpenObject,
    Resource,
    TextEnum,
    rule,
)
from kubeffect.api.batching import Batch
from kubeffect.api.observation import MAX_EVIDENCE_LENGTH, MAX_FINALITY_REF_LENGTH, Observed
from kubeffect.api.times import Moment, Timestamp
from kubeffect.api.verifier import Strength
from kubeffect.api.worker import Worker, WorkerGone

RECONCILE_ANNOTATION = f"{GROUP}/reconcile"

ACTION_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._:/-]*"
MAX_ACTION_LENGTH = 128
MAX_KEY_LENGTH = 1024
MAX_RESULT_BYTES = 16 * 1024
MAX_MESSAGE_LENGTH = 1024
MAX_REQUEST_LENGTH = 128
MAX_HISTORY = 128
MAX_ARGUMENT_PATHS = 64
MAX_ARGUMENT_PATH_LENGTH = 128
MAX_HOOK_LENGTH = 253
MAX_SOURCE_LENGTH = 253
MAX_APPROVERS = 32
MAX_APPROVALS_REQUIRED = 8
MAX_APPROVAL_REASON_LENGTH = 256
MAX_IDEMPOTENCY_KEY_LENGTH = 255
MAX_CONTEXT_BYTES = 2 * 1024
MAX_CAUSES = 16

User = Annotated[str, Field(min_length=1, max_length=512)]
AttemptNumber = Annotated[int, Field(ge=1)]
Token = Annotated[str, Field(min_length=1, max_length=128)]
IdempotencyKey = Annotated[str, Field(min_length=1, max_length=MAX_IDEMPOTENCY_KEY_LENGTH)]
Code = Annotated[str, Field(max_length=64)]
Message = Annotated[str, Field(max_length=MAX_MESSAGE_LENGTH)]
ResultText = Annotated[str, Field(max_length=MAX_RESULT_BYTES)]
ApprovalCount = Annotated[int, Field(ge=1, le=MAX_APPROVALS_REQUIRED)]
Request = Annotated[str, Field(max_length=MAX_REQUEST_LENGTH)]

# The API server's date-time alone admits the year 0, which Python cannot read.
_WHOLE_UTC_SECONDS = r"^[1-9][-0-9]{9}T[:0-9]{8}Z$"


class State(TextEnum):
    PENDING_APPROVAL = "PENDING_APPROVAL"
    EXECUTING = "EXECUTING"
    COMMITTED = "COMMITTED"
    FAILED = "FAILED"
    AMBIGUOUS = "AMBIGUOUS"


class Attention(TextEnum):
    OUTCOME_UNKNOWN = "OutcomeUnknown"
    LEASE_EXPIRED = "LeaseExpired"
    CONFLICT = "Conflict"
    AWAITING_APPROVAL = "AwaitingApproval"


class Source(TextEnum):
    CALLER = "Caller"
    EXECUTOR = "Executor"
    VERIFIER = "Verifier"
    RESOLUTION = "Resolution"
    RESTORE = "Restore"
    APPROVER = "Approver"


class Verdict(TextEnum):
    CONFIRMED = "confirmed"
    REFUTED = "refuted"
    INDETERMINATE = "indeterminate"


class FullArguments(Model):
    model_config = ConfigDict(json_schema_extra=ATOMIC)

    paths: tuple[Annotated[str, Field(max_length=MAX_ARGUMENT_PATH_LENGTH)], ...] = Field(
        max_length=MAX_ARGUMENT_PATHS
    )
    """The declared names that the call had, such as `order.amount`, defaults included."""
    digest: Token
    """One SHA-256 digest over the values at all of those paths."""


class Digests(Model):
    arguments_digest: Token
    """As in `spec.attempt`."""
    full_arguments: FullArguments | None = None
    """As in `spec.attempt`."""
    idempotency_key: IdempotencyKey | None = None
    """The key that these arguments get again, because the provider may know them by it."""


class AttemptSpec(Model):
    number: AttemptNumber
    """Counts from 1."""
    id: Token
    """Random, and new at every claim. It tells a caller that a claim is its own."""
    by: User
    """The authenticated user who made the claim."""
    host: str | None = Field(None, max_length=253)
    """The host name that the worker reported. In a cluster that is its pod."""
    worker: Worker | None = None
    """The process that made the claim. Without it, nobody can know that the worker is gone."""
    caller: Token | None = None
    """Through a proxy that tells its callers apart: a salted hash of the headers that do."""
    trace_id: str | None = Field(None, max_length=32, pattern="^[0-9a-f]{32}$")
    """The id of the OpenTelemetry trace that the call was part of, if it was traced."""
    arguments_digest: Token
    """A SHA-256 digest of the call's arguments, without those that are at their default. It is
    `any` on a seeded Effect, which replays for any arguments."""
    full_arguments: FullArguments | None = None
    """The arguments with their defaults. A repeat must agree on these."""
    arguments: OpenObject | None = None
    """The arguments that the policy's `record` names."""
    context: str | None = Field(None, max_length=MAX_CONTEXT_BYTES)
    """What the caller gave to `kubeffect.context`, as JSON text. It is the caller's own word."""
    idempotency_key: IdempotencyKey
    """The key for the provider. It stays the same while any attempt may have used it."""
    policy: ObjectName | None = None
    """The EffectPolicy that allowed the attempt."""
    policy_generation: int | None = None
    """That policy's generation at the time."""
    confirm: bool | None = None
    """Whether that policy had `verification.when: Always`, so that a commit is to be confirmed."""
    silent: bool | None = None
    """Whether that policy had `onDoubt: Silent`, so that a doubt is given up at once."""
    approvals_required: ApprovalCount | None = None
    """How many people must approve it before it starts. Absent if the policy asked for none."""
    compensates: ObjectName | None = None
    """On an undo: the name of the committed Effect that it undoes."""
    would_refuse: Code | None = None
    """Under `mode: Observe`: the reason for which Enforce would not have started this attempt."""


class Approval(Model):
    attempt: AttemptNumber
    """The attempt whose arguments you read: `spec.attempt.number`."""
    decision: Literal["Approve", "Deny"]
    """Approve: it may run once. Deny: these arguments never run under this key."""
    # One spelling for each moment, so that no other client's write seems to change it.
    at: Annotated[
        Moment,
        WithJsonSchema({"type": "string", "format": "date-time", "pattern": _WHOLE_UTC_SECONDS}),
    ]
    """The time now, as `date -u +%FT%TZ` prints it. An approval expires, counting from here."""
    reason: str | None = Field(None, max_length=MAX_APPROVAL_REASON_LENGTH)
    """Why. It is kept in the history."""


class Approved(Model):
    requested_by: User
    """Who made the request."""
    approvals: dict[str, Approval] = Field(max_length=MAX_APPROVALS_REQUIRED)
    """The approvals that were used, by user name."""


class Resolution(Model):
    model_config = ConfigDict(
        json_schema_extra=rule(
            "(!has(self.result) || self.outcome == 'COMMITTED')"
            " && (self.outcome == 'FAILED' || !(self.?newIdempotencyKey.orValue(false)"
            " || self.?permanent.orValue(false)))",
            "result goes only with COMMITTED, and newIdempotencyKey and permanent only with FAILED",
        )
    )

    attempt: AttemptNumber
    """The attempt that you looked into: `spec.attempt.number`."""
    outcome: Literal["COMMITTED", "FAILED", "AMBIGUOUS"]
    """COMMITTED: it happened. FAILED: it did not and never will, so the call may run again.
    AMBIGUOUS: you looked and cannot tell; the key stays blocked."""
    by: User
    """Your user name, as `kubectl auth whoami` prints it."""
    reason: Message = Field(min_length=1)
    """How you know. It is kept in the history."""
    result: ResultText | None = None
    """With COMMITTED: the result for later callers, as JSON text. It may add or correct the
    result of an Effect that is already COMMITTED."""
    new_idempotency_key: bool | None = None
    """With FAILED: give the next attempt a new idempotency key, for a provider that has cached
    an error under the old one. The Effect may already be FAILED."""
    permanent: bool | None = None
    """With FAILED: these arguments are not tried again. The Effect may already be FAILED."""
    seen: int | None = Field(None, ge=0)
    """How many entries `status.history` had when you read it. Required on a Conflict."""


class Mirror(Model):
    ledger: Token
    """The id of the database that keeps the record."""
    row: Token
    """The record's id there."""


class Shown(Model):
    version: Token
    """The version of the row that is shown."""
    request: Request | None = None
    """That row's reconcile annotation. Any other value here is a message."""
    approvals: dict[str, Approval] | None = Field(None, max_length=MAX_APPROVERS)
    """That row's approvals. Any change to them in `spec.approvals` is a message."""
    kept_until: Timestamp
    """After this, the mirror is deleted if its row needs nobody."""


class EffectSpec(Model):
    action: str = Field(max_length=MAX_ACTION_LENGTH, pattern=f"^{ACTION_PATTERN}$")
    """What kind of call this is, such as `stripe.refund`. Immutable."""
    key: str = Field(min_length=1, max_length=MAX_KEY_LENGTH)
    """The call's business identity, unique in the namespace across actions. Immutable."""
    attempt: AttemptSpec
    """The latest attempt. Only the next claim replaces it."""
    resolution: Resolution | None = None
    """A person's word on what happened. The operator records or rejects it, and removes it."""
    approvals: dict[str, Approval] | None = Field(None, max_length=MAX_APPROVERS)
    """Each approver's word on the request, under their user name as `kubectl auth whoami` prints
    it. The next claim removes them all."""
    mirror: Mirror | None = None
    """On a mirror: the PostgreSQL row that is the record. Immutable. The operator carries a
    resolution, an approval or a reconcile annotation there, and only then does it count."""


class Evidence(Model):
    verifier: ObjectName | None = None
    """The EffectVerifier that was asked. Absent if a hook was, or the evidence was pushed."""
    hook: str | None = Field(None, max_length=MAX_HOOK_LENGTH)
    """The application's own function that was asked, in the caller's process."""
    source: str | None = Field(None, max_length=MAX_SOURCE_LENGTH)
    """On evidence that was pushed: where it came from, such as a webhook."""
    strength: Strength
    """How independent its source is."""
    observed: Observed
    """What it saw."""
    verdict: Verdict
    """What that means for the attempt."""
    read_at: Timestamp
    """The read began no earlier than this."""
    finality_ref: str | None = Field(None, max_length=MAX_FINALITY_REF_LENGTH)
    """The provider's own word that the call will never take effect."""
    under_lease: bool | None = None
    """That word was pushed while the worker could still send, so it never becomes final."""
    worker_gone_at: Timestamp | None = None
    """On a final absence, if the attempt never reported: `status.workerGone.at`."""
    worker_gone_by: User | None = None
    """With that, `status.workerGone.by`, which the next claim removes."""
    transaction_aborted: bool | None = None
    """On a final absence: PostgreSQL said that the attempt's bound transaction aborted."""
    summary: str | None = Field(None, max_length=MAX_EVIDENCE_LENGTH)
    """Counts, references and hashes from the read, or why it failed."""


class Entry(Model):
    at: Timestamp
    """When, by the API server's clock."""
    by: User
    """Who said so."""
    attempt: AttemptNumber
    """Which attempt it is about."""
    source: Source
    """In what role they spoke."""
    reason: Code
    """What they said, as a stable code."""
    state: State
    """The Effect's state afterwards."""
    message: Message | None = None
    """An exception's type, the text of a NotExecuted, a person's reason, or what a backup held."""
    result: ResultText | None = None
    """The result that came with a late success, a correction or evidence, as JSON text."""
    arguments_digest: Token | None = None
    """The arguments that this late success, backup, denial or permanent refusal is about."""
    full_arguments: FullArguments | None = None
    """The same arguments with their defaults."""
    permanent: bool | None = None
    """On a failure: those arguments are not tried again."""
    replaced: Digests | None = None
    """On a claim with other arguments: those of the attempt before it."""
    replaced_adopted_key: IdempotencyKey | None = None
    """On a claim with another idempotency key: the adopted one, which evidence may yet name."""
    approved: Approved | None = None
    """On the claim that starts a request: who asked, and who approved."""
    evidence: Evidence | None = None
    """What a verifier found."""


class Check(Model):
    job: ObjectName
    """The verifier Job."""
    request: Request | None = None
    """The annotation value that it answers."""
    attempt: AttemptNumber
    """The attempt that it asks about."""
    attempt_id: Token
    """That attempt's id, which the answer must repeat."""
    facts_digest: Token | None = None
    """A digest of the bound facts that the Job was given. Absent if there were none."""
    verifier: ObjectName
    """The EffectVerifier that it runs."""
    strength: Strength
    """That verifier's strength when the Job was made."""
    absence_is_final_after: int | None = Field(None, ge=0)
    """That verifier's window when the Job was made, in seconds."""
    quiet_since: Timestamp | None = None
    """Since when the worker could no longer send, as was known when the Job was made."""
    asks_transaction: bool | None = None
    """Whether the verifier asks PostgreSQL what became of the bound transaction."""
    min_strength: Strength | None = None
    """The policy's minStrength when the Job was made."""
    started_at: Timestamp
    """Just before the Job was created, so before the read began."""
    batch: Batch | None = None
    """How it shares that Job with other checks."""


class Schedule(Model):
    attempt: AttemptNumber
    """The attempt that is being checked."""
    began_at: Timestamp
    """When it came into doubt, or was committed."""
    checks: int = Field(ge=0)
    """How many of the waits in the policy's schedule have had their check."""
    waiting_since: Timestamp
    """When the present wait began."""
    last_read_at: Timestamp | None = None
    """When the last finished check began."""
    next_check_at: Timestamp | None = None
    """When the next check is due. Absent if none is."""


class Answer(Model):
    request: Request
    """The annotation value."""
    verdict: Verdict
    """What was found. A request that could not be served is indeterminate."""
    reason: Code
    """Why, as a stable code."""
    message: Message
    """Why, for a person."""
    at: Timestamp
    """When it was answered."""


class ObservedCalls(Model):
    attempt_id: Token | None = None
    """The latest attempt beside which a call ran unclaimed. Only a person can make it FAILED."""
    last_call_id: Token | None = None
    """Random, and new at every such call. It tells a caller that it has been counted."""
    last_call_at: Timestamp | None = None
    """When the latest such call was counted."""
    would_replay: int | None = Field(None, ge=1)
    """How many would have got the stored result."""
    would_refuse: dict[str, int] | None = Field(None, max_length=MAX_CAUSES)
    """How many would have been refused, by reason. The latest attempt's own `wouldRefuse` is
    added only when another replaces it."""


class Ready(Model):
    attempt_id: Token
    """The attempt whose doubt or request has had its answer."""
    at: Timestamp
    """When it did."""
    approvals_digest: Token | None = None
    """If that answer is in `spec.approvals`: a SHA-256 digest of them."""
    acknowledged: bool
    """Whether the application has taken the work up."""


class EffectStatus(Model):
    state: State
    """PENDING_APPROVAL: requested, and not started. EXECUTING: claimed, and not yet reported.
    COMMITTED: it happened. FAILED: it did not, and may run again. AMBIGUOUS: nobody knows, and
    retries are refused."""
    attention: Attention | None = None
    """Why someone should look at it. Absent if nobody need."""
    lease_expires_at: Timestamp | None = None
    """Until when the attempt's worker is trusted to be running, by the API server's clock. Past
    it, EXECUTING reads as AMBIGUOUS."""
    worker_gone: WorkerGone | None = None
    """That the worker of an attempt that never reported has ended, and so cannot send."""
    ready: Ready | None = None
    """That a call which was held up has its answer, so that the work can go on."""
    result: ResultText | None = None
    """What later callers get, as JSON text."""
    facts: OpenObject | None = None
    """What the executor bound for the verifier before it sent the call."""
    observed: ObservedCalls | None = None
    """The calls that ran under `mode: Observe`, and that Enforce would have stopped."""
    history: tuple[Entry, ...] = Field(default=(), max_length=MAX_HISTORY)
    """What happened, oldest first. Append-only."""
    conditions: Conditions | None = None
    """The conditions that hold now: LeaseExpired, Conflict, FactReplaced, ScheduleEnded,
    ResolutionOvertaken, ResolutionRejected and ResultNotStored."""
    check: Check | None = None
    """The verifier Job that is running."""
    checks: int | None = Field(None, ge=0)
    """How many checks have finished, whether or not the history lists them."""
    schedule: Schedule | None = None
    """How far the checks that the policy schedules have come. Absent once they have an answer."""
    last_handled_reconcile: Answer | None = None
    """The answer to the latest `kubeffect.io/reconcile` annotation."""
    mirror: Shown | None = None
    """On a mirror: what the operator last copied from the row."""


class Effect(Resource):
    """The record of one outside call: what was asked, and what is known of its outcome."""

    plural: ClassVar[str] = "effects"

    kind: str = "Effect"
    spec: EffectSpec
    """What was asked."""
    # The default is what makes an Effect whose status a backup tool dropped read as a doubt.
    status: EffectStatus = EffectStatus(state=State.AMBIGUOUS, attention=Attention.OUTCOME_UNKNOWN)
    """What is known."""

    @property
    def record_id(self) -> str | None:
        """The same for a row and its mirrors, and never for a later record of the key."""
        return self.spec.mirror.row if self.spec.mirror else self.metadata.uid

    def with_status(self, **changes: object) -> Self:
        return self.replace(status=self.status.replace(**changes))
