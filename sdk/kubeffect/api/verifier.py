"""EffectVerifier: how to read the truth about an Effect, with a model for each kind of source."""

import hashlib
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel

from kubeffect.api.base import (
    Json,
    Model,
    ObjectName,
    Resource,
    TextEnum,
    at_least,
    rule,
    rules,
)
from kubeffect.api.batching import VerifierStatus
from kubeffect.api.times import Duration

# Names the directory that holds a `file` verifier's volume.
VOLUME_VARIABLE = "KUBEFFECT_VOLUME"

# The origin is fixed text, so that no argument can choose who receives the credentials.
URL_ORIGIN = r"https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?"
_PATH_AND_QUERY = r"([/?]([^\s{}#]|\{[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z0-9_]+)*\})*)?"
_HEADER_TEXT = r"^[ -~]*$"

Expression = Annotated[str, Field(min_length=1, max_length=4096)]
Template = Annotated[str, Field(min_length=1, max_length=1024)]
PageLimit = Annotated[int, Field(ge=1, le=1000)]
Argument = Annotated[str, Field(max_length=32768)]
NumberFormat = Literal["1,234.56", "1.234,56", "1 234,56", "1 234.56", "1'234.56"]
Quantity = Annotated[int | str, WithJsonSchema({"x-kubernetes-int-or-string": True})]


class Strength(TextEnum):
    # Their order is their rank, from the weakest.
    PERSISTED_STATE = "PersistedState"
    INDEPENDENT_SESSION = "IndependentSession"
    INDEPENDENT_SYSTEM = "IndependentSystem"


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


class Header(Model):
    model_config = ConfigDict(
        json_schema_extra=rule(
            "has(self.value) != has(self.valueFrom)", "set exactly one of value and valueFrom"
        )
    )

    name: str = Field(max_length=128, pattern=r"^[-!#$%&'*+.^_`|~A-Za-z0-9]+$")
    """The header's name."""
    value: str | None = Field(default=None, max_length=4096, pattern=_HEADER_TEXT)
    """Its value, sent as written. Keep credentials in valueFrom."""
    value_from: ValueFrom | None = None
    """Where to read its value."""
    prefix: str | None = Field(default=None, max_length=64, pattern=_HEADER_TEXT)
    """Text to send before the value, such as "Bearer "."""


class HttpSource(Criteria):
    model_config = ConfigDict(
        json_schema_extra=rules(
            ("!(has(self.next) && has(self.cursor))", "set at most one of next and cursor"),
            (
                "!has(self.cursor) || has(self.cursorParameter) || has(self.requestBody)",
                "cursor needs cursorParameter or requestBody to carry it",
            ),
            ("!has(self.cursorParameter) || has(self.cursor)", "cursorParameter needs cursor"),
        )
    )

    url: str = Field(max_length=2048, pattern=f"^{URL_ORIGIN}{_PATH_AND_QUERY}$")
    """The http or https URL of the first page. Its path and query may hold placeholders, such as
    {payment_id} or {idempotencyKey}."""
    headers: tuple[Header, ...] = Field(default=(), max_length=32)
    """Headers to send with each request."""
    tls: Tls | None = None
    """A private certificate authority, a client certificate, or both."""
    request_body: Expression | None = None
    """CEL for a JSON body, which makes the request a POST. Omitted: a GET. The endpoint must only
    read."""
    records: Expression
    """CEL over a page's `body`: the list of candidate records."""
    complete: Expression | None = None
    """CEL over a reply's `body`, `status` and `headers`: true if it left nothing out, apart from
    what next or cursor goes on to fetch. It is asked of each page, and of a reply in
    absentStatuses. Omitted, or not true each time: finding nothing is `unknown`."""
    next: Expression | None = None
    """CEL over a page's `body`: the URL of the next page, on the same origin, or null after the
    last. A Link header is followed too."""
    cursor: Expression | None = None
    """CEL over a page's `body`: the cursor of the next page, or null after the last. requestBody
    sees it as `cursor`."""
    cursor_parameter: str | None = Field(default=None, min_length=1, max_length=128)
    """The query parameter that carries the cursor."""
    max_pages: PageLimit = 20
    """How many pages to read. If there are more, the answer is `unknown`."""
    absent_statuses: tuple[Literal[400, 404, 410, 422], ...] = Field(default=(), max_length=4)
    """Statuses of the first page that mean "no such record", if complete is true of the reply. Any
    other but 2xx is `unknown`."""


class Transaction(Model):
    fact: str = Field(
        default="postgres_transaction", max_length=64, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$"
    )
    """The bound fact that identifies the transaction and its server."""


class PostgresSource(Criteria, Choice):
    one_of = ("query", "transaction")
    also = (
        ("!has(self.query) || has(self.match)", "query needs match"),
        (
            "!has(self.transaction) || !(has(self.parameters) || has(self.select)"
            " || has(self.match) || has(self.pending) || has(self.finalityRef)"
            " || has(self.finalityFor))",
            "transaction takes no parameters, select, match, pending, finalityRef or finalityFor",
        ),
    )

    dsn: ValueFrom
    """A libpq connection string or URL, with the host and any password."""
    tls: Tls | None = None
    """A private certificate authority, a client certificate, or both. With an authority, the
    server's certificate and name are verified."""
    query: str | None = Field(default=None, min_length=1, max_length=16384)
    """One SELECT, run in a read-only transaction, with $1, $2 and so on for its parameters. Each
    row is a record."""
    parameters: tuple[Template, ...] | None = Field(default=None, max_length=32)
    """The values of $1, $2 and so on, such as "{idempotencyKey}"."""
    transaction: Transaction | None = None
    """In place of a query: ask whether the transaction that the executor bound has committed."""
    # A transaction has no row to compare.
    match: Expression | None = None  # type: ignore[assignment]
    """CEL, true if the selected `record` is what was intended. Required with query."""


class KubernetesSource(Criteria, Choice):
    one_of = ("name", "labels")
    also = (
        (
            "!(self.clusterScoped && has(self.__namespace__))",
            "set at most one of namespace and clusterScoped",
        ),
        ("!has(self.labels) || size(self.labels) > 0", "labels may not be empty"),
    )

    service_account_name: ObjectName
    """The account to read as, in the verifier's namespace. It needs `get` for a name, and `list`
    for labels."""
    api_version: str = Field(max_length=317, pattern=r"^([a-z0-9][-a-z0-9.]*/)?v[a-z0-9]+$")
    """The objects' API version, such as v1 or batch/v1."""
    resource: str = Field(max_length=63, pattern=r"^[a-z][-a-z0-9]*$")
    """Their plural name, as `kubectl api-resources` lists it."""
    namespace: Template | None = None
    """Their namespace, which may hold placeholders. Omitted: the verifier's."""
    cluster_scoped: bool = False
    """Whether the objects belong to no namespace."""
    name: Template | None = None
    """The name of one object, which may hold placeholders."""
    labels: dict[str, Template] | None = Field(default=None, max_length=16)
    """Labels that the objects all have. The values may hold placeholders."""
    max_pages: PageLimit = 20
    """How many pages of 100 objects to read. If there are more, the answer is `unknown`."""


class S3Source(Criteria, Choice):
    one_of = ("key", "prefix")

    endpoint: str | None = Field(default=None, max_length=300, pattern=f"^{URL_ORIGIN}/?$")
    """The server's URL, without the bucket. Omitted: Amazon S3 in the region."""
    region: str = Field(default="us-east-1", max_length=63, pattern=r"^[a-z0-9][-a-z0-9]*$")
    """The bucket's region."""
    bucket: str = Field(max_length=63, pattern=r"^[a-z0-9][-a-z0-9.]+[a-z0-9]$")
    """The bucket's name."""
    key: Template | None = None
    """The key of one object, which may hold placeholders."""
    prefix: Template | None = None
    """The start of the objects' keys, which may hold placeholders."""
    access_key_id: ValueFrom
    """The id of an access key that may get objects and list the bucket."""
    secret_access_key: ValueFrom
    """That key's secret."""
    session_token: ValueFrom | None = None
    """The token that comes with a temporary key."""
    tls: Tls | None = None
    """A private certificate authority, a client certificate, or both."""
    max_pages: PageLimit = 20
    """How many pages of 100 objects to read. If there are more, the answer is `unknown`."""


class Named(Model):
    name: ObjectName
    """Its name, in the verifier's namespace."""


class VolumeClaim(Model):
    claim_name: ObjectName
    """Its name, in the verifier's namespace."""


class SecretVolume(Model):
    secret_name: ObjectName
    """Its name, in the verifier's namespace."""


class Volume(Choice):
    one_of = ("persistent_volume_claim", "config_map", "secret")

    persistent_volume_claim: VolumeClaim | None = None
    """A PersistentVolumeClaim, mounted read-only."""
    config_map: Named | None = None
    """A ConfigMap, with a file for each entry."""
    secret: SecretVolume | None = None
    """A Secret, with a file for each entry."""


class FileSource(Criteria):
    volume: Volume
    """The volume that holds the file."""
    path: Template
    """The file's path within the volume, which may hold placeholders."""
    format: Literal["JSON", "JSONLines", "CSV"]
    """How the file is written. A CSV file needs a header, within its first 50 lines."""
    encoding: str | None = Field(default=None, max_length=32, pattern=r"^[-_.:A-Za-z0-9]+$")
    """The file's character encoding, such as windows-1252. Omitted: UTF-8. A byte order mark
    overrides it."""
    delimiter: Literal[",", ";", "\t", "|"] = ","
    """What separates the columns of a CSV file. If the header has the columns that the expressions
    name only under another of these, that one is used."""
    number_format: NumberFormat | None = None
    """How a CSV file writes the numbers that int() and double() read. Omitted: a number that two
    formats would read differently, such as 4.200, is `unknown`."""
    footer: str | None = Field(default=None, min_length=1, max_length=256)
    """The text with which a CSV file's closing lines start. Without them, finding nothing is
    `unknown`."""
    records: Expression = "body"
    """CEL over the file's content, `body`: the list of candidate records."""
    missing_is_absent: bool = False
    """Whether a missing file, in a directory that exists, means no records. Otherwise it is
    `unknown`."""


class Mount(Volume):
    mount_path: str = Field(
        max_length=256,
        pattern=r"^(/[-_A-Za-z0-9][-_.A-Za-z0-9]*)+$",
        json_schema_extra=rule(
            "self != '/tmp' && !self.startsWith('/var/run/kubeffect')",
            "/tmp and /var/run/kubeffect are taken",
        ),
    )
    """Where the program sees it, read-only."""


class Variable(Choice):
    one_of = ("value", "value_from")

    name: str = Field(
        max_length=128,
        pattern=r"^[A-Za-z_][A-Za-z0-9_]*$",
        json_schema_extra=rule("!self.startsWith('KUBEFFECT_')", "KUBEFFECT_ names are taken"),
    )
    """The variable's name."""
    value: Argument | None = None
    """Its value. Placeholders are not filled: the program reads its binding."""
    value_from: ValueFrom | None = None
    """Where to read its value."""


class Resources(Model):
    requests: dict[str, Quantity] | None = Field(default=None, max_length=8)
    """What to reserve, as in a container."""
    limits: dict[str, Quantity] | None = Field(default=None, max_length=8)
    """What it may not exceed, as in a container."""


class PodSource(Model):
    image: str = Field(max_length=512, pattern=r"^\S+$")
    """The image. Its program reads the file that KUBEFFECT_BINDING names, and writes its answer to
    the file that KUBEFFECT_OUTPUT names."""
    command: tuple[Argument, ...] | None = Field(default=None, max_length=64)
    """What to run, in place of the image's entrypoint."""
    args: tuple[Argument, ...] | None = Field(default=None, max_length=64)
    """Its arguments. Placeholders are not filled: the program reads its binding."""
    env: tuple[Variable, ...] = Field(default=(), max_length=64)
    """Its environment."""
    volumes: tuple[Mount, ...] = Field(default=(), max_length=8)
    """Volumes to mount, all read-only."""
    resources: Resources | None = None
    """Its requests and limits. A resource that it does not name gets those of the built-in
    kinds."""
    service_account_name: ObjectName | None = None
    """The account to run as, whose token is then mounted. Omitted: no token."""
    image_pull_secrets: tuple[Named, ...] = Field(default=(), max_length=8)
    """Secrets for pulling the image."""
    run_as_user: int | None = Field(default=None, ge=1, le=2**31 - 1)
    """The user and group id to run as. Omitted: the image's, which must be a number other than 0,
    unless the platform assigns one."""


class VerifierSpec(Choice):
    one_of = ("http", "postgres", "kubernetes", "s3", "file", "pod")

    strength: Strength
    """How independent the evidence is of the call that it checks. From weakest to strongest:
    PersistedState, IndependentSession, IndependentSystem."""
    absence_is_final_after: Duration | None = None
    """Absence counts as final if the read began this long after the attempt reported, or its
    worker was seen to be gone. Make it longer than the provider can take to show a request.
    Omitted: only a finalityRef makes absence final."""
    timeout: Duration = Field(default=timedelta(minutes=2), json_schema_extra=at_least("1s"))
    """The deadline of a Job. A check that it has no time to begin runs in the next."""
    max_requests_per_second: float = Field(default=50, gt=0, le=10_000)
    """How many requests its checks may make in a second, in all. It may be a fraction. A `pod`
    verifier's program makes its own requests, so there it caps the Jobs that start."""
    http: HttpSource | None = None
    """Read records from a JSON API."""
    postgres: PostgresSource | None = None
    """Read rows from PostgreSQL, or ask it what became of a transaction."""
    kubernetes: KubernetesSource | None = None
    """Read objects from this cluster."""
    s3: S3Source | None = None
    """Read the metadata of objects in an S3 bucket."""
    file: FileSource | None = None
    """Read records from a file on a volume."""
    pod: PodSource | None = None
    """Run a program of your own, which fetches and judges by itself."""


class EffectVerifier(Resource):
    """Says how to find out whether an effect happened, by reading the system that it acts on."""

    plural: ClassVar[str] = "effectverifiers"

    kind: str = "EffectVerifier"
    spec: VerifierSpec
    """What to read, how to judge it, and when absence is final."""
    status: VerifierStatus = VerifierStatus()
    """Whether the operator found anything wrong with it, and how its Jobs fare."""
