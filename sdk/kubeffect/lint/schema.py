"""What the API server does to a new object, driven by the same schema. Messages quote no value.

Like the server, it drops nulls, fills in defaults, checks the keywords, and then runs the rules.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any

from jsonschema import Draft7Validator, ValidationError, validators

from kubeffect.api.base import Json
from kubeffect.api.times import DURATION_PATTERN
from kubeffect.core.cel.values import UNUSABLE_TEXT, to_cel
from kubeffect.core.messages.diagnostic import Code, Diagnostic
from kubeffect.manifests.files import field_path, unknown_field
from kubeffect.manifests.json_schemas import (
    MAX_ANNOTATION_BYTES,
    NAME_PATTERN,
    KindSchema,
    standard,
)

_RULES, _MAP_KEYS = "x-kubernetes-validations", "x-kubernetes-list-map-keys"
_PRESERVE = "x-kubernetes-preserve-unknown-fields"
# For one object. Each error is held in memory, at a few thousand bytes.
MAX_ERRORS = 1000
_MISTYPED = "has the wrong type: it must be"
_TYPE_NAMES = {
    "object": "an object with fields",
    "array": "a list",
    "string": "text",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
}
_PATTERN_MESSAGES = {
    DURATION_PATTERN: "must be a duration in h, m and s, like 90s, 15m or 1h30m.",
    NAME_PATTERN: "must be words of a-z and 0-9, joined by hyphens or dots.",
}
_LIMIT_MESSAGES = {
    "minimum": "must be at least {}.",
    "maximum": "must be at most {}.",
    "minLength": "must have at least {} characters.",
    "maxLength": "may have at most {} characters.",
    "minItems": "must have at least {} items.",
    "maxItems": "may have at most {} items.",
    "maxProperties": "may have at most {} entries.",
}
# The server offers a field that is named after one of CEL's keywords as __name__.
_ESCAPED_FIELD = re.compile(r"(?<=\.)__([a-z]+)__\b")


def stored(data: Json, kind: KindSchema) -> Json:
    """The object as the server would keep it."""
    kept = {k: v for k, v in data.items() if not (k == "status" and kind.ignores_status)}
    filled: Json = _filled(kept, kind.schema)
    return filled


def validate(data: Json, kind: KindSchema) -> Iterator[Diagnostic]:
    kept = stored(data, kind)
    invalid = list(_invalid(kept, standard(kind.schema, keep=(_RULES, _MAP_KEYS))))
    yield from invalid or _oversized_annotations(kept["metadata"].get("annotations", {}))
    # The fields of a value of the wrong type are all unknown, and saying so would help nobody.
    mistyped = tuple(
        each.field + step for each in invalid if each.message.startswith(_MISTYPED) for step in ".["
    )
    unknown = islice(unknown_fields(data, kind.schema), MAX_ERRORS)
    yield from (each for each in unknown if not each.field.startswith(mistyped))


def unknown_fields(value: object, schema: Json, path: str = "") -> Iterator[Diagnostic]:
    """Those that the server would prune. It does that before it validates, whatever the types."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from unknown_fields(item, schema.get("items", {}), field_path((index,), path))
    elif isinstance(value, dict) and not schema.get(_PRESERVE):
        known = schema.get("properties", {})
        for name, member in value.items():
            if inner := known.get(name, schema.get("additionalProperties")):
                yield from unknown_fields(member, inner, field_path((name,), path))
            else:
                yield unknown_field(path, name, known)


def _filled(value: Any, schema: Json) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, list) and "items" in schema:
        return [_filled(item, schema["items"]) for item in value]
    if not isinstance(value, dict) or schema.get(_PRESERVE):
        return value
    known = schema.get("properties", {})
    given = {name: inner["default"] for name, inner in known.items() if "default" in inner}
    given |= {name: member for name, member in value.items() if member is not None}
    schemas = {name: known.get(name, schema.get("additionalProperties")) for name in given}
    return {name: _filled(given[name], inner) for name, inner in schemas.items() if inner}


def _invalid(data: Json, schema: Json) -> Iterator[Diagnostic]:
    """One for each value. A list that is too long is refused for that alone."""
    found: dict[tuple[str | int, ...], tuple[Code, str]] = {}
    errors = islice(_Validator(schema).iter_errors(data), MAX_ERRORS)
    for error in sorted(errors, key=lambda error: error.validator != "type"):
        steps = tuple(error.path)
        if error.validator == "required":
            missing = (name for name in error.validator_value if name not in error.instance)
            found |= {(*steps, name): (Code.MISSING_FIELD, "is required.") for name in missing}
        elif "propertyNames" in error.schema_path:
            message = f"its name {_message(error)}"
            found.setdefault((*steps, error.instance), (Code.INVALID_VALUE, message))
        elif error.validator == _RULES:
            yield Diagnostic(Code.INVALID_VALUE, field_path(steps), error.message)
        else:
            found.setdefault(steps, (Code.INVALID_VALUE, _message(error)))
    for steps, (code, message) in found.items():
        if not any(steps[:length] in found for length in range(len(steps))):
            yield Diagnostic(code, field_path(steps), message)


def _message(error: ValidationError) -> str:
    """jsonschema's own would quote the value."""
    keyword, expected = error.validator, error.validator_value
    if keyword == "type":
        types = [expected] if isinstance(expected, str) else expected
        hint = " Quote it." if "string" in types and isinstance(error.instance, int | float) else ""
        if error.schema.get("pattern") == DURATION_PATTERN:
            hint = " Give it a unit, like 90s."
        return f"{_MISTYPED} {' or '.join(_TYPE_NAMES[t] for t in types)}.{hint}"
    if keyword == "enum":
        return f"must be one of {', '.join(map(str, expected))}."
    if keyword in ("minLength", "minItems") and expected == 1:
        return "may not be empty."
    if keyword in _OWN_KEYWORDS:
        return str(error.message)
    return _LIMIT_MESSAGES.get(keyword, f"breaks the schema's {keyword}.").format(expected)


def _oversized_annotations(annotations: dict[str, str]) -> Iterator[Diagnostic]:
    text = "".join([*annotations, *annotations.values()])
    if len(text.encode(errors="surrogatepass")) > MAX_ANNOTATION_BYTES:
        message = f"may take at most {MAX_ANNOTATION_BYTES // 2**10} KiB."
        yield Diagnostic(Code.INVALID_VALUE, "metadata.annotations", message)


def _pattern(validator: Any, pattern: str, value: object, schema: Json) -> Iterator[Exception]:
    """By CEL, whose dialect of patterns is the server's. Python's is not."""
    if isinstance(value, str) and not _holds("self[0].matches(self[1])", [value, pattern]):
        yield ValidationError(_PATTERN_MESSAGES.get(pattern, f"must match {pattern}"))


def _format(validator: Any, name: str, value: object, schema: Json) -> Iterator[Exception]:
    if name == "date-time" and not _is_time(str(value)):
        yield ValidationError("must be a time like 2030-01-31T12:00:00Z.")


def _is_time(text: str) -> bool:
    try:
        return datetime.fromisoformat(text).tzinfo is not None
    except ValueError:
        return False


def _map_keys(validator: Any, names: list[str], value: object, schema: Json) -> Iterator[Exception]:
    items = value if isinstance(value, list) else ()
    keys = [repr([item.get(name) for name in names]) for item in items if isinstance(item, dict)]
    if len(set(keys)) < len(keys):
        yield ValidationError(f"two of its items have the same {' and '.join(names)}.")


def _rules(validator: Any, rules: list[Json], value: object, schema: Json) -> Iterator[Exception]:
    others = {keyword: inner for keyword, inner in schema.items() if keyword != _RULES}
    for rule in rules if validator.evolve(schema=others).is_valid(value) else ():
        # A rule about a change needs the object that the cluster holds.
        if "oldSelf" not in rule["rule"] and not _holds(rule["rule"], value):
            yield ValidationError(f"{rule['message']}.")


def _holds(rule: str, value: object) -> bool:
    return _compiled(rule).eval(data={"self": to_cel(_carried(value))}).plain_value() is True


def _carried(value: object) -> object:
    """To a pattern or a rule, one odd character is as good as another that CEL can carry."""
    if isinstance(value, dict):
        return {_carried(name): _carried(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_carried(item) for item in value]
    return UNUSABLE_TEXT.sub("\ufffd", value) if isinstance(value, str) else value


@cache
def _compiled(rule: str) -> Any:
    """As standard CEL, without the strict comparisons that users' expressions get."""
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    environment = cel.NewEnv(
        variables={"self": cel.Type.DYN}, extensions=[ext_strings.ExtStrings()]
    )
    return environment.compile(_ESCAPED_FIELD.sub(r"\1", rule))


_OWN_KEYWORDS = {"pattern": _pattern, "format": _format, _MAP_KEYS: _map_keys, _RULES: _rules}
_Validator = validators.extend(
    Draft7Validator,
    _OWN_KEYWORDS,
    type_checker=Draft7Validator.TYPE_CHECKER.redefine(
        "integer", lambda _, value: type(value) is int and -(2**63) <= value < 2**63
    ),
)
