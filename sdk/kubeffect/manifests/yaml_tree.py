"""YAML or JSON text as JSON data that remembers its lines.

It is built from the parser's events, because a loader keeps the last of two equal keys, and has
already recursed or expanded by the time that anything could be counted.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

import yaml

MAX_DEPTH = 64
MAX_VALUES = 200_000
MAX_CHARACTERS = 8 * 2**20

_FAST_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = "tag:yaml.org,2002:"
_TYPED = {f"{_TAG}{name}" for name in ("null", "bool", "int", "float")}
_KNOWN_TAGS = {None, "!", f"{_TAG}str", f"{_TAG}map", f"{_TAG}seq", *_TYPED}
# kubectl reads these as a truth value or a number, and PyYAML as text.
_LETTERS = {"y": True, "Y": True, "n": False, "N": False}
_EXPONENT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)[eE][-+]?[0-9]{1,2}")
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_HINTS = {
    "\t": " Indent with spaces, not tabs.",
    "\xa0": " Replace the non-breaking space on this line or the one before.",
    "```": " Remove the Markdown fence.",
}


class Malformed(Exception):
    def __init__(self, line: int | None, message: str) -> None:
        self.line = line
        self.message = message


@dataclass(frozen=True)
class Node:
    value: Any
    line: int
    """For a field, the line of its key."""
    children: dict[Any, "Node"] = field(default_factory=dict)
    source: tuple[str, ...] = ()
    """The lines of a YAML scalar, as they were written."""
    rest_of_line: str = ""
    """The start of what follows an unquoted scalar."""
    has_bare_tag: bool = False
    is_before_merge: bool = False
    """A later `<<` has another value for this field."""


def parse(text: str) -> list[Node]:
    """One node for each document. Raises `Malformed`."""
    is_json = _is_json(text)
    # JSON may hold tabs and surrogate escapes, which YAML parsers refuse.
    text = text.replace("\t", " ") if is_json else text
    try:
        events = yaml.parse(text, yaml.SafeLoader if is_json else _FAST_LOADER)
        builder = _Builder(events, text, is_json=is_json)
        return [builder.document() for e in events if isinstance(e, yaml.DocumentStartEvent)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        near = text.split("\n")[max(line - 2, 0) : line] if line else []
        hint = "".join(hint for sign, hint in _HINTS.items() if any(sign in each for each in near))
        raise Malformed(line, f"is not valid YAML or JSON: {error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        raise Malformed(line, "holds a control character. Remove it.") from None


def _is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


class _Builder:
    def __init__(self, events: Iterator[Any], text: str, *, is_json: bool) -> None:
        self._events = events
        self._json_text = text if is_json else None
        self._lines = [] if is_json else _LINE_BREAK.split(text)
        self._anchors: dict[str, Node] = {}
        self._values = self._characters = 0
        self._types = yaml.SafeLoader("")

    def document(self) -> Node:
        self._anchors.clear()
        return self._node(next(self._events), 0)

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Malformed(line, "an alias names no anchor that ends before it.")
            self._count_again(self._anchors[event.anchor], depth, line)
            return replace(self._anchors[event.anchor], line=line)
        self._count(getattr(event, "value", ""), depth, line)
        if event.tag not in _KNOWN_TAGS:
            raise Malformed(line, "a value has a tag (!...) that JSON cannot hold. Quote it.")
        if isinstance(event, yaml.ScalarEvent):
            source, rest = self._source(event)
            node = Node(self._scalar(event, line), line, source=source, rest_of_line=rest)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self._node(each, depth + 1) for each in self._members()]
            node = Node([item.value for item in items], line, dict(enumerate(items)))
        else:
            fields = self._fields(depth + 1)
            node = Node({key: child.value for key, child in fields.items()}, line, fields)
        if event.tag == "!":
            node = replace(node, has_bare_tag=True)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _source(self, event: Any) -> tuple[tuple[str, ...], str]:
        start, end = event.start_mark, event.end_mark
        if not (lines := self._lines[start.line : end.line + 1]):
            return (), ""
        source: tuple[str, ...]
        if start.line == end.line:
            source = (lines[0][start.column : end.column],)
        else:
            source = (lines[0][start.column :], *lines[1:-1], lines[-1][: end.column or None])
        return source, "" if event.style else lines[-1][end.column : end.column + 200]

    def _members(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _fields(self, depth: int) -> dict[str, Node]:
        fields: dict[str, Node] = {}
        for event in self._members():
            line = event.start_mark.line + 1
            if not isinstance(event, yaml.ScalarEvent):
                raise Malformed(line, "a key must be text. Quote a value that starts with {.")
            key = str(self._scalar(event, line)) if self._json_text else event.value
            if key in fields:
                first = fields[key].line
                raise Malformed(line, f"the key {key:.80} is also on line {first}. Remove one.")
            self._count(key, depth, line)
            fields[key] = replace(self._node(next(self._events), depth), line=line)
        if self._json_text or "<<" not in fields:
            return fields
        earlier = set(takewhile(lambda key: key != "<<", fields))
        merge = fields.pop("<<")
        for source in merge.children.values() if isinstance(merge.value, list) else [merge]:
            if not isinstance(source.value, dict):
                raise Malformed(merge.line, "<< can merge only objects.")
            for key in earlier & source.value.keys():
                if fields[key].value != source.value[key]:
                    fields[key] = replace(fields[key], is_before_merge=True)
            fields |= {key: child for key, child in source.children.items() if key not in fields}
        return fields

    def _scalar(self, event: Any, line: int) -> object:
        try:
            if self._json_text:
                value = json.loads(self._json_text[event.start_mark.index : event.end_mark.index])
            else:
                value = self._typed(event)
        except (ValueError, KeyError, IndexError):
            value = math.nan
        if isinstance(value, float) and not math.isfinite(value):
            raise Malformed(line, "a value is not one that JSON can hold. Quote it.")
        return value

    def _typed(self, event: Any) -> object:
        if event.implicit[0] and event.value in _LETTERS:
            return _LETTERS[event.value]
        if event.implicit[0] and _EXPONENT.fullmatch(event.value):
            return float(event.value)
        types: Any = self._types
        tag = event.tag or types.resolve(yaml.ScalarNode, event.value, event.implicit)
        # As for kubectl, a date is text, and so is 1:30.
        if tag not in _TYPED or ":" in event.value:
            return event.value
        value = types.yaml_constructors[tag](types, yaml.ScalarNode(tag, event.value))
        return math.inf if isinstance(value, int) and value.bit_length() > 1024 else value

    def _count(self, text: str, depth: int, line: int) -> None:
        self._values += 1
        self._characters += len(text)
        if depth > MAX_DEPTH:
            raise Malformed(line, f"nests more than {MAX_DEPTH} deep.")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise Malformed(
                line,
                f"holds more than {MAX_VALUES:,} keys and values, or {MAX_CHARACTERS // 2**20} MiB "
                "of text, once its aliases are expanded. Split it.",
            )

    def _count_again(self, node: Node, depth: int, line: int) -> None:
        self._count(node.value if isinstance(node.value, str) else "", depth, line)
        for key, child in node.children.items():
            self._characters += len(str(key))
            self._count_again(child, depth + 1, line)
