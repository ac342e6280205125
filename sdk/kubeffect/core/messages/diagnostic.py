"""Something that is wrong with a manifest, as lint prints it and a `Ready` condition holds it."""

from dataclasses import dataclass
from enum import StrEnum

from kubeffect.core.messages.display import visible


class Code(StrEnum):
    """These are public: users filter on them, and some are the reason of a condition or a stop."""

    # Of files, and of what the API server would refuse.
    UNREADABLE_FILE = "UnreadableFile"
    NOTHING_TO_CHECK = "NothingToCheck"
    NOT_RENDERED = "NotRendered"
    MISLEADING_YAML = "MisleadingYaml"
    DUPLICATE_OBJECT = "DuplicateObject"
    RECORD_IN_MANIFEST = "RecordInManifest"
    UNKNOWN_KIND = "UnknownKind"
    UNKNOWN_FIELD = "UnknownField"
    MISSING_FIELD = "MissingField"
    INVALID_VALUE = "InvalidValue"

    # Of a policy or a verifier that is not Ready.
    INVALID_EXPRESSION = "InvalidExpression"
    INVALID_TEMPLATE = "InvalidTemplate"
    POLICY_TIE = "PolicyTie"
    POLICY_UNREADABLE = "PolicyUnreadable"
    VERIFIER_MISSING = "VerifierMissing"
    VERIFIER_NOT_READY = "VerifierNotReady"
    VERIFIER_TOO_WEAK = "VerifierTooWeak"

    # Of settings that work, but hardly as they were meant.
    ARGUMENT_NOT_RECORDED = "ArgumentNotRecorded"
    PLACEHOLDER_NOT_RECORDED = "PlaceholderNotRecorded"
    UNREACHABLE_RULE = "UnreachableRule"
    BLIND_APPROVAL = "BlindApproval"
    SHORT_RETENTION = "ShortRetention"
    SHORT_ABSENCE_WINDOW = "ShortAbsenceWindow"
    NO_COMPLETE = "NoComplete"
    UNUSED_SETTING = "UnusedSetting"
    SILENT_DOUBTS = "SilentDoubts"
    PLAIN_CREDENTIAL = "PlainCredential"
    NOT_ENFORCED = "NotEnforced"

    # Of a proxy's routes.
    NO_POLICY = "NoPolicy"
    ROUTE_MISMATCH = "RouteMismatch"
    SHARED_KEY = "SharedKey"

    # Of a policy that does not meet a profile.
    PROFILE_NEEDS_VERIFIER = "effect_verifier_missing"
    PROFILE_NEEDS_STRENGTH = "effect_strength_insufficient"
    PROFILE_NEEDS_ENFORCING = "policy_not_enforced"


@dataclass(frozen=True)
class Diagnostic:
    code: Code
    field: str
    """A path such as `spec.actions[1]`. It is empty for a whole object or file."""
    message: str
    file: str = ""
    line: int | None = None

    @property
    def text(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return visible(f"{place}: {self.text}") if place else self.text
