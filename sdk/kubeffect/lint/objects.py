"""One document by itself: whether it is ours, and whether the API server would take it."""

import difflib
from dataclasses import dataclass, replace

from kubeffect.api.base import API_VERSION, GROUP
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core.diagnostics.validation import PolicyOrVerifier
from kubeffect.core.messages.diagnostic import Code, Diagnostic
from kubeffect.lint import schema
from kubeffect.manifests import yaml_pitfalls
from kubeffect.manifests.files import BadManifest, Document, suggestion
from kubeffect.manifests.json_schemas import kinds

MODELS: dict[str, type[PolicyOrVerifier]] = {
    model.__name__: model for model in (EffectPolicy, EffectVerifier)
}


@dataclass(frozen=True)
class CheckedObject:
    document: Document
    diagnostics: list[Diagnostic]
    resource: PolicyOrVerifier | None = None
    """The policy or verifier, if it is valid."""


def is_ours(document: Document) -> bool:
    """With room for a misspelling, which would otherwise pass as some other program's object."""
    group = str(document.data.get("apiVersion", ""))[:100].partition("/")[0].lower()
    if group == "kubeffect" or difflib.get_close_matches(group, [GROUP], cutoff=0.85):
        return True
    return document.kind.lower() in map(str.lower, MODELS)


def check(document: Document) -> CheckedObject:
    if unknown := _unknown_kind(document):
        return CheckedObject(document, unknown)
    kind = kinds()[document.kind]
    found = [*map(document.locate, document.pitfalls or schema.validate(document.data, kind))]
    if document.kind not in MODELS:
        message = (
            f"an {document.kind} is a record that workers write, and a tool that applies it may "
            "overwrite or prune it. Keep it out of Git."
        )
        found.append(document.diagnostic("kind", message, Code.RECORD_IN_MANIFEST))
    if found:
        return CheckedObject(document, found)
    data = schema.stored(document.data, kind) | {"metadata": {"name": document.name}}
    try:
        resource = replace(document, data=data).as_model(MODELS[document.kind])
    except BadManifest as error:
        return CheckedObject(document, list(error.diagnostics))
    return CheckedObject(document, [], resource)


def check_patch(document: Document) -> list[Diagnostic]:
    """A patch holds only part of an object, so only the names of its fields can be judged."""
    if unknown := _unknown_kind(document):
        return unknown
    fields = schema.unknown_fields(document.data, kinds()[document.kind].schema)
    found = [each for each in fields if "$" not in each.field]
    # In a patch, null is the way to remove a field.
    found += (each for each in document.pitfalls if each.message != yaml_pitfalls.NULL)
    return list(map(document.locate, found))


def _unknown_kind(document: Document) -> list[Diagnostic]:
    found = []
    if document.data.get("apiVersion") != API_VERSION:
        found.append(("apiVersion", f"must be {API_VERSION}."))
    if document.kind not in kinds():
        message = f"must be one of {', '.join(kinds())}.{suggestion(document.kind, kinds())}"
        found.append(("kind", message))
    return [document.diagnostic(*each, Code.UNKNOWN_KIND) for each in found]
