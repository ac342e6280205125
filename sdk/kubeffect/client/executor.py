"""A function and its arguments, checked and identified before anything runs."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from inspect import Parameter
from typing import Any, Unpack

from kubeffect.api.base import Json
from kubeffect.api.worker import Process
from kubeffect.client import call_context
from kubeffect.client.hooks import is_async
from kubeffect.client.options import Options, hook_options, invalid, require_known, seconds
from kubeffect.client.results import Codec
from kubeffect.client.wrappers import forwarding
from kubeffect.concurrency import reraise_if_from_signal
from kubeffect.core.effects.arguments import SCALARS, Unusable, canonical, plain
from kubeffect.core.effects.declarations import UNDECLARED, Declaration
from kubeffect.core.effects.full_values import Fields, full
from kubeffect.core.effects.idempotency import KEY_FORMATS, AdoptedKeyTemplate, IdempotencyOptions
from kubeffect.core.effects.identity import identify
from kubeffect.core.effects.keys import KeyTemplate, check_action, effect_name
from kubeffect.engine.intent import Intent
from kubeffect.engine.processes import delegating_to
from kubeffect.engine.runs import membership
from kubeffect.errors import InvalidCall


@contextmanager
def refusal_stops_the_run() -> Iterator[None]:
    """A step that could not even be identified is work left undone."""
    try:
        yield
    except InvalidCall as error:
        membership.stop_on(error)
        raise


class Executor:
    """The function that makes the outside call, and how it is to be protected."""

    def __init__(
        self, action: str, function: Callable[..., Any], **options: Unpack[Options]
    ) -> None:
        self.action = check_action(action)
        # What a partial has bound is as much the call's identity as what is passed later.
        self._bound_args: tuple[Any, ...] = ()
        self._bound_kwargs: dict[str, Any] = {}
        self.function = function
        while isinstance(function, partial):
            self._bound_args = (*function.args, *self._bound_args)
            self._bound_kwargs = function.keywords | self._bound_kwargs
            function = function.func
        if not callable(function):
            raise invalid("The executor is not callable. Pass the function, not its result.")
        require_known(options, Options)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise invalid("A generator returns before it acts. Protect the call inside it.")
        if ("encode" in options) != ("decode" in options):
            raise invalid("Pass encode= and decode= together.")
        try:
            self.signature = inspect.signature(function)
        except ValueError:
            message = (
                "Python cannot name the executor's parameters. Call it from your own function."
            )
            raise invalid(message) from None
        if (report := options.get("report", "foreground")) not in ("foreground", "background"):
            raise invalid(f'report= is "foreground" or "background", and not {report!r:.80}.')
        self.reports_in_background = report == "background"
        self.integrated_only = options.get("integrated_only", False)
        if not isinstance(self.integrated_only, bool):
            raise invalid("integrated_only= is True or False.")
        self.is_async = is_async(function)
        self.hook_options = hook_options(options)
        self.wait = seconds(options.get("wait", 0))
        self._compensates = options.get("compensates")
        self._adopted_key = options.get("idempotency_key")
        self._key_format = options.get("idempotency_format", "hex")
        if self._key_format not in KEY_FORMATS:
            raise invalid(f'idempotency_format= is "hex" or "uuid", not {self._key_format!r:.80}.')
        self.codec = Codec(function, options.get("encode"), options.get("decode"))
        parameters = self.signature.parameters
        ignore = options.get("ignore", ())
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        self.require_parameters(self._ignored, "ignore=")
        receiver = {next(iter(parameters), "")} & {"self", "cls"}
        self._ignored |= receiver
        self.is_method = bool(receiver) and not self._bound_args
        # A named function's default may be a client, but `lambda a=a:` is how a value is passed.
        self._defaults_are_data = getattr(function, "__name__", None) == "<lambda>"
        self._has_receiver = bool(receiver)
        self._forwarding = forwarding(function)
        self._declared = {
            name: Declaration(
                parameter.annotation,
                () if parameter.kind is Parameter.VAR_POSITIONAL else parameter.default,
            )
            for name, parameter in parameters.items()
            if parameter.kind is not Parameter.VAR_KEYWORD
        }
        rest = next((p for p in parameters.values() if p.kind is Parameter.VAR_KEYWORD), None)
        self._any_other = Declaration(rest.annotation) if rest else UNDECLARED

    @cached_property
    def templates(self) -> dict[str, KeyTemplate | AdoptedKeyTemplate]:
        """By option, those that are templates wherever the key is one."""
        found: dict[str, KeyTemplate | AdoptedKeyTemplate] = {}
        if self._compensates is not None:
            found["compensates"] = KeyTemplate(self._compensates)
        if self._adopted_key is not None:
            found["idempotency_key"] = AdoptedKeyTemplate(self._adopted_key)
        return found

    def require_no_async_hook(self) -> None:
        if self.hook_options is not None and is_async(self.hook_options.hook):
            raise invalid(
                "An async hook runs on its caller's event loop, and this function is not async. "
                "Pass a plain function as reconcile=."
            )

    def require_parameters(self, names: set[str], where: str) -> None:
        parameters = self.signature.parameters
        takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values())
        if not takes_any and (missing := names - parameters.keys()):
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
        if len(args) > max(self._forwarding.positions, self._has_receiver):
            self._require_no_shift(bound)
        left_out = self._declared.keys() - bound.arguments.keys()
        bound.apply_defaults()
        if complete and (missing := self._declared.keys() - bound.arguments.keys() - self._ignored):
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

    @refusal_stops_the_run()
    def prepare(
        self, key: KeyTemplate | str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> "Call":
        kwargs = dict(kwargs)  # The caller's own mapping may change.
        templates = {"key": key, **self.templates} if isinstance(key, KeyTemplate) else {}
        in_key = {name for template in templates.values() for name in template.arguments}
        named = self.name_arguments(args, kwargs, in_key)

        def read() -> tuple[dict[str, str], Json, Fields]:
            filled = {option: template.fill(named) for option, template in templates.items()}
            return filled, *self._values(named)

        filled, arguments, values = at_first = read()
        key_text = filled["key"] if isinstance(key, KeyTemplate) else key
        undone = filled.get("compensates", self._compensates)
        adopted_key = filled.get("idempotency_key", self._adopted_key)
        given = {
            name: data
            for name, data in arguments.items()
            if named[name] is not (default := self._declared.get(name, UNDECLARED).default)
            and not _equals(data, default)
        }

        def has_changed() -> bool:
            if all(type(value) in SCALARS for value in named.values()):
                return False
            try:
                return read() != at_first
            except Exception as error:
                reraise_if_from_signal(error)
                return True

        intent = Intent(
            action=self.action,
            key=key_text,
            name=effect_name(key_text),
            identity=identify(given, values),
            arguments=arguments,
            named=named,
            compensates=None if undone is None else effect_name(undone),
            idempotency=IdempotencyOptions(adopted_key, self._key_format),
            context=call_context.given(),
        )
        return Call(self, args, kwargs, intent, has_changed)

    def _values(self, named: Mapping[str, object]) -> tuple[Json, Fields]:
        """Copies of the arguments that count: as plain data, and in full."""
        arguments, values = {}, Fields(self._declared)
        for name, value in named.items():
            if name in self._ignored:
                continue
            declaration = self._declared.get(name, self._any_other)
            try:
                arguments[name], values[name] = plain(value), full(value, declaration)
            except Unusable as error:
                if value is not declaration.default or self._defaults_are_data:
                    raise invalid(
                        f"The argument {name!r} cannot be digested: {error}. Pass plain data, or "
                        f"leave it out of the call's identity with ignore=[{name!r}]."
                    ) from None
        return arguments, values


def _equals(data: object, default: object) -> bool:
    try:
        return default is not Parameter.empty and canonical(data) == canonical(plain(default))
    except Unusable:
        return False


@dataclass(frozen=True, repr=False)
class Call:
    executor: Executor
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    intent: Intent
    has_changed: Callable[[], bool]
    """Whether someone has altered an argument in place since the call was prepared."""

    def made_by(self, command: Process | None) -> "Call":
        """For an executor that has another process send, which must also end before a retry."""
        return replace(self, intent=replace(self.intent, worker=delegating_to(command)))

    def execute(self) -> Any:
        """The executor gets the caller's own objects, which it may mean to alter."""
        return self.executor.function(*self.args, **self.kwargs)
