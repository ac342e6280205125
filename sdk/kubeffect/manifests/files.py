"""Manifest files as people save them, with the line of every field. Errors quote no value."""

import difflib
import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from kubeffect.api.base import API_VERSION, Json, Metadata, Model
from kubeffect.core.messages.diagnostic import Code, Diagnostic
from kubeffect.errors import SetupError
from kubeffect.manifests import yaml_pitfalls
from kubeffect.manifests.yaml_tree import InvalidYaml, Node, parse
from kubeffect.text import NotText, decode

MAX_FILE_BYTES = 4 * 2**20
STDIN_NAME = "stdin"
SUFFIXES = (".yaml", ".yml", ".json")
_MAX_PITFALLS = 100
# Room for any name that Kubernetes allows. A path is copied for each value below it.
_MAX_PATH_LENGTH = 500
_FIRST_STEP = re.compile(r"\[([0-9]{1,9})\]\.?|([^.\[]+)\.?")

M = TypeVar("M", bound=Model)


class BadManifest(SetupError):
    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__("\n".join(map(str, diagnostics)))
        self.diagnostics = diagnostics


def bad_file(file: str, message: str, line: int | None = None) -> BadManifest:
    return BadManifest(Diagnostic(Code.UNREADABLE_FILE, "", message, file, line))


@dataclass(frozen=True)
class Document:
    """One object of a file. Fields are named by paths such as `spec.actions[1]`."""

    file: str
    data: Json
    node: Node
    pitfalls: tuple[Diagnostic, ...] = ()
    """The fields of a policy or a verifier that do not mean what they appear to."""

    @property
    def kind(self) -> str:
        return str(self.data.get("kind", ""))

    @property
    def name(self) -> str:
        metadata = self.data.get("metadata")
        return str(metadata.get("name", "")) if isinstance(metadata, dict) else ""

    @property
    def namespace(self) -> str | None:
        metadata = self.data.get("metadata")
        return str(metadata.get("namespace") or "") or None if isinstance(metadata, dict) else None

    def line_of(self, field: str) -> int:
        """For a field that is not there, the line of the nearest one that would hold it."""
        node = self.node
        while field not in node.children:  # The last name may hold dots, as a label's does.
            first = _FIRST_STEP.match(field)
            step = first and (first[2] or int(first[1]))
            if not first or step not in node.children:
                return node.line
            node, field = node.children[step], field[first.end() :]
        return node.children[field].line

    def locate(self, diagnostic: Diagnostic) -> Diagnostic:
        return replace(diagnostic, file=self.file, line=self.line_of(diagnostic.field))

    def diagnostic(self, field: str, message: str, code: Code = Code.INVALID_VALUE) -> Diagnostic:
        return self.locate(Diagnostic(code, field, message))

    def refuse(self, diagnostics: Iterable[Diagnostic]) -> None:
        """Raises `BadManifest` if there are any."""
        if located := list(map(self.locate, diagnostics)):
            raise BadManifest(*located)

    def as_model(self, model: type[M]) -> M:
        """Refuses unknown fields too, since a misspelled one would silently do nothing."""
        if "api_version" in model.model_fields and self.data.get("apiVersion") != API_VERSION:
            raise BadManifest(self.diagnostic("apiVersion", f"must be {API_VERSION}."))
        self.refuse(self.pitfalls)
        try:
            value = model.model_validate_json(json.dumps(self.data), by_name=False)
        except ValidationError as error:
            found = ((field_path(each["loc"]), _sentence(each["msg"])) for each in error.errors())
            raise BadManifest(*(self.diagnostic(*each) for each in found)) from None
        self.refuse(_unknown_fields("", value))
        return value


def read(file: str) -> list[Document]:
    """Every object in a YAML or JSON file, of any kind, with Lists opened. `-` is stdin."""
    try:
        if file == "-":
            content = sys.stdin.buffer.read(MAX_FILE_BYTES + 1)
            return documents(content, STDIN_NAME, is_written=True)
        with Path(file).open("rb") as opened:
            return documents(opened.read(MAX_FILE_BYTES + 1), file, is_written=True)
    except OSError as error:
        raise bad_file(file, f"cannot be read: {error.strerror}.") from None


def documents(
    content: bytes, file: str, *, is_written: bool = False, lines_before: int = 0
) -> list[Document]:
    """Pitfalls are looked for only if it `is_written` by a person, and not dumped from Python.

    `lines_before` is for a text that is a part of its file.
    """
    if len(content) > MAX_FILE_BYTES:
        raise bad_file(file, f"is larger than {MAX_FILE_BYTES // 2**20} MiB. Split it.")
    try:
        # Files that were joined have a byte order mark where each began.
        text = re.sub("(\r\n?|\n)\ufeff?", "\n", decode(content))
        nodes = [node for root in parse(text, lines_before) for node in _objects(root)]
    except NotText as error:
        raise bad_file(file, f"{error.cause}. {error.advice}.", error.line) from None
    except InvalidYaml as error:
        raise bad_file(file, error.message, error.line) from None
    return [
        Document(file, node.value, node, _pitfalls(node, following) if is_written else ())
        for node, following in zip_longest(nodes, nodes[1:])
    ]


def _pitfalls(node: Node, following: Node | None) -> tuple[Diagnostic, ...]:
    return _misleading(yaml_pitfalls.in_object(node, following))


def pitfalls_in(document: Document) -> tuple[Diagnostic, ...]:
    """In any of its fields, for a document that has no kind."""
    return _misleading(yaml_pitfalls.within((), document.node))


def _misleading(found: Iterable[tuple[yaml_pitfalls.Steps, str]]) -> tuple[Diagnostic, ...]:
    first = islice(found, _MAX_PITFALLS)
    return tuple(Diagnostic(Code.MISLEADING_YAML, field_path(steps), why) for steps, why in first)


def _objects(node: Node) -> Iterator[Node]:
    if isinstance(node.value, list):
        for item in node.children.values():
            yield from _objects(item)
    elif isinstance(node.value, dict):
        if str(node.value.get("kind")).endswith("List") and "items" in node.children:
            yield from _objects(node.children["items"])
        else:
            yield node
    elif node.value is not None:
        raise InvalidYaml(node.line, "expected an object with fields, each written `name: value`.")


def field_path(steps: Iterable[str | int], path: str = "") -> str:
    for step in steps:
        if isinstance(step, int):
            path += f"[{step}]"
        else:
            path += f"{'.' if path else ''}{step[:_MAX_PATH_LENGTH]}"
        path = path[:_MAX_PATH_LENGTH]
    return path


def unknown_field(path: str, name: str, known: Iterable[str]) -> Diagnostic:
    message = f"there is no such field.{suggestion(name, known)}"
    return Diagnostic(Code.UNKNOWN_FIELD, field_path((name,), path), message)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to append, if `name` looks like a misspelling."""
    by_lower = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name[:253].lower(), by_lower, 1)
    return f" Did you mean {by_lower[close[0]]}?" if close else ""


def _sentence(message: str) -> str:
    message = message.removeprefix("Value error, ")
    return f"{message[:1].lower()}{message[1:]}."


def _unknown_fields(path: str, value: Any) -> Iterator[Diagnostic]:
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _unknown_fields(field_path((index,), path), item)
    elif isinstance(value, Model) and not isinstance(value, Metadata):
        known = {field.alias or name: name for name, field in type(value).model_fields.items()}
        yield from (unknown_field(path, name, known) for name in value.model_extra or ())
        for alias, name in known.items():
            yield from _unknown_fields(field_path((alias,), path), getattr(value, name))
