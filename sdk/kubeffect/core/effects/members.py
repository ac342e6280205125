"""What an object holds: its fields, its attributes, or every value of a mapping."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from kubeffect.api.base import Json
from kubeffect.core.effects.declarations import fields_of


def field_values(value: object) -> Json | None:
    """Those of a model, a dataclass or an attrs class."""
    kind: type = type(value)
    if isinstance(value, BaseModel):
        held, declared = dict(BaseModel.__iter__(value)), fields_of(value.__class__)
        if held.keys() == declared.keys():
            return held
        # A row may load a field only when it is asked for.
        unloaded = {name: getattr(value, name, None) for name in declared if name not in held}
        return {name: it for name, it in held.items() if not _is_cache(kind, name)} | unloaded
    is_attrs = hasattr(kind, "__attrs_attrs__")
    if not is_attrs and not is_dataclass(kind):
        return None
    fields = {name: getattr(value, name, None) for name in fields_of(kind)}
    return attributes_of(value) | fields if is_attrs else fields


def members_of(value: object) -> Mapping[Any, object] | None:
    """As plain data has them. There, a model is the pairs that it yields, if it yields pairs."""
    if type(value) is dict or isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        with suppress(TypeError, ValueError):
            pairs: dict[Any, object] = dict(iter(value))
            if tuple not in map(type, pairs):
                return pairs
    return field_values(value)


def attributes_of(value: object) -> Json:
    """All that an instance holds in Python, but for what it has cached."""
    state: Any = object.__getstate__(value)
    parts = state if isinstance(state, tuple) else (state,)
    return {
        name: attribute
        for part in parts
        for name, attribute in (part or {}).items()
        if not _is_cache(type(value), name)
    }


def _is_cache(kind: type, name: str) -> bool:
    return name == "_attrs_cached_hash" or "cached" in type(getattr(kind, name, None)).__name__


@lru_cache(maxsize=1024)
def takes_more_than_fields(kind: Any) -> bool:
    """Whether its fields leave out some of what it is made from."""
    if is_dataclass(kind):
        own = vars(kind).get("__dataclass_fields__")  # A plain subclass declares nothing.
        if own is None or any("InitVar" in str(field.type) for field in own.values()):
            return True
    elif not issubclass(kind, BaseModel):
        return False
    _, *parameters = inspect.signature(kind.__init__).parameters.values()
    named = (p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return any(name not in fields_of(kind) for name in named)


def all_values(mapping: Mapping[Any, object]) -> Mapping[Any, object]:
    """A form or a query may hold several values under one key, and show only one of them."""
    kind: Any = type(mapping)
    if kind is dict:
        return mapping
    if hasattr(kind, "multi_items"):  # Starlette, httpx
        pairs = kind.multi_items(mapping)
    elif hasattr(kind, "getlist"):  # Django, Werkzeug
        names = dict.fromkeys(mapping)
        pairs = ((name, value) for name in names for value in kind.getlist(mapping, name))
    elif hasattr(kind, "getall"):  # multidict, WebOb
        pairs = mapping.items()
    else:
        return mapping
    lists: dict[Any, list[object]] = {}
    for name, value in pairs:
        lists.setdefault(name, []).append(value)
    return {name: each[0] if len(each) == 1 else {"$values": each} for name, each in lists.items()}
