"""YAML or JSON text, read as kubectl reads it, as JSON data that remembers its lines."""

import json
import math
import re
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from ruamel.yaml import YAML, AliasEvent, MappingNode, ScalarNode
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import Reader, ReaderError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner

MAX_DEPTH = 64
MAX_VALUES = 200_000
MAX_CHARACTERS = 8 * 2**20

_TAG = "tag:yaml.org,2002:"
_TYPED = {f"{_TAG}{name}" for name in ("null", "bool", "int", "float")}
_KNOWN_TAGS = {None, "!", f"{_TAG}str", f"{_TAG}map", f"{_TAG}seq", *_TYPED}
_BLANKS = re.compile("[ \t]+(?=(\n?))")
_BLANK_LINE = re.compile(" *\n")
# kubectl starts a new line at these, and neither ruamel.yaml nor most editors do.
_UNICODE_LINE_BREAK = re.compile("[\x85\u2028\u2029]")
_HINTS = {
    "\t": " Indent with spaces, not tabs.",
    "\xa0": " Replace the non-breaking space on this line or the one before.",
    "```": " Remove the Markdown fence.",
}
_USUAL_HINT = " Check its indentation, and quote a value that holds `{`, `*` or `: `."


class InvalidYaml(Exception):
    def __init__(self, line: int | None, message: str) -> None:
        self.line = line
        self.message = message


@dataclass(frozen=True)
class Node:
    value: Any
    line: int
    """For a field, the line of its key."""
    children: dict[Any, "Node"] = field(default_factory=dict)
    source: str = ""
    """A scalar as it was written."""
    rest_of_line: str = ""
    """The start of what follows an unquoted scalar."""
    has_bare_tag: bool = False
    is_before_merge: bool = False
    """A later `<<` has another value for this field."""


def parse(text: str, lines_before: int = 0) -> list[Node]:
    """One node for each document. Raises `InvalidYaml`."""
    yaml: Any = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Resolver, yaml.Composer = _KubectlScanner, _Yaml11Resolver, _NodeComposer
    yaml.Reader = Reader
    yaml.reader.line = lines_before
    if _is_json(text):
        yaml.Composer, text = _JsonComposer, text.replace("\t", " ")
    elif found := _UNICODE_LINE_BREAK.search(text):
        message = (
            f"holds the line break U+{ord(found[0]):04X}. Remove it, or write it as an escape."
        )
        raise InvalidYaml(lines_before + text.count("\n", 0, found.start()) + 1, message)
    try:
        return list(yaml.compose_all(text))
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        near = "".join(text.split("\n")[max(line - lines_before - 2, 0) : line - lines_before])
        hint = "".join(hint for sign, hint in _HINTS.items() if sign in near) or _USUAL_HINT
        # A tag handle may be the start of a value, which no error quotes.
        problem = re.sub("(?<=tag handle) .*", "", error.problem or error.context)
        raise InvalidYaml(line, f"is not valid YAML or JSON: {problem}.{hint}") from None
    except ReaderError as error:
        line = lines_before + text.count("\n", 0, error.position) + 1
        raise InvalidYaml(line, "holds a control character. Remove it.") from None
    except (AssertionError, OverflowError, ValueError):
        raise InvalidYaml(None, "has a %YAML line or a \\U escape that is not valid.") from None


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


class _Yaml11Resolver(VersionedResolver):
    """To kubectl `y` and `off` are booleans, whatever version a file declares."""

    processing_version = (1, 1)


class _KubectlScanner(Scanner):
    """Takes white space that kubectl takes: tabs outside indentation, and short blank lines."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.reader.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.reader.forward()
            super().scan_to_next_token()

    def scan_plain_spaces(self, indent: Any, start_mark: Any) -> Any:
        if blanks := _BLANKS.match(self.reader.buffer, self.reader.pointer):
            self.reader.forward(len(blanks[0]))
            if not blanks[1]:
                return [blanks[0]]
        return super().scan_plain_spaces(indent, start_mark)

    def scan_block_scalar_indentation(self) -> Any:
        skipped = []
        while blank := _BLANK_LINE.match(self.reader.buffer, self.reader.pointer):
            self.reader.forward(len(blank[0]))
            skipped.append("\n")
        breaks, indent, end_mark = super().scan_block_scalar_indentation()
        return skipped + breaks, indent, end_mark


class _NodeComposer(Composer):
    """Gives a `Node` for each of the library's own, and holds the limits while it reads."""

    def __init__(self, loader: YAML) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False
        self._values = self._characters = 0

    def compose_node(self, parent: Any, index: Any) -> Node:
        event = self.parser.peek_event()
        line = event.start_mark.line + 1
        if isinstance(event, AliasEvent):
            if not isinstance(target := self.anchors.get(event.anchor), Node):
                raise InvalidYaml(line, "an alias names no anchor that ends before it.")
            self._count_again(target, self.depth, line)
            self.parser.get_event()
            return replace(target, line=line)
        self._count(getattr(event, "value", ""), self.depth, line)
        if event.tag not in _KNOWN_TAGS:
            raise InvalidYaml(line, "a value has a tag (!...) that JSON cannot hold. Quote it.")
        composed = super().compose_node(parent, index)
        if isinstance(composed, ScalarNode):
            node = self._scalar(composed, is_key=isinstance(parent, MappingNode) and index is None)
        elif isinstance(composed, MappingNode):
            fields = _fields(composed.value)
            node = Node({key: child.value for key, child in fields.items()}, line, fields)
        else:
            items = composed.value
            node = Node([item.value for item in items], line, dict(enumerate(items)))
        if event.tag == "!":
            node = replace(node, has_bare_tag=True)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _scalar(self, scalar: ScalarNode, *, is_key: bool) -> Node:
        text, line = scalar.start_mark.buffer, scalar.start_mark.line + 1
        start, end = scalar.start_mark.pointer, scalar.end_mark.pointer
        try:
            value = self._value(scalar, text[start:end], is_key=is_key)
        except (ValueError, KeyError, IndexError):
            value = math.nan
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidYaml(line, "a value is not one that JSON can hold. Quote it.")
        rest = "" if scalar.style else text[end : end + 200].partition("\n")[0]
        return Node(value, line, source=text[start:end], rest_of_line=rest)

    def _value(self, scalar: ScalarNode, source: str, *, is_key: bool) -> object:
        # As for kubectl, a date is text, and so are 1:30 and a hash like 1e999.
        if is_key or scalar.tag not in _TYPED or ":" in scalar.value:
            return scalar.value
        if scalar.tag == f"{_TAG}float":
            number = float(scalar.value.replace("_", ""))
            return scalar.value if math.isinf(number) else number
        value = self.loader.constructor.construct_document(scalar)
        return math.inf if isinstance(value, int) and value.bit_length() > 1024 else value

    def _count(self, text: str, depth: int, line: int) -> None:
        self._values += 1
        self._characters += len(text)
        if depth > MAX_DEPTH:
            raise InvalidYaml(line, f"nests more than {MAX_DEPTH} deep.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise InvalidYaml(
                line,
                f"holds more than {MAX_VALUES:,} keys and values, or {MAX_CHARACTERS // 2**20} MiB "
                "of text, once its aliases are expanded. Split it.",
            )

    def _count_again(self, node: Node, depth: int, line: int) -> None:
        self._count(node.source, depth, line)
        for key, child in node.children.items():
            self._characters += len(str(key))
            self._count_again(child, depth + 1, line)


class _JsonComposer(_NodeComposer):
    def _value(self, scalar: ScalarNode, source: str, *, is_key: bool) -> object:
        return json.loads(source)  # YAML would not join the two escapes of a surrogate pair.


def _fields(pairs: list[tuple[Node, Node]]) -> dict[str, Node]:
    fields: dict[str, Node] = {}
    for key, value in pairs:
        if not isinstance(key.value, str):
            raise InvalidYaml(key.line, "a key must be text. Quote a value that starts with {.")
        if first := fields.get(key.value):
            message = f"the key {key.value:.80} is also on line {first.line}. Remove one."
            raise InvalidYaml(key.line, message)
        # An empty value has no place of its own.
        rest = key.rest_of_line.removeprefix(":") if value.value is None else value.rest_of_line
        fields[key.value] = replace(value, line=key.line, rest_of_line=rest)
    return _merged(fields) if any(key.source == "<<" for key, _ in pairs) else fields


def _merged(fields: dict[str, Node]) -> dict[str, Node]:
    earlier = set(takewhile(lambda key: key != "<<", fields))
    merge = fields.pop("<<")
    for source in merge.children.values() if isinstance(merge.value, list) else [merge]:
        if not isinstance(source.value, dict):
            raise InvalidYaml(merge.line, "<< can merge only objects.")
        for key in earlier.intersection(source.value):
            if fields[key].value != source.value[key]:
                fields[key] = replace(fields[key], is_before_merge=True)
        fields |= {key: child for key, child in source.children.items() if key not in fields}
    return fields
