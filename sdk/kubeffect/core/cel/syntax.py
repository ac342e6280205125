"""A parsed CEL expression: what it reads, and a rewrite whose comparisons call our functions.

The runtime cannot replace its own operators, but it loads any serialised `cel.expr.ParsedExpr`.
"""

from collections.abc import Collection, Iterator
from enum import Enum, auto
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

# Called with a list of one value. Returns 0, or fails if the value holds a NaN.
REFUSE_NAN = "refuse_nan"

# These would turn a NaN into something that compares without complaint.
_HIDES_NAN = {"string", "type", "format", "int", "uint"}
_MAX_BYTES = 1 << 20

# As much of cel/expr/syntax.proto, a stable format, as is read here. The runtime ships no
# descriptors. protobuf keeps all other fields as they came. A `*` marks a repeated field.
_MESSAGES = {
    "Any": {"value": (2, "ParsedExpr")},
    "ParsedExpr": {"expr": (2, "Expr")},
    "Expr": {
        "const_expr": (3, "Constant"),
        "ident_expr": (4, "Ident"),
        "select_expr": (5, "Select"),
        "call_expr": (6, "Call"),
        "list_expr": (7, "List"),
        "struct_expr": (8, "Struct"),
        "comprehension_expr": (9, "Comprehension"),
    },
    "Constant": {"string_value": (6, "string")},
    "Ident": {"name": (1, "string")},
    "Select": {"operand": (1, "Expr"), "field": (2, "string"), "test_only": (3, "bool")},
    "Call": {"target": (1, "Expr"), "function": (2, "string"), "args": (3, "*Expr")},
    "List": {"elements": (1, "*Expr")},
    "Struct": {"entries": (2, "*Entry")},
    "Entry": {"map_key": (3, "Expr"), "value": (4, "Expr")},
    "Comprehension": {
        "iter_var": (1, "string"),
        "iter_range": (2, "Expr"),
        "accu_init": (4, "Expr"),
        "loop_condition": (5, "Expr"),
        "loop_step": (6, "Expr"),
        "result": (7, "Expr"),
    },
}


class Step(Enum):
    ANY = auto()
    """Any item of a list, or any member of an object."""
    EXISTS = auto()
    """Ends a path to a value whose content is not read."""


Path = tuple[str | Step, ...]


def _message_classes() -> list[Any]:
    # In proto2, an empty string is still there when it is written again.
    file: Any = descriptor_pb2.FileDescriptorProto(name="syntax.proto", syntax="proto2")
    for name, fields in _MESSAGES.items():
        described = file.message_type.add(name=name)
        for field, (number, kind) in fields.items():
            label = "LABEL_REPEATED" if kind.startswith("*") else "LABEL_OPTIONAL"
            of_type = {"type": "TYPE_MESSAGE", "type_name": f".{kind.lstrip('*')}"}
            if kind.islower():
                of_type = {"type": f"TYPE_{kind.upper()}"}
            described.field.add(name=field, number=number, label=label, **of_type)
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return [classes["Any"], classes["Expr"]]


_Any, _Expr = _message_classes()


def strict_name(operator: str) -> str:
    """The function that stands in for `operator`. It takes both operands as one list."""
    return f"strict{operator}"


def loose_name(function: str) -> str:
    """Like `strict_name`, for the function that ignores how text is spelled."""
    return f"loose{function}"


class SyntaxTree:
    def __init__(self, serialized: bytes) -> None:
        self._serialized = serialized
        self._nodes = list(_walk(_parse(serialized)))
        self._root = self._nodes[-1]

    def rewritten(self, strict: Collection[str], loose: Collection[str]) -> bytes:
        """With these functions replaced. Raises `ValueError` if that is too deep or too large."""
        tree = _parse(self._serialized)
        try:
            for node in list(_walk(tree)):
                if (call := _replacement(node, strict, loose)) is not None:
                    node.call_expr.CopyFrom(call.call_expr)
                    if node.ByteSize() > _MAX_BYTES:
                        raise ValueError("the expression is too large")
            return bytes(tree.SerializeToString())
        except message.Error as error:
            raise ValueError("the expression is nested too deeply") from error

    def paths_read(self, variable: str) -> set[Path]:
        """Its value depends on no part of `variable` but these, and all that is under them."""
        return set(_paths_read(self._nodes[-1], variable, ()))

    def identifiers(self) -> set[str]:
        return {node.ident_expr.name for node in self._nodes}

    def builds_a_map(self) -> bool:
        return any(node.HasField("struct_expr") for node in self._nodes)

    def call(self) -> tuple[str, list["SyntaxTree"]]:
        """Its outermost function, and the operands. If it is no call, the name is empty."""
        return self._root.call_expr.function, list(map(self._part, _operands(self._root)))

    def exists(self) -> tuple["SyntaxTree", str, "SyntaxTree"] | None:
        """The three parts of `items.exists(item, condition)`, if that is what it is."""
        loop = self._root.comprehension_expr
        if loop.loop_step.call_expr.function != "_||_":
            return None
        condition = loop.loop_step.call_expr.args[1]
        return self._part(loop.iter_range), loop.iter_var, self._part(condition)

    def steps(self) -> list[str] | None:
        """`a`, `b` and `c`, if it is `a.b['c']` and no more."""
        return _steps(self._root)

    def takes_each_item_of(self, variable: str) -> bool:
        """Whether it is that list, through any `filter` and `map` that see one item at a time."""
        node = self._root
        while node.comprehension_expr.accu_init.HasField("list_expr"):
            node = node.comprehension_expr.iter_range
        uses = sum(each.ident_expr.name == variable for each in self._nodes)
        return bool(node.ident_expr.name == variable and uses == 1)

    def loops(self) -> list["SyntaxTree | None"]:
        """What each loop runs over. None for a loop that holds another."""
        return [
            self._part(node.comprehension_expr.iter_range)
            if sum(map(_is_loop, _walk(node))) == 1
            else None
            for node in filter(_is_loop, self._nodes)
        ]

    def _part(self, node: Any) -> "SyntaxTree":
        tree = _parse(self._serialized)
        tree.value.expr.CopyFrom(node)
        return SyntaxTree(tree.SerializeToString())

    def fields_needed(self, variable: str) -> list[str]:
        """The paths under `variable` that it reads, and does not test for with `has` or `in`."""
        read = set(map(_path, self._nodes))
        tested = {_path(node) for node in self._nodes if node.select_expr.test_only}
        for node in self._nodes:
            if node.call_expr.function == "@in":
                name, container = node.call_expr.args
                tested.add(f"{_path(container)}.{name.const_expr.string_value}")
        return sorted(
            path.removeprefix(f"{variable}.")
            for path in read
            if path.startswith(f"{variable}.")
            and not any(other.startswith(f"{path}.") for other in read | tested)
            and not any(f"{path}.".startswith(f"{other}.") for other in tested)
        )

    def members_named(self, variable: str) -> set[str]:
        """The members of `variable` that it reads or tests for. A member's name may hold a dot."""
        names = set()
        for node in self._nodes:
            owner, name = _member(node)
            if node.call_expr.function == "@in":
                name, owner = node.call_expr.args[0].const_expr.string_value, node.call_expr.args[1]
            if name and _path(owner) == variable:
                names.add(name)
        return names

    def items_of(self, variable: str) -> set[str]:
        """Such as `row` in `body.filter(row, row.id == key)`."""
        loops = [node.comprehension_expr for node in filter(_is_loop, self._nodes)]
        ranges = ((loop.iter_var, self._part(loop.iter_range)) for loop in loops)
        return {
            item
            for item, over in ranges
            if variable in over.identifiers() and not over.builds_a_map()
        }

    def members_given_to(self, functions: Collection[str], variables: Collection[str]) -> set[str]:
        """Such as `amount` in `int(record.amount)`."""
        calls = (node for node in self._nodes if node.call_expr.function in functions)
        operands = (operand for node in calls for operand in _operands(node))
        return {name for operand in operands for name in _passed_on(operand, variables)}

    def members_stored_as(self, keys: Collection[str], variables: Collection[str]) -> set[str]:
        """Such as `Betrag` in `{'amount': row.Betrag}`."""
        entries = (entry for node in self._nodes for entry in node.struct_expr.entries)
        values = (e.value for e in entries if e.map_key.const_expr.string_value in keys)
        return {name for value in values for name in _passed_on(value, variables)}

    def members_beside(self, variable: str, others: Collection[str]) -> set[str]:
        """Such as `id`, and not `kind`, in `record.id == key && record.kind == 'payout'`."""
        function, operands = self.call()
        if function in ("_&&_", "_||_"):
            return {name for each in operands for name in each.members_beside(variable, others)}
        return set() if self.identifiers().isdisjoint(others) else self.members_named(variable)


def _parse(serialized: bytes) -> Any:
    try:
        return _Any.FromString(serialized)
    except message.DecodeError as error:
        raise ValueError("the expression is nested too deeply") from error


def _walk(part: Any) -> Iterator[Any]:
    """Each expression, after those inside it."""
    for field, value in part.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, message.Message) else value:
                yield from _walk(child)
    if isinstance(part, _Expr):
        yield part


def _member(node: Any) -> tuple[Any, str]:
    """`a` and `b`, for `a.b` and for `a['b']`. For any other expression the name is empty."""
    if node.call_expr.function == "_[_]":
        container, index = node.call_expr.args
        return container, index.const_expr.string_value
    return node.select_expr.operand, node.select_expr.field


def _path(node: Any) -> str:
    """`a.b.c` for `a.b['c']`. What is no such path does not start with a name."""
    owner, name = _member(node)
    return f"{_path(owner)}.{name}" if name else str(node.ident_expr.name)


def _paths_read(node: Any, variable: str, rest: Path) -> Iterator[Path]:
    """`rest` is what is read of the node's value."""
    call, (owner, name) = node.call_expr, _member(node)
    if node.ident_expr.name == variable:
        yield rest
    elif name:
        below = (Step.EXISTS,) if node.select_expr.test_only else rest
        yield from _paths_read(owner, variable, (name, *below))
    elif call.function == "_[_]":
        yield from _paths_read(call.args[0], variable, (Step.ANY, *rest))
        yield from _paths_read(call.args[1], variable, ())
    else:
        below_each: Path = (Step.ANY, Step.EXISTS) if call.function == "size" else ()
        for operand in _children(node):
            yield from _paths_read(operand, variable, below_each)


def _children(part: Any) -> Iterator[Any]:
    for field, value in part.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, message.Message) else value:
                yield from [child] if isinstance(child, _Expr) else _children(child)


def _steps(node: Any) -> list[str] | None:
    owner, name = _member(node)
    if not name:
        return [node.ident_expr.name] if node.ident_expr.name else None
    before = None if node.select_expr.test_only else _steps(owner)
    return before and [*before, name]


def _is_loop(node: Any) -> bool:
    return bool(node.HasField("comprehension_expr"))


def _operands(node: Any) -> list[Any]:
    call = node.call_expr
    return [call.target, *call.args] if call.HasField("target") else list(call.args)


def _passed_on(node: Any, variables: Collection[str]) -> Iterator[str]:
    """The members whose own value it may give."""
    if node.call_expr.function in ("_?_:_", "trim"):
        for operand in _operands(node)[-2:]:
            yield from _passed_on(operand, variables)
    elif (steps := _steps(node)) and len(steps) == 2 and steps[0] in variables:
        yield steps[1]


def _replacement(node: Any, strict: Collection[str], loose: Collection[str]) -> Any:
    call = node.call_expr
    target = [call.target] if call.HasField("target") else []
    if call.function in loose:
        loosely = _call(loose_name(call.function), _list(*target, *call.args))
        return (
            _call("_||_", _Expr(call_expr=call), loosely) if call.function == "matches" else loosely
        )
    if call.function in strict:
        return _call(strict_name(call.function), _list(*call.args))
    if call.function in _HIDES_NAN:
        return _call(call.function, *map(_refusing_nan, call.args), target=next(iter(target), None))
    return None


def _refusing_nan(operand: Any) -> Any:
    """`[operand][refuse_nan([operand])]`: the value keeps its exact CEL type."""
    return _call("_[_]", _list(operand), _call(REFUSE_NAN, _list(operand)))


def _call(function: str, *args: Any, target: Any = None) -> Any:
    return _Expr(call_expr={"target": target, "function": function, "args": args})


def _list(*elements: Any) -> Any:
    return _Expr(list_expr={"elements": elements})
