"""What a verifier is given, and what it answers."""

from pydantic import Field, JsonValue

from kubeffect.api.base import Json, Model, TextEnum

BINDING_VARIABLE = "KUBEFFECT_BINDING"
# For a built-in kind, in place of that: a file with a list of them.
BINDINGS_VARIABLE = "KUBEFFECT_BINDINGS"
VERIFIER_VARIABLE = "KUBEFFECT_VERIFIER"
OUTPUT_VARIABLE = "KUBEFFECT_OUTPUT"
# "false" if the answer must hold no result: whoever may read pods can read an answer.
STORE_RESULT_VARIABLE = "KUBEFFECT_STORE_RESULT"
DEFAULT_OUTPUT = "/dev/termination-log"
# The kubelet cuts a termination message here.
MAX_OBSERVATION_BYTES = 4096
MAX_EVIDENCE_LENGTH = 512
MAX_FINALITY_REF_LENGTH = 256


class Binding(Model):
    """The attempt that a verifier is asked about."""

    action: str
    key: str
    attempt_id: str
    idempotency_key: str
    arguments: Json = Field(default_factory=dict)
    facts: Json = Field(default_factory=dict)

    def variables(self) -> Json:
        """The attempt, under the names that expressions and placeholders use."""
        return {
            "args": self.arguments,
            "facts": self.facts,
            "key": self.key,
            "action": self.action,
            "attemptId": self.attempt_id,
            "idempotencyKey": self.idempotency_key,
        }


class Observed(TextEnum):
    PRESENT = "present"
    ABSENT = "absent"
    CONFLICTING = "conflicting"
    UNKNOWN = "unknown"


class Observation(Model):
    """A verifier's answer. `result` counts only if it is set: `null` is a result too."""

    attempt_id: str
    observed: Observed
    finality_ref: str | None = None
    finality_for: str | None = None
    """The attempt id or the idempotency key that the provider's refusal itself carries."""
    needs_finality_ref: bool = False
    """The absence rests on `finality_ref` alone: without that, it would have been `unknown`."""
    evidence: JsonValue = None
    result: JsonValue = None

    def to_dict(self) -> Json:
        return self.model_dump(mode="json", exclude_unset=True)
