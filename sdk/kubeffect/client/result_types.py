"""A return type as pydantic can read and write it.

What pydantic knows is left to it. Any other class is stored by its own pair of methods, or by its
declared fields. Nothing is taken from its private state, where a client keeps its credentials.
"""

import base64
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from types import UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    NamedTuple,
    NotRequired,
    Required,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    PydanticUserError,
    TypeAdapter,
    WrapSerializer,
)
from pydantic_core import PydanticSerializationUnexpectedValue
from typing_extensions import ReadOnly, TypedDict, is_typeddict

from kubeffect.client.result_values import require_writable, secret, unequal
from kubeffect.concurrency import reraise_if_from_signal
from kubeffect.core.effects.declarations import fields_of
from kubeffect.core.effects.secrets import is_secret, is_secret_class
from kubeffect.core.effects.stand_ins import through_text

_QUALIFIERS = (Required, NotRequired, ReadOnly)

write_errors: ContextVar[list[Exception]] = ContextVar("kubeffect_write_errors")
"""pydantic keeps only the text of what is raised under it, which may be a signal handler's."""


class Conversion(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]

    def data_of(self, value: object) -> object:
        try:
            require_writable(data := self.write(value))
        except Exception as error:
            write_errors.get().append(error)
            raise
        return data


def conversion_of(kind: Any) -> Conversion | None:
    """How a class says that it turns into data, and back."""

    def has(*names: str) -> bool:
        return all(callable(getattr(kind, name, None)) for name in names)

    for write, read in (("to_dict", "from_dict"), ("isoformat", "fromisoformat")):
        if has(write, read):
            return Conversion(getattr(kind, write), getattr(kind, read))
    if has("to_dict", "construct_from"):
        return Conversion(kind.to_dict, partial(_construct_from, kind))
    if has("to_json", "from_json"):
        return Conversion(kind.to_json, kind.from_json)
    if has("SerializeToString", "FromString"):
        return Conversion(
            lambda value: base64.b64encode(value.SerializeToString()).decode(),
            lambda text: kind.FromString(base64.b64decode(text, validate=True)),
        )
    if has("item") and not has("__len__"):  # A scalar of an array library.
        return Conversion(kind.item, kind)
    if base := next((b for b in (str, int, float, dict, list) if issubclass(kind, b)), None):
        return Conversion(str.__str__ if base is str else base, kind)
    return Conversion(_text_of, kind) if _is_spelled_as_text(kind) else None


def _construct_from(kind: Any, data: dict[str, object]) -> object:
    """As Stripe's classes do it. Any of them would take any other's data, so the name decides."""
    name = getattr(kind, "OBJECT_NAME", None)
    if name and data.get("object", name) != name:
        raise ValueError(name)
    return kind.construct_from(data, None)  # With no API key.


def _is_spelled_as_text(kind: type) -> bool:
    """Like an id or a URL: a value that prints itself, and is made from one argument."""
    own = ("__str__", "__eq__", "__hash__")
    if any(getattr(kind, name) in (None, getattr(object, name)) for name in own) or _fields(kind):
        return False
    with suppress(TypeError, ValueError):
        signature = inspect.signature(kind)
        (name,) = signature.bind("").arguments
        return signature.parameters[name].kind is not inspect.Parameter.VAR_POSITIONAL
    return False


def _text_of(value: object) -> object:
    if (text := through_text(value)) is None:
        raise unequal(type(value))
    if is_secret(text.data):
        raise secret(type(value))
    return text.data


def pydantic_knows(annotation: Any) -> bool:
    """Raises `NameError` if it names what is not defined yet."""
    try:
        TypeAdapter(annotation).rebuild()
    except PydanticUserError:
        return False
    return True


is_native_class: Callable[[Any], bool] = lru_cache(maxsize=256)(pydantic_knows)


def _fields(kind: Any) -> list[str]:
    return list(getattr(kind, "_fields", ()) if issubclass(kind, tuple) else fields_of(kind))


def _is_record(kind: Any) -> bool:
    return bool(names := _fields(kind)) and not any(name.startswith("_") for name in names)


def _hints(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    return {name: hint for name, hint in hints.items() if get_origin(hint) is not ClassVar}


def _aliased(annotation: Any) -> Any:
    """What a `NewType` or a `type` statement stands for."""
    if isinstance(annotation, type) or get_origin(annotation):
        return None
    return getattr(annotation, "__supertype__", None) or getattr(annotation, "__value__", None)


class Adaptation:
    """`annotation` is one that pydantic knows. What has no JSON form has become `Any`."""

    def __init__(self, annotation: Any) -> None:
        self.makes_objects = False
        self._shapes: dict[object, Any] = {}
        self.annotation = self._adapt(annotation, {})

    def _adapt(self, annotation: Any, bound: dict[TypeVar, Any]) -> Any:
        if isinstance(annotation, TypeVar):
            return bound.get(annotation, Any)
        if annotation is ...:
            return annotation
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin in _QUALIFIERS:
            return self._adapt(arguments[0], bound)
        if not (bound and origin) and pydantic_knows(annotation):
            return annotation
        if origin is Annotated:
            return Annotated[self._adapt(arguments[0], bound), *arguments[1:]]
        if aliased := _aliased(annotation):
            return self._adapt(aliased, bound)
        kind = origin or annotation
        if isinstance(kind, type) and kind is not UnionType and not is_native_class(kind):
            given = tuple(self._adapt(argument, bound) for argument in arguments)
            return self._class(kind, given)
        if origin is None:
            return Any
        given = tuple(self._adapt(a, bound) if _is_type(a) else a for a in arguments)
        generic = (Union if origin is UnionType else origin)[given]
        return generic if pydantic_knows(generic) else Any

    def _class(self, kind: type, arguments: tuple[Any, ...]) -> Any:
        if is_typeddict(kind):
            return self._shape(kind, arguments)
        if conversion := conversion_of(kind):
            shape = Any
        elif _is_record(kind):
            shape = self._shape(kind, arguments)
            conversion = Conversion(_members, partial(_from_members, kind))
        else:
            return Any
        self.makes_objects = True
        return Annotated[shape, *_converters(kind, conversion)]

    def _shape(self, kind: Any, arguments: tuple[Any, ...]) -> Any:
        """Before Python 3.12, pydantic takes only the `TypedDict` of typing_extensions."""
        if (place := (kind, repr(arguments))) in self._shapes:
            return self._shapes[place]
        # Its fields come last, since one may hold the class itself.
        make: Any = TypedDict
        shape = self._shapes[place] = make(kind.__name__, {}, total=False)
        hints, required = _hints(kind), getattr(kind, "__required_keys__", ())
        if is_typeddict(kind):
            shape.__pydantic_config__ = ConfigDict(extra="allow")
        else:
            hints = {name: hints.get(name, Any) for name in _fields(kind)}
        bound = dict(zip(getattr(kind, "__parameters__", ()), arguments, strict=False))
        fields = {name: self._adapt(hint, bound) for name, hint in hints.items()}
        for name in required:
            if get_origin(hints[name]) is not NotRequired:
                fields[name] = Required[fields[name]]
        shape.__annotations__ = fields
        return shape


def _is_type(argument: object) -> bool:
    """And not the value of a `Literal`, or the parameters of a `Callable`."""
    return bool(isinstance(argument, type | TypeVar) or get_origin(argument) or _aliased(argument))


def _members(record: object) -> dict[str, object]:
    return {name: getattr(record, name) for name in _fields(type(record))}


def _from_members(kind: type, members: dict[str, object]) -> object:
    parameters = inspect.signature(kind).parameters
    record = kind(**{name: value for name, value in members.items() if name in parameters})
    for name in members.keys() - parameters.keys():
        object.__setattr__(record, name, members[name])
    return record


def _converters(kind: type, conversion: Conversion) -> tuple[object, object]:
    """Each fails as pydantic expects, so that a union goes on to its next member."""

    def read(data: object) -> object:
        try:
            return conversion.read(data)
        except Exception as error:
            reraise_if_from_signal(error)
            raise ValueError(f"it is no {kind.__name__}") from None

    def write(value: object, serialize: Callable[[object], object]) -> object:
        if not isinstance(value, kind):
            raise PydanticSerializationUnexpectedValue(f"it is no {kind.__name__}")
        return serialize(conversion.data_of(value))

    return AfterValidator(read), WrapSerializer(write)


def unstorable_classes(
    annotation: Any, seen: set[type], *, converts: bool = True
) -> Iterator[type]:
    """Those in an annotation whose values can never be stored."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated and pydantic_knows(annotation):
        return  # It may bring a serializer.
    kind = origin or annotation
    parts = [_aliased(annotation), *(arguments[:1] if origin is Annotated else arguments)]
    if isinstance(kind, type) and kind not in (UnionType, Annotated, *seen):
        seen.add(kind)
        if is_secret_class(kind):
            yield kind
        elif issubclass(kind, BaseModel):
            parts, converts = _plain_fields(kind), False  # A model has its own schema.
        elif is_typeddict(kind) or (dataclasses.is_dataclass(kind) and is_native_class(kind)):
            parts += _hints(kind).values()
        elif not is_native_class(kind) and not (converts and conversion_of(kind)):
            if not (converts and _is_record(kind)):
                yield kind
                return
            parts += _hints(kind).values()
    for part in filter(_is_type, parts):
        yield from unstorable_classes(part, seen, converts=converts)


def _plain_fields(model: type[BaseModel]) -> list[Any]:
    """The types of those that the model stores as pydantic would."""
    own = model.__pydantic_decorators__
    if own.field_serializers or own.model_serializers:
        return []
    return [f.annotation for f in model.model_fields.values() if not (f.metadata or f.exclude)]
