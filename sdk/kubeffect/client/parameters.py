"""A function's parameters, and which of them each argument of a call reaches."""

import inspect
from collections.abc import Callable, Set
from functools import partial
from inspect import Parameter
from typing import Any

from kubeffect.api.base import Json
from kubeffect.client.options import invalid
from kubeffect.client.wrappers import forwarding
from kubeffect.core.effects.declarations import UNDECLARED, Declaration

RECEIVERS = frozenset({"self", "cls"})


class Parameters:
    def __init__(self, function: Callable[..., Any], ignored: Set[str]) -> None:
        # What a partial has bound is as much the call's identity as what is passed later.
        self._bound_args: tuple[Any, ...] = ()
        self._bound_kwargs: dict[str, Any] = {}
        while isinstance(function, partial):
            self._bound_args = (*function.args, *self._bound_args)
            self._bound_kwargs = function.keywords | self._bound_kwargs
            function = function.func
        if not callable(function):
            raise invalid("The executor is not callable. Pass the function, not its result.")
        self.function = function
        try:
            self.signature = inspect.signature(function)
        except ValueError:
            message = (
                "Python cannot name the executor's parameters. Call it from your own function."
            )
            raise invalid(message) from None
        parameters = self.signature.parameters
        self.receiver = {next(iter(parameters), "")} & RECEIVERS
        self.is_method = bool(self.receiver) and not self._bound_args
        self._ignored = self.receiver | ignored
        self._forwarding = forwarding(function)
        self.declared = {
            name: Declaration(
                parameter.annotation,
                () if parameter.kind is Parameter.VAR_POSITIONAL else parameter.default,
            )
            for name, parameter in parameters.items()
            if parameter.kind is not Parameter.VAR_KEYWORD
        }
        rest = next((p for p in parameters.values() if p.kind is Parameter.VAR_KEYWORD), None)
        self.rest = rest.name if rest else None
        """The name of `**kwargs`."""
        self._any_other = Declaration(rest.annotation) if rest else UNDECLARED

    def declaration(self, name: str) -> Declaration:
        return self.declared.get(name, self._any_other)

    def require(self, names: set[str], where: str) -> None:
        parameters = self.signature.parameters
        if not self.rest and (missing := names - parameters.keys()):
            raise invalid(
                f"{where} names {min(missing)!r}, which is not a parameter of the function. "
                f"Its parameters are: {', '.join(parameters) or 'none'}."
            )

    def name_arguments(
        self, args: tuple[Any, ...], kwargs: Json, in_key: Set[str], *, complete: bool = True
    ) -> dict[str, object]:
        args, kwargs = (*self._bound_args, *args), {**self._bound_kwargs, **kwargs}
        # A decorator may supply what the caller leaves out.
        is_whole = complete and self._forwarding.keywords
        bound = (self.signature.bind if is_whole else self.signature.bind_partial)(*args, **kwargs)
        if len(args) > max(self._forwarding.positions, bool(self.receiver)):
            self._require_no_shift(bound)
        left_out = self.declared.keys() - bound.arguments.keys()
        bound.apply_defaults()
        if complete and (missing := self.declared.keys() - bound.arguments.keys() - self._ignored):
            raise invalid(
                f"The argument {min(missing)!r} was not passed. If a decorator under `protect` "
                f"supplies it, say so with ignore=[{min(missing)!r}]."
            )
        if not self._forwarding.keywords and (unsure := left_out & in_key):
            raise invalid(
                f"The key needs {min(unsure)!r}, which was not passed, and which a decorator "
                "under `protect` may supply. Pass it, or put `protect` directly on the "
                "function, under that decorator."
            )
        named: dict[str, object] = {}
        for name, value in bound.arguments.items():
            if self.signature.parameters[name].kind is not Parameter.VAR_KEYWORD:
                named[name] = value
            elif clash := value.keys() & named.keys():
                raise invalid(f"Two arguments are named {min(clash)!r}. Rename the parameter.")
            elif name not in self._ignored:
                named |= value
        return named

    def _require_no_shift(self, bound: inspect.BoundArguments) -> None:
        """With every position taken, a decorator has no room for an argument of its own."""
        has_room = any(
            parameter.kind is Parameter.VAR_POSITIONAL
            or (parameter.kind < Parameter.VAR_POSITIONAL and name not in bound.arguments)
            for name, parameter in self.signature.parameters.items()
        )
        if has_room or self._forwarding.takes_own:
            raise invalid(
                "A decorator under `protect` may move positional arguments to other parameters, "
                "so the call cannot be identified. Pass the arguments by keyword, or put "
                "`protect` directly on the function, under that decorator."
            )
