"""What the models of every kind share."""

import re
from enum import StrEnum
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    WithJsonSchema,
)
from pydantic.alias_generators import to_camel

from kubeffect.api.times import Timestamp

GROUP = "kubeffect.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

Json = dict[str, Any]

NAME_PATTERN = r"[a-z0-9][-a-z0-9.]{0,252}"


def is_name(name: str) -> bool:
    return re.fullmatch(NAME_PATTERN, name) is not None


def is_namespace(name: str) -> bool:
    return re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name) is not None


def rules(*pairs: tuple[str, str]) -> Json:
    """Schema keywords for CEL rules that the API server enforces, each with its message."""
    return {"x-kubernetes-validations": [{"rule": test, "message": why} for test, why in pairs]}


def rule(expression: str, message: str) -> Json:
    return rules((expression, message))


ATOMIC: Json = {"x-kubernetes-map-type": "atomic"}
"""For what is only ever written whole. The API server then tracks one field, and not each."""


def at_least(duration: str) -> Json:
    return rule(f"duration(self) >= duration('{duration}')", f"must be at least {duration}")


ObjectName = Annotated[str, Field(max_length=253, pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$")]

OpenObject = Annotated[
    Json, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
]


class TextEnum(StrEnum):
    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, handler: GetCoreSchemaHandler) -> Any:
        # Written as the text that it is. pydantic would call `.value`, and lose the exception of
        # a signal handler that ran there.
        return {**handler(source), "serialization": {"type": "str"}}


class Model(BaseModel):
    """A docstring under a field becomes its description in `kubectl explain`."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        frozen=True,
        # A newer release's fields must survive a write by this one.
        extra="allow",
    )

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def unknown_fields(self) -> list[str]:
        """The paths of what a newer release has added, at any depth."""
        paths = list(self.model_extra or ())
        for name, value in self.__dict__.items():
            for member in value if isinstance(value, tuple) else (value,):
                if isinstance(member, Model):
                    paths += (f"{to_camel(name)}.{path}" for path in member.unknown_fields())
        return paths

    def to_dict(self) -> Json:
        return self.model_dump(mode="json", exclude_none=True)


class Metadata(Model):
    name: str
    namespace: str = "default"
    uid: str | None = None
    resource_version: str | None = None
    generation: int | None = None
    creation_timestamp: Timestamp | None = None
    annotations: dict[str, str] | None = None


class Condition(Model):
    type: str = Field(max_length=64)
    """What the condition is about."""
    status: Literal["True", "False"] = "True"
    """Whether it holds."""
    reason: str = Field(max_length=64)
    """Why, as a stable code."""
    message: str = Field(max_length=1024)
    """Why, for a person."""
    last_transition_time: Timestamp
    """When it began."""


Conditions = Annotated[
    tuple[Condition, ...],
    Field(
        max_length=8,
        json_schema_extra={
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        },
    ),
]


class Readiness(Model):
    # With no value here, GitOps tools would take an object that nobody has checked for healthy.
    observed_generation: int = -1
    """The generation that the conditions describe. It is -1 until the operator has looked."""
    conditions: Conditions | None = None
    """Ready; and Stalled while only a change to this object's own spec can make it ready."""


class Resource(Model):
    plural: ClassVar[str]

    api_version: str = API_VERSION
    kind: str
    metadata: Metadata

    @classmethod
    def from_list(cls, item: Json) -> Self:
        """One item among those of a namespace."""
        return cls.model_validate(item)
