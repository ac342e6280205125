"""A function and its arguments, checked and identified before anything runs."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from inspect import Parameter
from typing import Any, Literal, TypedDict, Unpack

from kubeffect.api.base import Json
from kubeffect.api.verifier import Strength
from kubeffect.calls.hooks import Hook, check_hook, is_async
from kubeffect.calls.results import Codec, Convert
from kubeffect.calls.runs import membership
from kubeffect.core.arguments import Unusable, canonical, digest, plain
from kubeffect.core.identity import Identity
from kubeffect.core.keys import KeyTemplate, check_action, effect_name
from kubeffect.core.policy import Request
from kubeffect.errors import InvalidCall

_LONGEST_WINDOW = timedelta(days=365)


class Options(TypedDict, total=False):
    wait: float | timedelta
    """How long to wait for another caller's live attempt, in seconds. Default: not at all."""
    ignore: Collection[str]
    """Parameters that are no part of the call's identity, such as a client or a session."""
    encode: Convert
    """From the result to JSON data. Default: by the annotated return type."""
    decode: Convert
    """From that JSON data to the result."""
    reconcile: Hook
    """Asked what the provider holds, when a caller meets a doubt. It must only read."""
    strength: Strength | str
    """How independent that hook's evidence is. Default: `PersistedState`, the weakest."""
    absence_is_final_after: float | timedelta
    """How long after an attempt that hook's "not found" starts to count. Default: never."""
    compensates: str
    """The key of the committed Effect that this call undoes. It is a template if `key` is."""
    integrated_only: bool
    """Your word that the executor acts through integrated clients alone, so that their refusal
    fails the attempt. Default: such a refusal is a doubt."""
    report: Literal["foreground", "background"]
    """`"background"` returns a result before it is recorded. Default: `"foreground"`."""


def seconds(duration: float | timedelta) -> float:
    number = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(number, bool) or not isinstance(number, int | float) or not number >= 0:
        raise _invalid(f"{duration!r:.80} is not a time to wait. Pass seconds, or a timedelta.")
    return number


@dataclass(frozen=True)
class Reconciler:
    hook: Hook
    strength: Strength
    absence_is_final_after: int | None


def _reconciler(options: Options) -> Reconciler | None:
    if "reconcile" not in options:
        if stray := options.keys() & {"strength", "absence_is_final_after"}:
            raise _invalid(f"{min(stray)}= describes a hook. Pass reconcile= with it.")
        return None
    hook, strength = options["reconcile"], options.get("strength", Strength.PERSISTED_STATE)
    check_hook(hook)
    if strength not in tuple(Strength):
        raise _invalid(f"{strength!r:.80} is not a strength. Use one of {', '.join(Strength)}.")
    if (window := options.get("absence_is_final_after")) is None:
        return Reconciler(hook, Strength(strength), None)
    if not 1 <= seconds(window) <= _LONGEST_WINDOW.total_seconds():
        raise _invalid("absence_is_final_after= must be from 1 second to 365 days, or left out.")
    return Reconciler(hook, Strength(strength), math.ceil(seconds(window)))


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
            raise _invalid("The executor is not callable. Pass the function, not its result.")
        if unknown := options.keys() - Options.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise _invalid("A generator returns before it acts. Protect the call inside it.")
        if ("encode" in options) != ("decode" in options):
            raise _invalid("Pass encode= and decode= together.")
        try:
            self.signature = inspect.signature(function)
        except ValueError:
            message = (
                "Python cannot name the executor's parameters. Call it from your own function."
            )
            raise _invalid(message) from None
        if (report := options.get("report", "foreground")) not in ("foreground", "background"):
            raise _invalid(f'report= is "foreground" or "background", and not {report!r:.80}.')
        self.reports_in_background = report == "background"
        self.integrated_only = options.get("integrated_only", False)
        if not isinstance(self.integrated_only, bool):
            raise _invalid("integrated_only= is True or False.")
        self.is_async = is_async(function)
        self.reconciler = _reconciler(options)
        self.wait = seconds(options.get("wait", 0))
        self.compensates = options.get("compensates")
        self.codec = Codec(function, options.get("encode"), options.get("decode"))
        parameters = self.signature.parameters
        ignore = options.get("ignore", ())
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        self.require_parameters(self._ignored, "ignore=")
        receiver = {next(iter(parameters), "")} & {"self", "cls"}
        self._ignored |= receiver
        self.is_method = bool(receiver) and not self._bound_args

    def require_no_async_hook(self) -> None:
        if self.reconciler is not None and is_async(self.reconciler.hook):
            raise _invalid(
                "An async hook runs on its caller's event loop, and this function is not async. "
                "Pass a plain function as reconcile=."
            )

    def require_parameters(self, names: set[str], where: str) -> None:
        parameters = self.signature.parameters
        takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values())
        if not takes_any and (missing := names - parameters.keys()):
            raise _invalid(
                f"{where} names {min(missing)!r}, which is not a parameter of the function. "
                f"Its parameters are: {', '.join(parameters) or 'none'}."
            )

    def name_arguments(
        self, args: tuple[Any, ...], kwargs: Mapping[str, Any], *, complete: bool = True
    ) -> dict[str, object]:
        bind = self.signature.bind if complete else self.signature.bind_partial
        bound = bind(*self._bound_args, *args, **{**self._bound_kwargs, **kwargs})
        bound.apply_defaults()
        named: dict[str, object] = {}
        for name, value in bound.arguments.items():
            if self.signature.parameters[name].kind is not Parameter.VAR_KEYWORD:
                named[name] = value
            elif clash := value.keys() & named.keys():
                raise _invalid(f"Two arguments are named {min(clash)!r}. Rename the parameter.")
            elif name not in self._ignored:
                named |= value
        return named

    def prepare(
        self, key: KeyTemplate | str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> "Call":
        try:
            return self._prepare(key, args, kwargs)
        except InvalidCall as error:
            membership.stop_on(error)
            raise

    def _prepare(
        self, key: KeyTemplate | str, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> "Call":
        named = self.name_arguments(args, kwargs)
        text = key.fill(named) if isinstance(key, KeyTemplate) else key
        if (undoes := self.compensates) is not None:
            is_template = isinstance(key, KeyTemplate)
            undoes = effect_name(KeyTemplate(undoes).fill(named) if is_template else undoes)
        arguments, identity = {}, {}
        for name, value in named.items():
            if name in self._ignored:
                continue
            default = self._default(name)
            try:
                arguments[name] = plain(value)
            except Unusable as error:
                if value is default:
                    continue
                raise _invalid(
                    f"The argument {name!r} cannot be digested: {error}. Pass plain data, or "
                    f"leave it out of the call's identity with ignore=[{name!r}]."
                ) from None
            if value is not default and not _equals(arguments[name], default):
                identity[name] = arguments[name]
        known_by = Identity(digest(identity))
        return Call(self, args, kwargs, text, effect_name(text), named, arguments, known_by, undoes)

    def _default(self, name: str) -> object:
        parameter = self.signature.parameters.get(name)
        if parameter is None:
            return Parameter.empty
        return () if parameter.kind is Parameter.VAR_POSITIONAL else parameter.default


def _equals(data: object, default: object) -> bool:
    try:
        return default is not Parameter.empty and canonical(data) == canonical(plain(default))
    except Unusable:
        return False


def _invalid(message: str) -> InvalidCall:
    return InvalidCall(message, reason="InvalidArgument")


@dataclass(frozen=True, repr=False)
class Call:
    executor: Executor
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    key: str
    name: str
    named: Mapping[str, object]
    arguments: Json
    identity: Identity
    compensates: str | None
    """The name of the Effect that it undoes."""

    def request(self, user: str) -> Request:
        return Request(self.executor.action, self.key, self.arguments, self.named, user)

    def has_changed(self) -> bool:
        """Whether someone has altered an argument in place since the call was prepared."""
        try:
            now = self.executor.prepare(self.key, self.args, self.kwargs)
            return canonical(now.arguments) != canonical(self.arguments)
        except Exception:
            return True

    def execute(self) -> Any:
        return self.executor.function(*self.args, **self.kwargs)
