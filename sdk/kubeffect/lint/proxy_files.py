"""The HTTP proxy's files among other YAML, by themselves or inside a ConfigMap."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from kubeffect.core.messages.diagnostic import Diagnostic
from kubeffect.manifests import files, settings_file
from kubeffect.manifests.files import BadManifest, Document
from kubeffect.manifests.yaml_tree import Node
from kubeffect.proxy import config_file
from kubeffect.proxy.config import ProxyConfig

# Such a file has no kind, and other tools' have an `upstream` and `routes` too. So it is known by
# any two of three marks, which leaves room for a mistake in the third.
_MATCH = r"[A-Za-z]{3,7} +/"
_MARKS = [
    re.compile(rf"""(?<![-_.]){name}[\\"' ]{{0,3}}:{then}""".encode())
    for name, then in (("upstream", ""), ("callers", ""), ("match", rf"""[\s\\"']*+{_MATCH}"""))
]
_ROUTE_FIELDS = {"action", "key", "passThrough"}
_TEXT_FIELDS = {"ConfigMap": "data", "Secret": "stringData"}


@dataclass(frozen=True)
class ProxyFile:
    diagnostics: list[Diagnostic]
    config: ProxyConfig | None = None
    """If it is valid."""
    locate: Callable[[Diagnostic], Diagnostic] = lambda diagnostic: diagnostic
    namespace: str | None = None
    """That of its ConfigMap."""


def may_be_one(holds: Callable[[re.Pattern[bytes]], bool]) -> bool:
    """From a text that has not been parsed, or cannot be."""
    return sum(map(holds, _MARKS)) >= 2


def is_named_like_one(name: str) -> bool:
    """A script or a manual may hold the same words, and is not expected to parse."""
    return PurePath(name).suffix.lower() in (*files.SUFFIXES, "", ".conf", ".config", ".cfg")


def among(documents: Sequence[Document]) -> Iterator[ProxyFile]:
    """Those of one file."""
    if any(map(_is_one, documents)):
        # A pipe may join it to the manifests, though the proxy would not read such a file.
        is_piped = documents[0].file == files.STDIN_NAME
        yield _checked([each for each in documents if not (is_piped and each.kind)])
    for document in documents:
        texts = document.node.children.get(_TEXT_FIELDS.get(document.kind))
        for name, node in texts.children.items() if texts else ():
            if isinstance(node.value, str) and (found := _embedded(document.file, name, node)):
                yield replace(found, namespace=document.namespace)


def _is_one(document: Document) -> bool:
    data = document.data
    routes = data["routes"] if isinstance(data.get("routes"), list) else []
    marks = (isinstance(data.get("upstream"), str), "callers" in data, any(map(_is_route, routes)))
    return not document.kind and sum(marks) >= 2


def _is_route(route: object) -> bool:
    if not isinstance(route, dict) or not _ROUTE_FIELDS.intersection(route):
        return False
    return re.match(_MATCH, str(route.get("match"))) is not None


def _embedded(file: str, name: object, node: Node) -> ProxyFile | None:
    content = node.value.encode(errors="replace")
    if not may_be_one(lambda mark: mark.search(content) is not None):
        return None
    try:
        documents = files.documents(content, file, lines_before=node.line)
    except BadManifest as error:
        found = ProxyFile(list(error.diagnostics)) if is_named_like_one(str(name)) else None
    else:
        found = _checked(documents) if any(map(_is_one, documents)) else None
    if found is None or node.source.startswith("|"):
        return found
    # Only a literal block keeps its lines, so all else is said of the line where it begins.
    return ProxyFile(
        [replace(each, line=node.line) for each in found.diagnostics],
        found.config,
        lambda diagnostic: replace(diagnostic, file=file, line=node.line),
    )


def _checked(documents: Sequence[Document]) -> ProxyFile:
    try:
        document = settings_file.only(documents)
    except BadManifest as error:
        return ProxyFile(list(error.diagnostics))
    checked = config_file.check(document)
    return ProxyFile([*checked.errors, *checked.warnings], checked.config, document.locate)
