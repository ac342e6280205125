"""Rewrites a parsed CEL expression so that its comparisons call strict functions.

The runtime cannot replace its own operators, but it loads any serialised `cel.expr.ParsedExpr`.
The field numbers below are those of `cel/expr/syntax.proto`, which is a stable format.
"""

from collections.abc import Callable, Collection, Iterator

# Called with a list of one value. Returns 0, or fails if the value holds a NaN.
REFUSE_NAN = "refuse_nan"

# These would turn a NaN into something that compares without complaint.
_HIDES_NAN = {"string", "type", "format"}

_VARINT, _LENGTH_DELIMITED = 0, 2
_ANY_VALUE = _PARSED_EXPR = 2
_IDENT, _SELECT, _CALL, _LIST, _STRUCT, _COMPREHENSION = 4, 5, 6, 7, 8, 9
_CONSTANT, _CONSTANT_TEXT = 3, 6
_SELECT_OPERAND, _SELECT_FIELD, _SELECT_IS_TEST = 1, 2, 3
_IDENT_NAME = _LIST_ELEMENT = 1
_CALL_TARGET, _CALL_FUNCTION, _CALL_ARGUMENT = 1, 2, 3
_LOOP_VARIABLE, _LOOP_RANGE = 1, 2

# For each message, its fields that lead to further expressions, and their messages.
_CHILDREN: dict[str, dict[int, str]] = {
    "Any": {_ANY_VALUE: "ParsedExpr"},
    "ParsedExpr": {_PARSED_EXPR: "Expr"},
    "Expr": {
        _IDENT: "Ident",
        _SELECT: "Select",
        _CALL: "Call",
        _LIST: "List",
        _STRUCT: "Struct",
        _COMPREHENSION: "Comprehension",
    },
    "Ident": {},
    "Select": {1: "Expr"},
    "Call": {1: "Expr", _CALL_ARGUMENT: "Expr"},
    "List": {_LIST_ELEMENT: "Expr"},
    "Struct": {2: "Entry"},
    "Entry": {3: "Expr", 4: "Expr"},
    "Comprehension": dict.fromkeys((2, 4, 5, 6, 7), "Expr"),
}
_MAX_BYTES = 1 << 20

_Fields = list[tuple[int, int | bytes]]


def strict_name(operator: str) -> str:
    """The function that stands in for `operator`. It takes both operands as one list."""
    return f"strict{operator}"


def loose_name(function: str) -> str:
    """Like `strict_name`, for the function that ignores how text is spelled."""
    return f"loose{function}"


def make_loose(parsed: bytes, functions: Collection[str]) -> bytes:
    def visit(message: str, fields: _Fields) -> _Fields:
        function = _values(fields, _CALL_FUNCTION)[0].decode() if message == "Call" else None
        if function is None or function not in functions:
            return fields
        operands = _list(*_values(fields, _CALL_TARGET), *_values(fields, _CALL_ARGUMENT))
        loose = _call(loose_name(function), operands)
        if function == "matches":
            return _call("_||_", _expression(_CALL, fields), _expression(_CALL, loose))
        return loose

    return _rewrite("Any", parsed, visit)


def make_strict(parsed: bytes, operators: Collection[str]) -> tuple[bytes, set[str]]:
    """The rewritten expression, and the identifiers in it."""
    identifiers: set[str] = set()

    def visit(message: str, fields: _Fields) -> _Fields:
        if message == "Ident":
            identifiers.update(name.decode() for name in _values(fields, _IDENT_NAME))
        return _strict_call(fields, operators) if message == "Call" else fields

    return _rewrite("Any", parsed, visit), identifiers


def fields_needed(parsed: bytes, variable: str) -> list[str]:
    """The paths under `variable` that it reads, and does not first test for with `has` or `in`."""
    read: set[str] = set()
    tested: set[str] = set()

    def visit(message: str, fields: _Fields) -> _Fields:
        if message == "Expr":
            read.add(_path(_encode(fields)))
        elif message == "Select" and (_SELECT_IS_TEST, 1) in fields:
            tested.add(_selected(fields))
        elif message == "Call" and _values(fields, _CALL_FUNCTION) == [b"@in"]:
            name, container = _values(fields, _CALL_ARGUMENT)
            tested.add(f"{_path(container)}.{_text(name)}")
        return fields

    _rewrite("Any", parsed, visit)
    return sorted(
        path.removeprefix(f"{variable}.")
        for path in read
        if path.startswith(f"{variable}.")
        and not any(other.startswith(f"{path}.") for other in read | tested)
        and not any(f"{path}.".startswith(f"{other}.") for other in tested)
    )


def members_named(parsed: bytes, variable: str) -> set[str]:
    """The members of `variable` that it reads or tests for. A member's name may hold a dot."""
    names: set[str] = set()

    def visit(message: str, fields: _Fields) -> _Fields:
        owner, name = b"", ""
        if message == "Select":
            owner = _values(fields, _SELECT_OPERAND)[0]
            name = _values(fields, _SELECT_FIELD)[0].decode()
        elif message == "Call" and _values(fields, _CALL_FUNCTION) in ([b"_[_]"], [b"@in"]):
            left, right = _values(fields, _CALL_ARGUMENT)
            owner, name = (left, _text(right)) if _text(right) else (right, _text(left))
        if name and _path(owner) == variable:
            names.add(name)
        return fields

    _rewrite("Any", parsed, visit)
    return names


def loop_variables(parsed: bytes, variable: str) -> set[str]:
    """Its names for an item of `variable`, such as `row` in `body.filter(row, ...)`."""
    names: set[str] = set()

    def visit(message: str, fields: _Fields) -> _Fields:
        if message == "Comprehension" and _path(_values(fields, _LOOP_RANGE)[0]) == variable:
            names.add(_values(fields, _LOOP_VARIABLE)[0].decode())
        return fields

    _rewrite("Any", parsed, visit)
    return names


def _path(expression: bytes) -> str:
    """`a.b.c` for `a.b['c']`. What is no such path does not start with a name."""
    for kind, node in _decode(expression):
        if kind not in (_IDENT, _SELECT, _CALL) or not isinstance(node, bytes):
            continue
        fields = list(_decode(node))
        if kind == _IDENT:
            return _values(fields, _IDENT_NAME)[0].decode()
        if kind == _SELECT:
            return _selected(fields)
        if _values(fields, _CALL_FUNCTION) == [b"_[_]"]:
            container, index = _values(fields, _CALL_ARGUMENT)
            return f"{_path(container)}.{_text(index)}" if _text(index) else ""
    return ""


def _selected(select: _Fields) -> str:
    (operand,), (name,) = _values(select, _SELECT_OPERAND), _values(select, _SELECT_FIELD)
    return f"{_path(operand)}.{name.decode()}"


def _text(expression: bytes) -> str:
    """Its value, if it is a string literal."""
    for constant in _values(list(_decode(expression)), _CONSTANT):
        if constant and constant[0] >> 3 == _CONSTANT_TEXT:
            return _values(list(_decode(constant)), _CONSTANT_TEXT)[0].decode()
    return ""


def _rewrite(message: str, data: bytes, visit: Callable[[str, _Fields], _Fields]) -> bytes:
    children = _CHILDREN[message]
    fields: _Fields = [
        (number, _rewrite(children[number], value, visit))
        if number in children and isinstance(value, bytes)
        else (number, value)
        for number, value in _decode(data)
    ]
    rewritten = _encode(visit(message, fields))
    if len(rewritten) > _MAX_BYTES:
        raise ValueError("the expression is nested too deeply")
    return rewritten


def _strict_call(call: _Fields, operators: Collection[str]) -> _Fields:
    function = _values(call, _CALL_FUNCTION)[0].decode()
    if function in operators:
        return _call(strict_name(function), _list(*_values(call, _CALL_ARGUMENT)))
    if function in _HIDES_NAN:
        return [
            (number, _refusing_nan(value))
            if number == _CALL_ARGUMENT and isinstance(value, bytes)
            else (number, value)
            for number, value in call
        ]
    return call


def _refusing_nan(operand: bytes) -> bytes:
    """`[operand][refuse_nan([operand])]`: the value keeps its exact CEL type."""
    index = _expression(_CALL, _call(REFUSE_NAN, _list(operand)))
    return _expression(_CALL, _call("_[_]", _list(operand), index))


def _call(function: str, *arguments: bytes) -> _Fields:
    return [(_CALL_FUNCTION, function.encode()), *((_CALL_ARGUMENT, each) for each in arguments)]


def _list(*elements: bytes) -> bytes:
    return _expression(_LIST, [(_LIST_ELEMENT, element) for element in elements])


def _expression(kind: int, fields: _Fields) -> bytes:
    return _encode([(kind, _encode(fields))])


def _values(fields: _Fields, wanted: int) -> list[bytes]:
    return [value for number, value in fields if number == wanted and isinstance(value, bytes)]


def _decode(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    position = 0
    while position < len(data):
        tag, position = _read_varint(data, position)
        value, position = _read_varint(data, position)
        if tag & 7 == _VARINT:
            yield tag >> 3, value
        elif tag & 7 == _LENGTH_DELIMITED:
            yield tag >> 3, data[position : position + value]
            position += value
        else:
            raise ValueError("the CEL runtime's syntax tree has an unknown format")


def _encode(fields: _Fields) -> bytes:
    return b"".join(
        _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(value)) + value
        if isinstance(value, bytes)
        else _varint(number << 3 | _VARINT) + _varint(value)
        for number, value in fields
    )


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, position


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
