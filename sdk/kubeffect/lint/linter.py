"""Lint and certify: each object by itself, and then with those that it is applied with."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

from kubeffect.api.policy import EffectPolicy
from kubeffect.api.run import Profile
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core.diagnostics import validation, warnings
from kubeffect.core.messages.diagnostic import Code, Diagnostic
from kubeffect.core.messages.display import visible
from kubeffect.core.verification import profiles
from kubeffect.lint import objects, proxy_policies
from kubeffect.lint.bundles import Bundle, bundles
from kubeffect.lint.loader import STDIN, ManifestLoader
from kubeffect.lint.objects import CheckedObject
from kubeffect.lint.proxy_files import ProxyFile
from kubeffect.lint.proxy_policies import Policies
from kubeffect.manifests.files import STDIN_NAME, Document, suggestion

Severity = Literal["error", "warning", "note"]

# Any other code is an error, so a check that the operator gains fails lint too.
_SEVERITIES: dict[Code, Severity] = {
    Code.NOT_RENDERED: "note",
    Code.NOT_ENFORCED: "note",
    Code.DUPLICATE_OBJECT: "warning",
    Code.RECORD_IN_MANIFEST: "warning",
    Code.VERIFIER_MISSING: "warning",
    Code.PLACEHOLDER_NOT_RECORDED: "warning",
    Code.UNREACHABLE_RULE: "warning",
    Code.BLIND_APPROVAL: "warning",
    Code.SHORT_RETENTION: "warning",
    Code.SHORT_ABSENCE_WINDOW: "warning",
    Code.NO_COMPLETE: "warning",
    Code.UNUSED_SETTING: "warning",
    Code.SILENT_DOUBTS: "warning",
    Code.PLAIN_CREDENTIAL: "warning",
    Code.NO_POLICY: "warning",
    Code.ROUTE_MISMATCH: "warning",
    Code.SHARED_KEY: "warning",
}
_VERIFIER_FIELD = "spec.verification.verifier"
_MAX_MESSAGE = 1000
_MAX_SUGGESTED = 100


@dataclass
class LintResult:
    diagnostics: set[Diagnostic] = field(default_factory=set)
    objects: dict[int, CheckedObject] = field(default_factory=dict)
    """By the identity of their documents, which several bundles may share."""
    policies: list[tuple[Document, EffectPolicy, EffectVerifier | None]] = field(
        default_factory=list
    )
    proxies: dict[int, ProxyFile] = field(default_factory=dict)
    raised_to_error: tuple[Code, ...] = ()

    def severity(self, code: Code) -> Severity:
        return "error" if code in self.raised_to_error else _SEVERITIES.get(code, "error")

    def count(self, severity: Severity) -> int:
        return sum(self.severity(each.code) == severity for each in self.diagnostics)

    def lines(self) -> Iterator[str]:
        """What concerns a whole file stands at its first line."""
        for file, line, severity, code, text in sorted(
            (each.file, each.line or 1, self.severity(each.code), each.code, each.text)
            for each in self.diagnostics
        ):
            yield visible(f"{file}:{line}: {severity} {code}: {text[:_MAX_MESSAGE]}")


def lint(paths: Sequence[str], namespace: str = "default") -> LintResult:
    """`namespace` is that of the objects to which nothing gives one."""
    result, loader = LintResult(), ManifestLoader()
    found = bundles(paths, loader)
    policies = [_lint_bundle(result, bundle, namespace) for bundle in found]
    for bundle, own in zip(found, policies, strict=True):
        # A kustomization with policies is judged alone. The last bundle is of loose files.
        near = [own] if own and bundle is not found[-1] else policies
        for file, given in bundle.files:
            for proxy in loader.proxies(file):
                _lint_proxy(result, proxy, given or proxy.namespace, near)
    result.diagnostics.update(loader.diagnostics, loader.proxy_diagnostics)
    if not (result.objects or result.proxies):
        _found_nothing(result, paths, "EffectPolicy, EffectVerifier or proxy's file")
    return result


def certify(paths: Sequence[str], profile: Profile, namespace: str = "default") -> LintResult:
    """It passes if the result has no error."""
    result = lint(paths, namespace)
    # With any of these, what would govern an action is not known.
    result.raised_to_error = (Code.NOT_RENDERED, Code.DUPLICATE_OBJECT, Code.NO_POLICY)
    said_below = (Code.VERIFIER_MISSING, Code.NOT_ENFORCED)
    result.diagnostics = {each for each in result.diagnostics if each.code not in said_below}
    for document, policy, verifier in result.policies:
        if gap := profiles.shortfall(profile, policy, verifier):
            message = f"{', '.join(policy.spec.actions):.200}: {gap.message}"
            line = document.line_of("spec.mode" if policy.spec.observes else _VERIFIER_FIELD)
            result.diagnostics.add(Diagnostic(gap.code, "", message, document.file, line))
    if not result.policies:
        _found_nothing(result, paths, "EffectPolicy")
    return result


def _found_nothing(result: LintResult, paths: Sequence[str], wanted: str) -> None:
    if not result.count("error"):
        others = ", nor do the other paths" if len(paths) > 1 else ""
        message = f"holds no {wanted}{others}. Name the folder that has your manifests."
        first = STDIN_NAME if paths[0] == STDIN else paths[0]
        result.diagnostics.add(Diagnostic(Code.NOTHING_TO_CHECK, "", message, first))


def _lint_bundle(result: LintResult, bundle: Bundle, default: str) -> dict[str, Policies]:
    """Gives its valid policies, by namespace."""
    by_namespace: dict[str, list[CheckedObject]] = defaultdict(list)
    for document, namespace in bundle.documents:
        checked = result.objects.get(id(document)) or objects.check(document)
        result.objects[id(document)] = checked
        result.diagnostics.update(checked.diagnostics)
        by_namespace[namespace or document.namespace or default].append(checked)
    for patch in bundle.patches:
        result.diagnostics.update(objects.check_patch(patch))
    if bundle.documents or bundle.patches:
        result.diagnostics.update(bundle.unrendered)
    for together in by_namespace.values():
        _lint_namespace(result, together)
    policies = {
        name: [(o.document, o.resource) for o in together if isinstance(o.resource, EffectPolicy)]
        for name, together in by_namespace.items()
    }
    return {name: found for name, found in policies.items() if found}


def _lint_proxy(
    result: LintResult, proxy: ProxyFile, namespace: str | None, near: list[dict[str, Policies]]
) -> None:
    result.proxies[id(proxy)] = proxy
    result.diagnostics.update(proxy.diagnostics)
    # A policy that is there but invalid has been reported, and is not missing as well.
    is_invalid = (
        o.document.kind == "EffectPolicy" and not o.resource for o in result.objects.values()
    )
    if not any(near) or any(is_invalid):
        return
    # Where it runs may not be known, so it is judged by the policies that fit it best.
    candidates = [
        found for each in near for name, found in each.items() if namespace in (name, None)
    ]
    judged = [list(proxy_policies.misfits(proxy, found)) for found in candidates or [[]]]
    result.diagnostics.update(min(judged, key=_badness))


def _badness(misfits: list[Diagnostic]) -> tuple[int, int]:
    return sum(each.code is Code.NO_POLICY for each in misfits), len(misfits)


def _lint_namespace(result: LintResult, together: list[CheckedObject]) -> None:
    valid = [(each.document, each.resource) for each in together if each.resource]
    last = {(document.kind, document.name): (document, resource) for document, resource in valid}
    resources = [resource for _, resource in last.values()]
    verifiers = {r.metadata.name: r for r in resources if isinstance(r, EffectVerifier)}
    errors = {id(resource): found for resource, found in validation.validate(resources)}
    # A verifier that is there but invalid has been reported, and is not missing as well.
    invalid = {each.document.name for each in together if not each.resource}
    for document, resource in valid:
        kept, _ = last[document.kind, document.name]
        if kept is document:
            # The operator knows that one is missing. Lint knows only that it was not shown one.
            found = [
                each for each in errors[id(resource)] if each.code is not Code.VERIFIER_MISSING
            ]
        else:
            ((_, alone),) = validation.validate([resource])
            found = [_duplicate(kept), *filter(validation.is_intrinsic, alone)]
        if isinstance(resource, EffectPolicy):
            name = resource.spec.verifier or ""
            result.policies.append((document, resource, verifiers.get(name)))
            found += warnings.on_policy(resource, verifiers.get(name))
            if name and name not in verifiers and name not in invalid:
                found.append(_missing_verifier(name, list(islice(verifiers, _MAX_SUGGESTED))))
        else:
            found += warnings.on_verifier(resource)
        result.diagnostics.update(map(document.locate, found))


def _missing_verifier(name: str, known: list[str]) -> Diagnostic:
    hint = suggestion(name, known) or " If it is in another file, name that too."
    message = f"no EffectVerifier {name} is applied with this policy, in its namespace.{hint}"
    return Diagnostic(Code.VERIFIER_MISSING, _VERIFIER_FIELD, message)


def _duplicate(kept: Document) -> Diagnostic:
    message = (
        f"the {kept.kind} at {kept.file}:{kept.line_of('')} has this name too, and would replace "
        "this one. Rename one, or check each environment by itself."
    )
    return Diagnostic(Code.DUPLICATE_OBJECT, "metadata.name", message)
