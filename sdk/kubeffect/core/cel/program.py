"""CEL over JSON-like values, with strict comparisons and errors that quote no data."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, cast

from pydantic import JsonValue

from kubeffect.core.cel.loose import LOOSE_POSITIONS, LOOSE_TESTS
from kubeffect.core.cel.values import (
    COMPARISONS,
    MIXED_TYPES,
    NOT_EXACT,
    is_json,
    refuse_nan,
    to_cel,
)
from kubeffect.core.messages.diagnostic import Code, Diagnostic

if TYPE_CHECKING:
    from kubeffect.core.cel.syntax import SyntaxTree

# The runtime's messages may quote the data, so each is replaced by fixed words.
_REASONS = {
    MIXED_TYPES: MIXED_TYPES,
    NOT_EXACT: NOT_EXACT,
    "Key not found": "reads a key that is missing",
    "Applying SELECT": "reads a field of a value that is not an object",
    **dict.fromkeys(("cannot convert", "conversion"), "cannot convert a value to another type"),
    "No matching overloads": "applies an operator or a function to the wrong type",
    "Iteration budget": "loops over more than about 10,000 items",
}
NOT_JSON = "gives a value that JSON cannot hold"
_NOT_A_CONDITION = "must give true or false"
_MISSING_KEY = re.compile(r'Key not found in map : "(\w+)"$')
_COMPILE_ERROR = re.compile(r"ERROR: <input>:(-?\d+:-?\d+: .*)")
# The type checker refuses `1 < 1.5` and `more ? 'url' : null`, which both have a clear meaning.
_LEFT_TO_RUN_TIME = tuple(f"no matching overload for '{name}'" for name in (*COMPARISONS, "_?_:_"))


class CelError(Exception):
    """An expression did not compile or gave no usable value. Its text holds no evaluated data."""

    def diagnostic(self, field: str) -> Diagnostic:
        return Diagnostic(Code.INVALID_EXPRESSION, field, f"{str(self).rstrip('.')}.")


class Inputs:
    """Variables that several programs share. Each is converted only if it is used."""

    def __init__(self, variables: Mapping[str, object]) -> None:
        self._variables = variables
        self._activations: dict[tuple[Any, frozenset[str]], Any] = {}

    def activation(self, environment: Any, used: frozenset[str]) -> Any:
        if (found := self._activations.get((environment, used))) is None:
            data = {name: to_cel(value) for name, value in self._variables.items() if name in used}
            found = self._activations[environment, used] = environment.Activation(data=data)
        return found


class Program:
    """A compiled expression. `field` says where it was written, and starts each error.

    A `loose` one compares text with letter case, spaces and punctuation ignored.
    """

    def __init__(
        self, field: str, source: str, variables: Iterable[str], *, loose: bool = False
    ) -> None:
        from kubeffect.core.cel.syntax import SyntaxTree  # protobuf is in the `cel` extra.

        self.field = field
        self._source = source
        self.loose = loose
        names = frozenset(variables)
        environment = _environment(names, loose)
        try:
            self._type = _checked_type(environment, source)
            parsed = environment.compile(source, disable_check=True)
            self._load(SyntaxTree(parsed.serialize()), names)
        except (RuntimeError, TypeError, ValueError) as error:
            problem = next(iter(_COMPILE_ERROR.findall(str(error))), "it is not valid CEL")
            problem = problem.replace("in container ''", f"variables: {', '.join(sorted(names))}")
            raise self.error(f"does not compile: {problem}") from None

    def part(self, syntax: "SyntaxTree", *loop_variables: str) -> "Program":
        """One of its operands, as a program."""
        part = copy.copy(self)
        part._load(syntax, self.variables.union(loop_variables))
        return part

    def _load(self, syntax: "SyntaxTree", variables: frozenset[str]) -> None:
        self.syntax = syntax
        self.variables = variables
        self.used = variables & syntax.identifiers()
        self._environment = _environment(variables, self.loose)
        loosened = {*LOOSE_TESTS, *LOOSE_POSITIONS} if self.loose else ()
        self._compiled = self._environment.deserialize(syntax.rewritten(COMPARISONS, loosened))

    def evaluate(self, variables: Mapping[str, object] | Inputs) -> JsonValue:
        inputs = variables if isinstance(variables, Inputs) else Inputs(variables)
        try:
            outcome = self._compiled.eval(inputs.activation(self._environment, self.used))
            value = outcome.plain_value()
        except (RuntimeError, TypeError, ValueError) as error:
            raise self.error(self._reason(str(error))) from None
        if isinstance(value, bool):  # Spares each rule of each call the checks below.
            return value
        if outcome.type().name() == "ERROR":
            raise self.error(self._reason(value))
        if not is_json(value):
            raise self.error(NOT_JSON)
        return cast(JsonValue, value)

    def holds(self, variables: Mapping[str, object] | Inputs) -> bool:
        value = self.evaluate(variables)
        if not isinstance(value, bool):
            raise self.error(_NOT_A_CONDITION)
        return value

    def items(self, variables: Mapping[str, object]) -> list[JsonValue]:
        value = self.evaluate(variables)
        if not isinstance(value, list):
            raise self.error("must give a list")
        return value

    def require_condition(self) -> None:
        """Refuses now what `holds` would refuse for every input."""
        if self._type not in ("BOOL", "DYN"):
            raise self.error(_NOT_A_CONDITION)

    def error(self, problem: str) -> CelError:
        return CelError(f"{self.field} {problem}")

    def _reason(self, message: str) -> str:
        missing = _MISSING_KEY.search(message)
        # A name that the author wrote is not data.
        if missing and missing[1] in re.findall(r"\w+", self._source):
            return f"reads the key {missing[1]}, which is missing"
        reasons = (reason for sign, reason in _REASONS.items() if sign in message)
        return next(reasons, "cannot be evaluated")


def _checked_type(environment: Any, source: str) -> str:
    try:
        return str(environment.compile(source).return_type().name())
    except RuntimeError as error:
        problems = _COMPILE_ERROR.findall(str(error))
        if not problems:
            raise
        for problem in problems:
            if not any(tolerated in problem for tolerated in _LEFT_TO_RUN_TIME):
                raise ValueError(f"ERROR: <input>:{problem}") from None
        return "DYN"


@cache
def _environment(variables: frozenset[str], loose: bool) -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    from kubeffect.core.cel.syntax import REFUSE_NAN, loose_name, strict_name

    # Operands travel in a list, because the runtime never dispatches to a `dyn` parameter.
    def declare(name: str, returns: Any, function: Callable[[list[Any]], object]) -> Any:
        return cel.FunctionDecl(name, [cel.Overload(name, returns, [cel.Type.LIST], impl=function)])

    def comparison(operator: str) -> Any:
        compare = COMPARISONS[operator]
        return declare(strict_name(operator), cel.Type.BOOL, lambda pair: compare(*pair))

    def loosely(returns: Any, name: str, function: Callable[..., object]) -> Any:
        return declare(loose_name(name), returns, lambda operands: function(*operands))

    def first_unless_nan(values: list[Any]) -> int:
        refuse_nan(values)
        return 0

    # No optional types: the runtime crashes when it hands one back inside a map.
    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.DYN),
        extensions=[ext_strings.ExtStrings()],
        functions=[
            *map(comparison, COMPARISONS),
            declare(REFUSE_NAN, cel.Type.INT, first_unless_nan),
            *(loosely(cel.Type.BOOL, *each) for each in LOOSE_TESTS.items() if loose),
            *(loosely(cel.Type.INT, *each) for each in LOOSE_POSITIONS.items() if loose),
        ],
    )
