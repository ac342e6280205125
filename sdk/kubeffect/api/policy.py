"""EffectPolicy: which actions may run, and how."""

import re
from datetime import timedelta
from typing import Annotated, ClassVar, Self

from pydantic import ConfigDict, Field, ValidationError

from kubeffect.api.base import (
    Json,
    Model,
    ObjectName,
    Readiness,
    Resource,
    TextEnum,
    at_least,
    rule,
)
from kubeffect.api.effect import ACTION_PATTERN, MAX_ACTION_LENGTH, MAX_KEY_LENGTH, ApprovalCount
from kubeffect.api.times import Duration
from kubeffect.api.verifier import URL_ORIGIN, Strength

ActionPattern = Annotated[
    str, Field(max_length=MAX_ACTION_LENGTH, pattern=rf"^(\*|{ACTION_PATTERN}\*?)$")
]
ArgumentPath = Annotated[str, Field(max_length=128, pattern=r"^[^.\s{}*]+(\.[^.\s{}*]+)*$")]

_MAX_COUNT = 1_000_000
_REST_OF_A_LINK = r"([/?#]([^\s{}]|\{[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z0-9_]+)*\})*)?"


def matches_action(pattern: str, action: str) -> bool:
    return action.startswith(pattern[:-1]) if pattern.endswith("*") else action == pattern


class When(TextEnum):
    ON_REQUEST = "OnRequest"
    ON_DOUBT = "OnDoubt"
    ALWAYS = "Always"


class Verification(Model):
    model_config = ConfigDict(
        json_schema_extra=rule(
            "has(self.verifier) || (has(self.minStrength) && self.when == 'OnRequest')",
            "spec.verification.verifier is required, except to set only minStrength, for hooks",
        )
    )

    verifier: ObjectName | None = None
    """The EffectVerifier, in this namespace, that reads the truth about these actions."""
    when: When = When.ON_REQUEST
    """OnRequest: check only when asked. OnDoubt: also check each doubt, on the schedule. Always:
    also confirm each call that is claimed from now on and commits."""
    schedule: tuple[Duration, ...] = Field(
        (timedelta(seconds=10), timedelta(minutes=1), timedelta(minutes=10)),
        min_length=1,
        max_length=16,
        json_schema_extra=rule(
            "self.all(wait, duration(wait) >= duration('1s'))", "each wait must be at least 1s"
        ),
    )
    """With OnDoubt or Always, the wait before each check. One more comes just after the verifier's
    absenceIsFinalAfter. After the last, a doubt waits for a person."""
    min_strength: Strength | None = None
    """Weaker evidence, from a verifier or a hook, settles and confirms nothing. From weakest to
    strongest: PersistedState, IndependentSession, IndependentSystem. Omitted: any counts."""


class Decision(TextEnum):
    ALLOW = "Allow"
    DENY = "Deny"
    REQUIRE_APPROVAL = "RequireApproval"


class Mode(TextEnum):
    ENFORCE = "Enforce"
    OBSERVE = "Observe"


class OnDoubt(TextEnum):
    ALERT = "Alert"
    SILENT = "Silent"


class Rule(Model):
    when: str | None = Field(None, min_length=1, max_length=2048)
    """CEL over `args`, `action`, `user` and `context` that gives true or false. Omitted: every
    call."""
    decision: Decision
    """What becomes of a call that matches."""


class Approvals(Model):
    required: ApprovalCount = 1
    """How many different people must approve. The requester is never one of them."""
    expires_after: Duration = Field(timedelta(minutes=15), json_schema_extra=at_least("1s"))
    """How long an approval counts, from when it was given."""


class Link(Model):
    title: str = Field(min_length=1, max_length=64)
    """What the link says, such as `Open in Stripe`."""
    url: str = Field(max_length=2048, pattern=f"^{URL_ORIGIN}{_REST_OF_A_LINK}$")
    """With a verifier's placeholders after the host, such as `{payment_id}` or `{idempotencyKey}`.
    Their values are escaped."""


class EffectPolicySpec(Model):
    model_config = ConfigDict(
        json_schema_extra=rule(
            "!has(oldSelf.key) || (has(self.key) && self.key == oldSelf.key)"
            " || (has(self.replacesKey) && self.replacesKey == oldSelf.key)",
            "key cannot be changed or removed: under new keys, recorded calls would run again. "
            "If you mean to, as after a typo, name the old key in replacesKey",
        )
    )

    actions: tuple[ActionPattern, ...] = Field(min_length=1, max_length=64)
    """The actions that this policy allows: exact names, or prefixes that end in `*`. Among
    policies an exact name wins, then the longest prefix. A tie denies."""
    mode: Mode | None = None
    """Observe: nothing is protected. Every call runs, and what Enforce would have done is counted.
    Omitted: Enforce."""
    key: str | None = Field(None, min_length=1, max_length=MAX_KEY_LENGTH)
    """The key that calls must have, as a template such as `refund:{request_id}`. A call with
    another is denied. Once set, it is changed or removed only with replacesKey."""
    replaces_key: str | None = Field(None, min_length=1, max_length=MAX_KEY_LENGTH)
    """The key that this update changes or removes, exactly as it was. Calls that were recorded
    under the old key would run again under the new one. It has no other effect."""
    record: tuple[ArgumentPath, ...] | None = Field(None, max_length=32)
    """The arguments to store on the Effect, for people and verifiers. `order.id` stores one field
    of an argument. All others are stored only as part of a digest."""
    lease: Duration = Field(timedelta(seconds=60), json_schema_extra=at_least("1s"))
    """How long a silent worker is trusted to be running. A live worker renews it."""
    max_duration: Duration = Field(timedelta(hours=1), json_schema_extra=at_least("1s"))
    """How long after its claim an attempt's lease lapses, even if its worker is alive."""
    max_attempts: int | None = Field(None, ge=1, le=_MAX_COUNT)
    """How many attempts one key may have. Omitted: no limit."""
    store_result: bool = True
    """Whether to store the result for replay. If false, a later caller gets AlreadyCommitted."""
    rules: tuple[Rule, ...] | None = Field(None, min_length=1, max_length=64)
    """The first rule that matches decides. A call is denied if none matches, or if one fails
    before that. Omitted: every call is allowed."""
    paused: bool = False
    """Whether to refuse new attempts. Replays, reports and verification go on."""
    pause_after: int | None = Field(None, ge=1, le=_MAX_COUNT)
    """Refuse new attempts while status.doubts is at least this. Omitted: never."""
    approvals: Approvals | None = None
    """What a rule's RequireApproval takes. Omitted: one approval, which counts for 15m."""
    verification: Verification | None = None
    """How to check what happened."""
    on_doubt: OnDoubt | None = None
    """Silent: for calls that nothing can look up. A doubt keeps its key blocked, asks for no
    attention, and callers get the reason GivenUp. It holds for new attempts. Omitted: Alert."""
    links: tuple[Link, ...] | None = Field(None, max_length=8)
    """Where a person can look a call up, such as the provider's dashboard. The inbox and
    `kubeffect show` fill them in for each Effect."""
    retain: Duration | None = Field(None, json_schema_extra=at_least("1s"))
    """How long after its last activity a settled Effect is deleted. Deletion re-arms the key: a
    later call with it runs again. Omitted: Effects are kept for ever."""

    @property
    def observes(self) -> bool:
        return self.mode is Mode.OBSERVE

    @property
    def verifier(self) -> str | None:
        return self.verification.verifier if self.verification else None

    @property
    def approval_terms(self) -> Approvals:
        return self.approvals or Approvals()

    @property
    def confirms_commits(self) -> bool:
        return self.verification is not None and self.verification.when is When.ALWAYS

    @property
    def min_strength(self) -> Strength | None:
        return self.verification.min_strength if self.verification else None


class PolicyStatus(Readiness):
    doubts: int | None = Field(None, ge=0)
    """How many Effects of these actions need attention for an unknown outcome, a lapsed lease or a
    conflict, or are in doubt under `onDoubt: Silent`, when the operator last counted."""


class EffectPolicy(Resource):
    """Allows actions to run in this namespace. An action that no policy names is denied."""

    plural: ClassVar[str] = "effectpolicies"

    kind: str = "EffectPolicy"
    spec: EffectPolicySpec
    """The actions, and their settings."""
    status: PolicyStatus = PolicyStatus()
    """What the operator found wrong with it, its doubts, and the condition Paused if it is."""

    @classmethod
    def from_list(cls, item: Json) -> Self:
        """One that cannot be read still holds its actions, and has an unknown field."""
        try:
            return cls.model_validate(item)
        except ValidationError as error:
            where = ".".join(step for step in error.errors()[0]["loc"] if isinstance(step, str))
        actions = [_widened(pattern) for pattern in item.get("spec", {}).get("actions", ["*"])]
        spec = EffectPolicySpec.model_construct(actions=tuple(actions))
        spec.__pydantic_extra__ = {where.removeprefix("spec."): None}
        try:
            status = PolicyStatus.model_validate(item.get("status", {}))
        except ValidationError:
            status = PolicyStatus()
        return cls(metadata=item["metadata"], spec=spec, status=status)


def _widened(pattern: object) -> str:
    """A pattern of an unknown form holds all that starts as it does."""
    start = re.match(ACTION_PATTERN, pattern) if isinstance(pattern, str) else None
    if start is None:
        return "*"
    return start[0] if start[0] == pattern else f"{start[0]}*"
