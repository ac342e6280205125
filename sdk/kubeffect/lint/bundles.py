"""Which documents are applied together, and to which namespace.

Each kustomization that no other includes makes one bundle, so that two overlays of one base do not
tie with each other. All other files make one more. Kustomize itself is not run.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kubeffect.core.messages.diagnostic import Code, Diagnostic
from kubeffect.lint.loader import KUSTOMIZATIONS, ManifestLoader, identity
from kubeffect.lint.objects import MODELS, is_ours
from kubeffect.manifests.files import Document

MAX_DEPTH = 32

_INCLUDES = ("resources", "bases", "components")
_GENERATORS = ("configMapGenerator", "secretGenerator")
_PATCHES = ("patches", "patchesStrategicMerge", "patchesJson6902")
_REWRITES = ("namePrefix", "nameSuffix", "replacements", "transformers", "generators", "helmCharts")


@dataclass
class Bundle:
    documents: list[tuple[Document, str | None]] = field(default_factory=list)
    """Ours, each with the namespace that a kustomization gives it."""
    files: list[tuple[str, str | None]] = field(default_factory=list)
    """The same for every file that may hold a proxy's."""
    patches: list[Document] = field(default_factory=list)
    unrendered: list[Diagnostic] = field(default_factory=list)
    included: set[tuple[str, str | None]] = field(default_factory=set)


def bundles(paths: Sequence[str], loader: ManifestLoader) -> list[Bundle]:
    # All paths first, so that a file that was named is known as such wherever it is met.
    found = [file for path in paths for file in loader.find(path)]
    by_identity = {identity(file): file for file in reversed(found)}
    files = [file for file in dict.fromkeys(found) if by_identity[identity(file)] == file]
    built: dict[str, Bundle] = {}
    for file in files:
        if Path(file).name in KUSTOMIZATIONS:
            built[identity(file)] = bundle = Bundle()
            _include(bundle, file, None, loader, ())
    included = {file for bundle in built.values() for file, _ in bundle.included}
    roots = [bundle for file, bundle in built.items() if file not in included]
    # What only a circle of kustomizations includes belongs to no root, and is still checked.
    taken = {file for bundle in roots for file, _ in bundle.included}
    generated = {identity(file) for bundle in roots for file, _ in bundle.files}
    loose = Bundle()
    for file in files:
        if identity(file) not in taken:
            loose.documents += ((each, None) for each in loader.documents(file) if is_ours(each))
            if identity(file) not in generated:
                loose.files.append((file, None))
    return [*roots, loose]


def _include(
    bundle: Bundle, file: str, namespace: str | None, loader: ManifestLoader, above: tuple[str, ...]
) -> None:
    if above:
        if (identity(file), namespace) in bundle.included:
            return
        bundle.included.add((identity(file), namespace))
    if Path(file).name not in KUSTOMIZATIONS:
        bundle.documents += ((each, namespace) for each in loader.documents(file) if is_ours(each))
        bundle.files.append((file, namespace))
        return
    above = (*above, identity(file))
    for kustomization in loader.documents(file):
        inner = namespace or str(kustomization.data.get("namespace") or "") or None
        for where, entry in _entries(kustomization, _INCLUDES):
            target = _beside(file, entry)
            if target and identity(target) not in above and len(above) < MAX_DEPTH:
                _include(bundle, target, inner, loader, above)
            else:
                bundle.unrendered.append(_unrendered(kustomization, where))
        bundle.files += _generated(kustomization, inner)
        _note_changes(bundle, kustomization, inner, loader)


def _generated(kustomization: Document, namespace: str | None) -> Iterator[tuple[str, str | None]]:
    for _, generator in _entries(kustomization, _GENERATORS):
        if isinstance(generator, dict) and isinstance(generator.get("files"), list):
            own = str(generator.get("namespace") or "") or None
            for entry in generator["files"]:  # Each is `path` or `name=path`.
                if file := _beside(kustomization.file, str(entry).rpartition("=")[2]):
                    yield file, namespace or own


def _note_changes(
    bundle: Bundle, kustomization: Document, namespace: str | None, loader: ManifestLoader
) -> None:
    changes = [name for name in _REWRITES if kustomization.data.get(name)]
    has_ours: dict[str, bool] = {}
    for where, entry in _entries(kustomization, _PATCHES):
        patch = entry if isinstance(entry, dict) else {"path": entry, "patch": entry}
        file = _beside(kustomization.file, patch.get("path"))
        if file and identity(file) not in has_ours:
            bundle.included.add((identity(file), None))
            ours = [each for each in loader.documents(file) if is_ours(each)]
            has_ours[identity(file)] = bool(ours)
            bundle.patches += ours
            bundle.files.append((file, namespace))
        if (file and has_ours[identity(file)]) or _may_reach_ours(patch):
            changes.append(where)
    bundle.unrendered += (_unrendered(kustomization, where) for where in changes)


def _may_reach_ours(patch: dict[str, Any]) -> bool:
    if isinstance(target := patch.get("target"), dict):
        # The kind is a regular expression, and without one the patch reaches every kind.
        kind = str(target.get("kind") or "")
        return kind in MODELS or not kind.isalnum()
    return any(kind in str(patch.get("patch")) for kind in MODELS)


def _entries(kustomization: Document, names: Sequence[str]) -> Iterator[tuple[str, object]]:
    for name in names:
        if isinstance(entries := kustomization.data.get(name), list):
            yield from ((f"{name}[{index}]", entry) for index, entry in enumerate(entries))


def _beside(kustomization: str, entry: object) -> str | None:
    """The file that an entry stands for, unless it is remote or missing."""
    if not isinstance(entry, str):
        return None
    path = os.path.normpath(Path(kustomization).parent / entry)
    candidates = (path, *(str(Path(path, name)) for name in KUSTOMIZATIONS))
    return next(filter(os.path.isfile, candidates), None)


def _unrendered(kustomization: Document, where: str) -> Diagnostic:
    message = "only kustomize knows the result. Pipe `kubectl kustomize` to this command as `-`."
    return kustomization.diagnostic(where, message, Code.NOT_RENDERED)
