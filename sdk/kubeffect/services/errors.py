"""How a service says that it did not change an Effect, or does not know whether it will."""

from kubeffect.api.effect import Effect
from kubeffect.core.messages.display import visible
from kubeffect.core.messages.subject import Subject
from kubeffect.errors import ChangeRefused, OperatorTimeout

OPERATOR_IS_SILENT = (
    "The operator has not answered, and may be down or busy. It will still take up what was written"
)


def refused(effect: Effect, reason: str, message: str) -> ChangeRefused:
    return _subject(effect).error(ChangeRefused, reason, visible(message))


def unknown_key(subject: Subject) -> ChangeRefused:
    message = "No call has used this key. Check that it is a key, and not an Effect's name."
    command = f"kubeffect list --all -n {subject.namespace}"
    return subject.error(ChangeRefused, "NotFound", message, command)


def timed_out(
    effect: Effect, reason: str = "NoAnswer", what: str = OPERATOR_IS_SILENT
) -> OperatorTimeout:
    message = f"{what}, and it is safe to ask again."
    doctor = f"kubeffect doctor -n {effect.metadata.namespace}"
    return _subject(effect).error(OperatorTimeout, reason, message, doctor)


def _subject(effect: Effect) -> Subject:
    return Subject(effect.metadata.namespace, effect.metadata.name, effect.spec.key)
