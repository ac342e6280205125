"""The policies that some files would put in one namespace."""

from collections.abc import Sequence

from kubeffect.api.policy import EffectPolicy
from kubeffect.lint import bundles, loader, objects
from kubeffect.manifests.files import BadManifest, Document


class SeveralNamespaces(Exception):
    pass


def policies_in(paths: Sequence[str], namespace: str | None) -> list[EffectPolicy]:
    """A policy that names no namespace is in whichever one it is applied to."""
    read = _read(paths)
    named = {where for where, _, _ in read if where}
    if namespace is None and len(named) > 1:
        raise SeveralNamespaces(f"The files hold policies of {', '.join(sorted(named))}.")
    policies: dict[str, EffectPolicy] = {}
    for where, document, found in read:
        is_here = None in (namespace, where) or where == namespace
        if is_here and policies.setdefault(found.metadata.name, found).spec != found.spec:
            message = "another policy in these files has this name. Pass only one of them."
            raise BadManifest(document.diagnostic("metadata.name", message))
    return list(policies.values())


def _read(paths: Sequence[str]) -> list[tuple[str | None, Document, EffectPolicy]]:
    """Refuses what it cannot read or render, since that might be the policy that decides."""
    reader, read, errors = loader.ManifestLoader(), [], []
    for bundle in bundles.bundles(paths, reader):
        errors += bundle.unrendered
        for document, namespace in bundle.documents:
            checked = objects.check(document)
            errors += checked.diagnostics if document.kind != "EffectVerifier" else []
            if isinstance(checked.resource, EffectPolicy):
                read.append((namespace or document.namespace, document, checked.resource))
    if errors := [*reader.diagnostics, *errors]:
        raise BadManifest(*errors)
    return read
