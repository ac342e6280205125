"""A backup as JSON Lines. It is a stored format: what one release wrote, every later one reads."""

import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import IO, Any, NamedTuple

from pydantic import ValidationError

from kubeffect.api.base import API_VERSION, Json
from kubeffect.api.effect import Effect
from kubeffect.api.run import EffectRun
from kubeffect.api.times import format_time
from kubeffect.text import NotText, iter_decode

FORMAT_VERSION = 1
# Well above the largest object that etcd stores, even with every character escaped.
MAX_LINE_LENGTH = 10 * 2**20
MAX_VALUES = 50_000
MAX_DEPTH = 200
_HEADER, _TRAILER = "Backup", "BackupEnd"
_KINDS: tuple[type[Effect | EffectRun], ...] = (Effect, EffectRun)
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
_UPGRADE = "Upgrade kubeffect to the release that wrote it"
_ANOTHER_COPY = "Use another copy, or export again"


class InvalidBackup(Exception):
    def __init__(self, line: int, problem: str, advice: str = _ANOTHER_COPY) -> None:
        super().__init__(f"line {line}: {problem}. {advice}.")


class BackupRecord(NamedTuple):
    line: int
    saved: Effect | EffectRun


def write(objects: Iterable[Json], namespace: str | None, started_at: datetime) -> Iterator[str]:
    """Objects pass through unparsed, so that a release can back up a newer one's records."""
    about = {"startedAt": format_time(started_at), "namespace": namespace}
    yield _line({"kind": _HEADER, "formatVersion": FORMAT_VERSION, **about})
    count = 0
    for stored in objects:
        metadata = {k: v for k, v in stored["metadata"].items() if k != "managedFields"}
        record = stored | {"metadata": metadata}
        yield _line(record | {"checksum": _checksum(record)})
        count += 1
    yield _line({"kind": _TRAILER, "records": count})


def read(source: IO[bytes]) -> Iterator[BackupRecord]:
    """The file is known to be whole only once this has ended without raising `InvalidBackup`."""
    documents = _documents(source)
    line, header = next(documents, (1, None))
    _check_header(line, header)
    count = 0
    for line, document in documents:
        if document.get("kind") == _TRAILER:
            break
        yield BackupRecord(line, _saved(line, document))
        count += 1
    else:
        raise InvalidBackup(line, "the file is truncated after this line, for it has no trailer")
    if document.get("records") != count:
        problem = f"the trailer counts {document.get('records')!r:.20} records, but {count} came"
        raise InvalidBackup(line, problem)
    for line, _ in documents:
        raise InvalidBackup(line, "this follows the trailer", "Import one backup at a time")


def _line(document: Json) -> str:
    return json.dumps(document, separators=(",", ":")) + "\n"


def _checksum(record: Json) -> str:
    canonical = json.dumps(record, separators=(",", ":"), sort_keys=True)
    return f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"


def _documents(source: IO[bytes]) -> Iterator[tuple[int, Json]]:
    start = source.read(2)
    source.seek(0)
    if start == b"\x1f\x8b":
        advice = "Unpack it on the way: gunzip -c FILE | kubeffect import -"
        raise InvalidBackup(1, "the file is compressed", advice)
    try:
        for line, content in enumerate(_lines(source), 1):
            if len(content) > MAX_LINE_LENGTH:
                raise InvalidBackup(line, f"it has more than {MAX_LINE_LENGTH:,} characters")
            if content.strip():
                yield line, _document(line, content)
    except NotText as error:
        raise InvalidBackup(error.line, f"it {error.cause}", error.advice) from None


def _lines(source: IO[bytes]) -> Iterator[str]:
    """With their ends. A line that is too long comes unfinished, as the last."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    rest = ""
    for text in iter_decode(iter(lambda: source.read(2**20), b"")):
        *whole, rest = (rest + newlines.decode(text)).split("\n")
        yield from (f"{content}\n" for content in whole)
        if len(rest) > MAX_LINE_LENGTH:
            break
    yield rest


def _document(line: int, content: str) -> Json:
    try:
        document: Any = json.loads(content)
    except (ValueError, RecursionError):
        document = None
    if isinstance(document, dict):
        _check_size(line, document)
        return document
    if line == 1:
        return {}  # It is refused as no header.
    problem = "it is not a JSON object" if content.endswith("\n") else "the file is truncated here"
    raise InvalidBackup(line, problem)


def _check_size(line: int, document: Json) -> None:
    level: list[Any] = [document]
    values = 0
    for _ in range(MAX_DEPTH):
        nested = [each for each in level if isinstance(each, dict | list)]
        values += sum(map(len, nested))
        if values > MAX_VALUES:
            raise InvalidBackup(line, f"it has more than {MAX_VALUES:,} values")
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return
    raise InvalidBackup(line, f"it is nested more than {MAX_DEPTH} levels deep")


def _check_header(line: int, header: Json | None) -> None:
    if header is None:
        raise InvalidBackup(line, "the file is empty")
    if header.get("kind") != _HEADER:
        advice = "Give a file as `kubeffect export` wrote it, with one JSON object a line"
        raise InvalidBackup(line, "this is not a backup's header", advice)
    if (version := header.get("formatVersion")) != FORMAT_VERSION:
        problem = f"its format is {version!r:.20}, and this release reads {FORMAT_VERSION}"
        raise InvalidBackup(line, problem, _UPGRADE if type(version) is int else _ANOTHER_COPY)


def _saved(line: int, record: Json) -> Effect | EffectRun:
    if record.pop("checksum", None) != _checksum(record):
        raise InvalidBackup(line, "the record does not match its checksum, so it was changed")
    kind = (record.get("apiVersion"), record.get("kind"))
    model = next((each for each in _KINDS if kind == (API_VERSION, each.__name__)), None)
    if model is None:
        raise InvalidBackup(line, f"this release does not know the kind {kind!r:.80}", _UPGRADE)
    try:
        saved = model.model_validate(record)
    except ValidationError as error:
        # To name one error, pydantic builds them all.
        steps = error.errors()[0]["loc"] if error.error_count() < 1000 else ("fields",)
        problem = f"this release cannot read its {'.'.join(map(str, steps)):.200}"
        raise InvalidBackup(line, problem, _UPGRADE) from None
    for field in ("name", "namespace"):
        if not _NAME.fullmatch(record["metadata"].get(field, "")):
            raise InvalidBackup(line, f"its metadata.{field} is missing, or is not a name")
    return saved
