"""A decorator under `protect` never gives a call the wrong key."""

import asyncio
import contextlib
import functools
import inspect

import pydantic
import pytest

from kubeffect import InvalidCall


def supplying(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("connection", *args, **kwargs)

    return wrapper


def supplying_unless_given(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        if "db" in kwargs:
            return function(*args, **kwargs)
        return function("connection", *args, **kwargs)

    return wrapper


def supplying_by_rebinding(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        args = ("connection", *args)
        return function(*args, **kwargs)

    return wrapper


def supplying_through_a_helper(function):
    def connected(work, *args, **kwargs):
        return work("connection", *args, **kwargs)

    return functools.wraps(function)(lambda *args, **kwargs: connected(function, *args, **kwargs))


def supplying_in_a_callback(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        if "db" in kwargs:
            return function(*args, **kwargs)
        return in_transaction(lambda db: function(db, *args, **kwargs))

    return wrapper


def supplying_to_an_inner_function(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        def call(*args):
            return function(*args, **kwargs)

        return call("connection", *args)

    return wrapper


def in_transaction(work):
    return work("connection")


def supplying_with_own_names(function):
    return functools.wraps(function)(lambda order, cents: function("connection", order, cents))


def supplying_by_partial(function):
    return functools.update_wrapper(functools.partial(function, "connection"), function)


class Supplying:
    def __init__(self, function):
        self.function = function
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self.function("connection", *args, **kwargs)


class Forwarding(Supplying):
    def __call__(self, *args, **kwargs):
        return self.function(*args, **kwargs)


class Hooked:
    """The shape of what `wrapt.decorator` makes."""

    def __init__(self, hook, function):
        self._self_wrapper = hook
        functools.update_wrapper(self, function)

    def __call__(self, *args, **kwargs):
        return self._self_wrapper(self.__wrapped__, None, args, kwargs)


def logging(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        print(function.__doc__, repr(function), args, kwargs)
        try:
            return function(*args, **kwargs)
        finally:
            print("done")

    return wrapper


def describing(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        bound = inspect.signature(function).bind(*args, **kwargs)
        print(f"{function} {function!r}", getattr(function, "__name__", ""), bound)
        return function(*args, **kwargs)

    return wrapper


def forwarding_in_a_callback(function):
    return functools.wraps(function)(lambda *a, **kw: in_transaction(lambda _: function(*a, **kw)))


def naming_the_first(function):
    return functools.wraps(function)(lambda first, *args, **kw: function(first, *args, **kw))


def adding_a_keyword(function):
    return functools.wraps(function)(lambda *args, **kw: function(*args, tenant="acme", **kw))


def setting_a_keyword(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        kwargs.setdefault("tenant", "acme")
        return function(*args, **kwargs)

    return wrapper


@contextlib.contextmanager
def span():
    yield


@pytest.mark.parametrize(
    "decorate",
    [
        supplying,
        supplying_unless_given,
        supplying_by_rebinding,
        supplying_through_a_helper,
        supplying_in_a_callback,
        supplying_to_an_inner_function,
        supplying_with_own_names,
        functools.partial(Hooked, lambda call, _, args, kw: call("connection", *args, **kw)),
        lambda function: logging(supplying_by_partial(function)),
        Supplying,
        lambda function: logging(supplying(function)),
        lambda function: supplying(logging(function)),
        lambda function: logging(functools.partial(supplying(function))),
    ],
)
def test_arguments_that_a_decorator_moves_are_refused_until_they_are_named(shop, decorate):
    def refund(db, order, cents=None):
        return shop.provider.send(order, cents=cents)

    refund = shop.ledger.protect("shop.refund", key="{order}", ignore=["db"])(decorate(refund))
    with pytest.raises(InvalidCall, match="by keyword"):
        refund(shop.key, 500)
    assert shop.proxy.requests == []
    assert refund(order=shop.key, cents=500) == refund(order=shop.key, cents=500)
    assert (shop.sent, shop.status["state"]) == (1, "COMMITTED")


def test_an_argument_that_nobody_is_known_to_supply_is_refused(shop):
    @shop.ledger.protect("shop.refund", key="{order}")
    @logging
    def refund(order, cents):
        shop.provider.send(order)

    with pytest.raises(InvalidCall, match=r"ignore=\['cents'\]"):
        refund(shop.key)
    assert shop.proxy.requests == []


def test_a_decorator_that_takes_an_argument_for_itself_is_refused(shop):
    def with_request(function):
        return functools.wraps(function)(lambda request, *args: function(*args))

    @shop.ledger.protect("shop.refund", key="{order}")
    @with_request
    def refund(order, cents=None):
        shop.provider.send(order)

    with pytest.raises(InvalidCall):
        refund("request", shop.key)
    assert shop.sent == 0


@pytest.mark.parametrize("decorate", [adding_a_keyword, setting_a_keyword])
def test_a_key_is_not_built_from_a_default_that_a_decorator_replaces(shop, decorate):
    @decorate
    def refund(order, cents=None, tenant="nobody"):
        shop.provider.send(order)

    with pytest.raises(InvalidCall, match="'tenant'"):
        shop.ledger.protect("shop.refund", key="{tenant}:{order}")(refund)(shop.key)
    assert shop.sent == 0
    shop.ledger.protect("shop.refund", key="{order}")(refund)(shop.key)
    assert shop.sent == 1


@pytest.mark.parametrize(
    "decorate",
    [
        *(logging, describing, naming_the_first, forwarding_in_a_callback, Forwarding),
        *(span(), pydantic.validate_call, functools.cache),
        functools.partial(Hooked, lambda call, _, args, kw: call(*args, **kw)),
    ],
)
def test_a_decorator_that_only_forwards_changes_nothing(shop, decorate):
    def refund(order, cents=100):
        return shop.provider.send(order)

    protect = shop.ledger.protect("shop.refund", key="{order}")
    assert protect(decorate(refund))(shop.key) == protect(refund)(shop.key, 100)
    assert protect(decorate(refund)).effect(shop.key).state == "COMMITTED"
    assert shop.sent == 1


def test_methods_and_async_wrappers_are_read_too(shop):
    def awaiting(function):
        @functools.wraps(function)
        async def wrapper(self, *args, **kwargs):
            return await function(self, *args, **kwargs)

        return wrapper

    def with_session(function):
        @functools.wraps(function)
        async def wrapper(self, *args, **kwargs):
            return await function(self, "session", *args, **kwargs)

        return wrapper

    class Till:
        @awaiting
        async def refund(self, order, cents=None):
            return shop.provider.send(order)

        @with_session
        async def charge(self, session, order, cents=None):
            return shop.provider.send(order)

    protect = shop.ledger.protect("shop.refund", key="{order}")
    with pytest.raises(InvalidCall):
        asyncio.run(protect(Till().charge)(shop.key, 500))
    asyncio.run(protect(Till().refund)(shop.key))
    asyncio.run(protect(Till.refund)(Till(), shop.key))
    assert shop.sent == 1
