"""Turning a function into a protected one."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, cast, overload

from kubeffect.client import flow
from kubeffect.client.executor import Executor
from kubeffect.client.options import Options
from kubeffect.client.records import EffectRecord, read
from kubeffect.core.effects.keys import KeyTemplate, check_action
from kubeffect.engine import threads
from kubeffect.engine.context import LedgerContext

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Protected(Protocol[P, R_co]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def effect(self, *args: Any, **kwargs: Any) -> EffectRecord | None:
        """The record for these arguments. Only those in the key are needed. It never executes."""

    async def aeffect(self, *args: Any, **kwargs: Any) -> EffectRecord | None:
        """`effect`, without blocking the event loop."""

    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...

    @overload
    def __get__(
        self: "Protected[Concatenate[Any, Q], R]", instance: object, owner: type, /
    ) -> "Protected[Q, R]": ...


class Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Protected[P, R]: ...


def decorator(
    context: Callable[[], LedgerContext], action: str, key: str, options: Options
) -> Decorator:
    check_action(action)
    template = KeyTemplate(key)

    def protect(function: Callable[P, R]) -> Protected[P, R]:
        if isinstance(function, classmethod | staticmethod):
            return cast(Protected[P, R], type(function)(protect(function.__func__)))
        executor = Executor(action, function, **options)
        executor.parameters.require(template.arguments, f"The key template {key!r}")
        for option, other in executor.templates.items():
            executor.parameters.require(other.arguments, f"{option}=")
        executor.selection.warn_of_receiver_in(template)
        if not executor.is_async:
            executor.require_no_async_hook()

        def call(*args: Any, **kwargs: Any) -> Any:
            return flow.run(context(), executor.prepare(template, args, kwargs))

        async def acall(*args: Any, **kwargs: Any) -> Any:
            return await flow.arun(context(), executor.prepare(template, args, kwargs))

        def key_for(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
            # `shop.refund.effect(...)` is not bound, so `self` is there only if it was passed.
            if executor.parameters.is_method and not (args and _has_method(args[0], protected)):
                args = (None, *args)
            named = executor.parameters.name_arguments(
                args, kwargs, template.arguments, complete=False
            )
            return template.fill(named)

        async def aeffect(*args: Any, **kwargs: Any) -> EffectRecord | None:
            return await threads.in_thread(partial(read, context(), key_for(args, kwargs)))

        protected: Any = wraps(function)(acall if executor.is_async else call)
        protected.effect = lambda *args, **kwargs: read(context(), key_for(args, kwargs))
        protected.aeffect = aeffect
        return cast(Protected[P, R], protected)

    return protect


def _has_method(receiver: object, protected: Any) -> bool:
    owner = receiver if isinstance(receiver, type) else type(receiver)
    methods = (getattr(base, protected.__name__, None) for base in owner.__mro__)
    # By `effect`, which other decorators copy to their wrappers.
    return any(getattr(method, "effect", None) is protected.effect for method in methods)
