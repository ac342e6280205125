"""What the kinds of verifier have in common."""

import hashlib
from collections.abc import Iterator
from typing import Annotated, ClassVar, Self

from pydantic import ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from kubeffect.api.base import Json, Model, ObjectName, rule

Expression = Annotated[str, Field(min_length=1, max_length=4096)]
Template = Annotated[str, Field(min_length=1, max_length=1024)]


def rules(*pairs: tuple[str, str]) -> Json:
    """Like `rule`, for several."""
    return {"x-kubernetes-validations": [{"rule": test, "message": why} for test, why in pairs]}


def _choice_schema(schema: Json, model: "type[Choice]") -> None:
    present = ", ".join(f"has(self.{to_camel(name)})" for name in model.one_of)
    schema |= rules((f"[{present}].exists_one(given, given)", model.demand()), *model.also)


class Choice(Model):
    # Exactly one field of `one_of` is set: for the API server, and for a file that never met it.
    one_of: ClassVar[tuple[str, ...]]
    also: ClassVar[tuple[tuple[str, str], ...]] = ()

    model_config = ConfigDict(json_schema_extra=_choice_schema)

    @classmethod
    def demand(cls) -> str:
        *others, last = map(to_camel, cls.one_of)
        return f"set exactly one of {', '.join(others)} and {last}"

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(getattr(self, name) is not None for name in self.one_of) != 1:
            raise ValueError(self.demand())
        return self


class SecretKeyRef(Model):
    name: ObjectName
    """The Secret, in the verifier's namespace."""
    key: str = Field(max_length=253, pattern=r"^[-._A-Za-z0-9]+$")
    """The entry of that Secret."""

    @property
    def variable(self) -> str:
        """The environment variable that carries this value into the verifier's pod."""
        digest = hashlib.sha256(f"{self.name}/{self.key}".encode()).hexdigest()
        return f"KUBEFFECT_SECRET_{digest[:16].upper()}"


def secret_references(value: object) -> Iterator[SecretKeyRef]:
    if isinstance(value, SecretKeyRef):
        yield value
    elif isinstance(value, Model | tuple):
        for member in dict(value).values() if isinstance(value, Model) else value:
            yield from secret_references(member)


class ValueFrom(Model):
    secret_key_ref: SecretKeyRef
    """One entry of a Secret. The verifier's pod reads it; the operator does not."""


class Tls(Model):
    model_config = ConfigDict(
        json_schema_extra=rule("has(self.cert) == has(self.key)", "set cert and key together")
    )

    ca: ValueFrom | None = None
    """PEM certificates of the authorities to trust, in place of the public ones."""
    cert: ValueFrom | None = None
    """The PEM client certificate to present, followed by any intermediates."""
    key: ValueFrom | None = None
    """The unencrypted PEM private key of that certificate."""


class Criteria(Model):
    """How fetched records are judged. Every kind that fetches records has these fields."""

    select: Expression | None = None
    """CEL, true if `record` belongs to this Effect. Omitted: every record does."""
    match: Expression
    """CEL, true if the selected `record` is what was intended. False is a conflict."""
    pending: Expression | None = None
    """CEL, true if it is too early to judge the selected `record`."""
    result: Expression | None = None
    """CEL over the matching `record`: the result that later callers get."""
    finality_ref: Expression | None = None
    """CEL, asked when no record is selected: the provider's own reference for "this will never
    happen", or '' or null if it has given none."""
    finality_for: Expression | None = None
    """CEL, asked with finalityRef: the attempt id or the idempotency key that the refusal itself
    carries. After the first attempt, a refusal counts only if this names that attempt alone."""
