"""YAML that is valid, and means something other than it appears to.

The API server cannot refuse these in a policy or a verifier: it gets only what kubectl made of
the text.
"""

import re
from collections.abc import Iterator

from kubeffect.core.verification.expressions import VARIABLES
from kubeffect.manifests.yaml_tree import Node

Steps = tuple[str | int, ...]

_KINDS = ("EffectPolicy", "EffectVerifier")
NULL = "is null, which counts as leaving it out. Give it a value, or remove it."
EMPTY = "is empty, which counts as leaving it out. Fill it in or remove it."
_HASH = "YAML takes ` #` for the start of a comment. Put the whole value in quotes."

_CEL_FIELDS = {"when", *VARIABLES}
_ONE_LINE_FIELDS = {"key", "prefix", "path", "name", "namespace", "parameters", "labels"}
# Literals come first, so that what looks like a comment inside one is passed over.
_CEL_COMMENT = re.compile(r"""'(?:\\.|[^'\\])*+'?|"(?:\\.|[^"\\])*+"?|(//.*)""")
_SQL_COMMENT = re.compile(r"""'[^']*+'?|"[^"]*+"?|(--.*)""")
# A placeholder, the rest of a proxy's key, or one of PostgreSQL's operators on JSON.
_NO_COMMENT = re.compile(r"\s+#(?: *\{\w[\w.]*\}|(?: *|\S*)\{(?:body|query|path|header)\.|>|- )")
_LONGEST_FIELD = 16384  # The schema refuses more.
_OCTAL = re.compile(r"[-+]?0[0-9_]+")


def in_object(root: Node, following: Node | None) -> Iterator[tuple[Steps, str]]:
    """`following` is the next document of the file."""
    if root.value.get("kind") not in _KINDS:
        return
    if "spec" in root.children:
        yield from within(("spec",), root.children["spec"])
    if following and following.children and not {"kind", "apiVersion"} & set(following.children):
        cut = f"a `---` cuts it off from the fields on line {following.line}. Remove the `---`."
        yield ("spec",), cut


def within(steps: Steps, node: Node) -> Iterator[tuple[Steps, str]]:
    if message := _pitfall(steps, node):
        yield steps, message
    for step, child in node.children.items():
        yield from within((*steps, step), child)


def _pitfall(steps: Steps, node: Node) -> str | None:
    if node.has_bare_tag:
        return "YAML drops a `!` that stands before a value. Put the whole value in quotes."
    if node.value is None:
        if _NO_COMMENT.match(node.rest_of_line):
            return _HASH
        return NULL if node.source else EMPTY
    if node.is_before_merge:
        return "kubectl lets the `<<` after it override it. Put the `<<` first."
    if type(node.value) is int and _OCTAL.fullmatch(node.source):
        return "YAML reads a number that starts with 0 as octal. Remove the zero."
    return _in_text(steps, node) if isinstance(node.value, str) else None


def _in_text(steps: Steps, node: Node) -> str | None:
    if _NO_COMMENT.match(node.rest_of_line):
        return _HASH
    if node.value.endswith("\n") and _ONE_LINE_FIELDS & set(steps[-2:]):
        return "it ends in a line break, which would be part of it. Write it on one line."
    if (steps[-1] == "query" and _swallows_a_line(node, _SQL_COMMENT)) or (
        steps[-1] in _CEL_FIELDS and _swallows_a_line(node, _CEL_COMMENT)
    ):
        return "YAML joins its lines, so a comment swallows those after it. Start it with `|`."
    return None


def _swallows_a_line(node: Node, comment: re.Pattern[str]) -> bool:
    text = node.source
    if "\n" not in text or len(node.value) > _LONGEST_FIELD or len(text) > 16 * _LONGEST_FIELD:
        return False
    if "\\n" in text and text.startswith('"'):
        return False  # A program wrote it, and wrapped it wherever it liked.
    return any(found.strip() not in text for found in comment.findall(node.value))
