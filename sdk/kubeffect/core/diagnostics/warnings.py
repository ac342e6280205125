"""Settings that the operator accepts, and that their author is unlikely to have meant."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal

from kubeffect.api.policy import (
    Decision,
    EffectPolicy,
    EffectPolicySpec,
    OnDoubt,
    Rule,
    Verification,
    When,
)
from kubeffect.api.times import format_duration
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core.cel.program import CelError
from kubeffect.core.effects.secrets import is_credential_header
from kubeffect.core.messages.diagnostic import Code, Diagnostic
from kubeffect.core.verification.completeness import NO_COMPLETE, lacks_complete
from kubeffect.core.verification.expressions import (
    OF_ATTEMPT,
    expression,
    expressions_of,
    sources_of,
)
from kubeffect.core.verification.source_validation import templates_of
from kubeffect.core.verification.templates import placeholders

SHORTEST_SAFE_WINDOW = timedelta(minutes=1)
SHORTEST_LIKELY_RETENTION = timedelta(hours=1)

_Read = tuple[str, str, bool]
"""An argument's path, the field that reads it, and whether a fact may be meant instead."""

_THRESHOLD = re.compile(r"([\w.]+) ?([<>])(=?) ?(-?[0-9]+(?:\.[0-9]+)?)")


def on_policy(policy: EffectPolicy, verifier: EffectVerifier | None) -> Iterator[Diagnostic]:
    """`verifier` is the one that the policy names, if it is known."""
    if policy.spec.observes:
        message = "every call runs, and nothing is protected. Remove it to enforce the policy."
        yield Diagnostic(Code.NOT_ENFORCED, "spec.mode", message)
    if policy.spec.on_doubt is OnDoubt.SILENT and policy.spec.verifier:
        message = (
            "callers carry on before the verifier has answered, and nobody is told if it cannot. "
            "Silent is for calls that nothing can look up. Remove it."
        )
        yield Diagnostic(Code.SILENT_DOUBTS, "spec.onDoubt", message)
    yield from _unreachable_rules(policy.spec.rules or ())
    yield from _blind_approvals(policy.spec)
    yield from _short_retention(policy.spec, verifier)
    yield from _unused_settings(policy.spec)
    yield from _unrecorded(policy.spec, verifier)


def on_verifier(verifier: EffectVerifier) -> Iterator[Diagnostic]:
    window = verifier.spec.absence_is_final_after
    if window is not None and window < SHORTEST_SAFE_WINDOW:
        message = (
            "a request can still be on its way after so short a time, and would then be sent "
            f"again. Allow at least {format_duration(SHORTEST_SAFE_WINDOW)}."
        )
        yield Diagnostic(Code.SHORT_ABSENCE_WINDOW, "spec.absenceIsFinalAfter", message)
    if lacks_complete(verifier.spec):
        yield Diagnostic(Code.NO_COMPLETE, "spec.http", NO_COMPLETE)
    for index, header in enumerate(verifier.spec.http.headers if verifier.spec.http else ()):
        if header.value and is_credential_header(header.name):
            message = "anyone who can read the verifier can read this. Use valueFrom and a Secret."
            yield Diagnostic(Code.PLAIN_CREDENTIAL, f"spec.http.headers[{index}].value", message)


def _unreachable_rules(rules: Sequence[Rule]) -> Iterator[Diagnostic]:
    conditions = [(rule.when or "true").strip() for rule in rules]
    for index, condition in enumerate(conditions):
        first = next((n for n in range(index) if _covers(conditions[n], condition)), None)
        if first is not None:
            message = f"rules[{first}] comes first and matches all that this does. Reorder them."
            yield Diagnostic(Code.UNREACHABLE_RULE, f"spec.rules[{index}]", message)
        elif condition == "false":
            yield Diagnostic(Code.UNREACHABLE_RULE, f"spec.rules[{index}]", "it is never true.")


def _covers(earlier: str, later: str) -> bool:
    """Whether `earlier` surely holds wherever `later` does."""
    if earlier in ("true", later):
        return True
    wide, narrow = _THRESHOLD.fullmatch(earlier), _THRESHOLD.fullmatch(later)
    if not (wide and narrow) or wide.group(1, 2) != narrow.group(1, 2):
        return False
    bound, other = Decimal(wide[4]), Decimal(narrow[4])
    if bound == other:
        return bool(wide[3]) or not narrow[3]
    return bound < other if wide[2] == ">" else bound > other


def _blind_approvals(spec: EffectPolicySpec) -> Iterator[Diagnostic]:
    for index, rule in enumerate(spec.rules or ()):
        if rule.decision is Decision.REQUIRE_APPROVAL and not spec.record:
            message = "an approver would see no arguments. List those that matter in record."
            yield Diagnostic(Code.BLIND_APPROVAL, f"spec.rules[{index}].decision", message)


def _short_retention(
    spec: EffectPolicySpec, verifier: EffectVerifier | None
) -> Iterator[Diagnostic]:
    if spec.retain is not None and spec.retain < SHORTEST_LIKELY_RETENTION:
        message = (
            "it is under an hour (m is minutes), and a call that is repeated later runs again. "
            "For 30 days, write 720h."
        )
        yield Diagnostic(Code.SHORT_RETENTION, "spec.retain", message)
        return
    if spec.retain is None or spec.verification is None:
        return
    is_scheduled = spec.verification.when is not When.ON_REQUEST or _sets_schedule(spec)
    waits = spec.verification.schedule if is_scheduled else ()
    window = verifier.spec.absence_is_final_after if verifier else None
    spans = {
        "the verification schedule": sum(waits, timedelta()),
        "the verifier's absenceIsFinalAfter": window or timedelta(),
    }
    longest = max(spans, key=spans.__getitem__)
    if spec.retain < spans[longest]:
        message = (
            f"it is shorter than {longest}, {format_duration(spans[longest])}. A record could be "
            "deleted, and its call run again, before the provider has caught up. Keep it longer."
        )
        yield Diagnostic(Code.SHORT_RETENTION, "spec.retain", message)


def _sets_schedule(spec: EffectPolicySpec) -> bool:
    default = Verification.model_fields["schedule"].default
    return spec.verification is not None and spec.verification.schedule != default


def _unused_settings(spec: EffectPolicySpec) -> Iterator[Diagnostic]:
    if spec.verification and spec.verification.when is When.ON_REQUEST and _sets_schedule(spec):
        message = "nothing is scheduled under `when: OnRequest`. Set when to OnDoubt or Always."
        yield Diagnostic(Code.UNUSED_SETTING, "spec.verification.schedule", message)
    decisions = {rule.decision for rule in spec.rules or ()}
    if spec.approvals and Decision.REQUIRE_APPROVAL not in decisions:
        message = "no call waits for approval. Add a rule with `decision: RequireApproval`."
        yield Diagnostic(Code.UNUSED_SETTING, "spec.approvals", message)
    if spec.lease > spec.max_duration:
        message = f"maxDuration ends every lease after {format_duration(spec.max_duration)}."
        yield Diagnostic(Code.UNUSED_SETTING, "spec.lease", f"{message} Raise that, or lower this.")


def _unrecorded(spec: EffectPolicySpec, verifier: EffectVerifier | None) -> Iterator[Diagnostic]:
    read = list(_read_by_verifier(verifier)) if verifier else []
    for index, link in enumerate(spec.links or ()):
        read += _read_by_template(link.url, f"spec.links[{index}].url")
    for path, reader, may_be_fact in read:
        if any(_holds(recorded, path) or _holds(path, recorded) for recorded in spec.record or ()):
            continue
        message = f"it lacks {path}, which {reader} reads. Add it"
        if may_be_fact:
            message += f", or write {{facts.{path}}} there if the executor binds it."
            yield Diagnostic(Code.PLACEHOLDER_NOT_RECORDED, "spec.record", message)
        else:
            yield Diagnostic(Code.ARGUMENT_NOT_RECORDED, "spec.record", f"{message}.")


def _read_by_verifier(verifier: EffectVerifier) -> Iterator[_Read]:
    whose = f"of the EffectVerifier {verifier.metadata.name}"
    for where, source in sources_of(verifier.spec).items():
        for field, template in templates_of(source).items():
            yield from _read_by_template(template or "", f"{where}.{field} {whose}")
        for field, text in expressions_of(source).items():
            with suppress(CelError):  # One that does not compile is reported as that.
                for name in expression(field, text).syntax.fields_needed("args"):
                    yield name, f"{where}.{field} {whose}", False


def _read_by_template(template: str, reader: str) -> Iterator[_Read]:
    for name in placeholders(template):
        scope, _, rest = name.partition(".")
        if scope == "args" and rest:
            yield rest, reader, False
        elif scope not in OF_ATTEMPT:
            yield name, reader, True


def _holds(outer: str, inner: str) -> bool:
    return f"{inner}.".startswith(f"{outer}.")
