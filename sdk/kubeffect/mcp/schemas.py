"""Reading a tool's JSON Schema. Nothing is fetched: a reference counts only within the schema."""

from contextlib import suppress
from functools import cached_property
from typing import Any

from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from kubeffect.api.base import Json
from kubeffect.mcp.messages import object_at

_COMBINATIONS = ("allOf", "anyOf", "oneOf")


def violation(schema: Any, value: object) -> str | None:
    """Why the schema does not admit the value. A schema that cannot be used has no objection."""
    try:
        error = best_match(validator_for(schema)(schema, registry=Registry()).iter_errors(value))
    except Exception:
        return None
    return None if error is None else f"{error.json_path}: {error.message}"[:500]


class Schema:
    """All that may describe one place in the arguments, through references and alternatives."""

    def __init__(self, root: object, parts: list[Json] | None = None) -> None:
        self._root = root
        self._inner: dict[tuple[int, ...], Schema] = {}
        self._narrowed: dict[tuple[int, ...], Schema] = {}
        self.parts = _expanded([root], root) if parts is None else parts

    def member(self, name: str) -> "Schema":
        return self._of([_of_member(part, name) for part in self.parts])

    def item(self, index: int) -> "Schema":
        return self._of([_of_item(part, index) for part in self.parts])

    def narrowed_by(self, members: Json) -> "Schema":
        """Without the alternatives that a tag, such as `"kind": "card"`, rules out."""
        parts = [part for part in self.parts if not _is_ruled_out(part, members)]
        if len(parts) == len(self.parts):
            return self
        return self._narrowed.setdefault(tuple(map(id, parts)), Schema(self._root, parts))

    @cached_property
    def types(self) -> set[str]:
        """Those that some alternative admits. Empty if it names none."""
        return {name for part in self.parts for name in _types(part)}

    def takes(self, value: object) -> bool:
        """Whether some alternative is meant for it as it is. No format is meant for `"null"`."""
        return any(
            type_of(value) in _types(part)
            and value in (_choices(part) or [value])
            and not (value == "null" and "format" in part)
            for part in self.parts
        )

    @cached_property
    def properties(self) -> Json:
        """Empty where alternatives describe it, since only the server knows which it takes."""
        described = [found for part in self.parts if (found := object_at(part, "properties"))]
        return described[0] if len(described) == 1 else {}

    @cached_property
    def defaults(self) -> Json:
        members = ((name, object_at(self.properties, name)) for name in self.properties)
        return {name: member["default"] for name, member in members if "default" in member}

    def _of(self, schemas: list[Any]) -> "Schema":
        """Kept, so that a long list resolves its references once."""
        if (key := tuple(map(id, schemas))) not in self._inner:
            self._inner[key] = Schema(self._root, _expanded(schemas, self._root))
        return self._inner[key]


def type_of(value: object) -> str:
    names = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}
    return "null" if value is None else names.get(type(value), "object")


def _expanded(schemas: list[Any], root: object) -> list[Json]:
    found: dict[int, Json] = {}
    waiting = schemas[::-1]
    while waiting:
        if isinstance(schema := waiting.pop(), dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting.append(_target(schema.get("$ref"), root))
            for keyword in _COMBINATIONS:
                if isinstance(schema.get(keyword), list):
                    waiting += reversed(schema[keyword])
    return list(found.values())


def _choices(schema: Json) -> list[Any]:
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    return choices if isinstance(choices, list) else []


def _types(schema: Json) -> set[str]:
    if (named := schema.get("type")) is None:
        return set(map(type_of, _choices(schema)))
    return set(map(str, named if isinstance(named, list) else [named]))


def _is_ruled_out(schema: Json, members: Json) -> bool:
    properties = object_at(schema, "properties")
    return any(
        isinstance(members.get(name), str) and members[name] not in tags
        for name in properties
        if (tags := _choices(object_at(properties, name)))
        and all(isinstance(tag, str) for tag in tags)
    )


def _target(reference: object, root: Any) -> object:
    if isinstance(reference, str):
        with suppress(Unresolvable, TypeError, ValueError, AttributeError):
            resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
            return resolver.lookup(reference).contents
    return None


def _of_member(schema: Json, name: str) -> object:
    return object_at(schema, "properties").get(name, schema.get("additionalProperties"))


def _of_item(schema: Json, index: int) -> object:
    first = schema.get("prefixItems", schema.get("items"))
    return first[index] if isinstance(first, list) and index < len(first) else schema.get("items")
