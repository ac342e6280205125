"""The arguments of `sql/first_call.sql`, for a record that they hold exactly.

Each member is taken out of the record as it is used. If any is left, the record is not ordinary.
"""

import re

from pydantic_core import from_json, to_json

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect
from kubeffect.store.postgres import Argument

# The spellings that the database gives back.
_ID = re.compile("[0-9a-f]{32}")
_UUID = re.compile("[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DIGEST = re.compile("sha256:[0-9a-f]{64}")
_TIME = re.compile(r"[-0-9]{10}T[:0-9]{8}(?:\.(?!0{6})[0-9]{6})?Z")

_CLAIMED = {"attempt": 1, "source": "Caller", "reason": "Claimed", "state": "EXECUTING"}
_RETURNED = {"attempt": 1, "source": "Executor", "reason": "Returned", "state": "COMMITTED"}
_MAX_PID = 2**31 - 1


class _NotOrdinary(Exception):
    pass


def claim(content: str) -> list[Argument] | None:
    """Those of `claim_first` after the namespace and the name."""
    try:
        return _claim(_parsed(content))
    except (_NotOrdinary, KeyError):
        return None


def commit(claimed: Effect, effect: Effect) -> list[Argument] | None:
    """Those of `commit_first`, if `effect` is what `claimed` becomes when its executor returns."""
    history = effect.status.history
    is_next = effect.spec is claimed.spec and effect.metadata is claimed.metadata
    if not (is_next and len(history) == 2 and history[0] is claimed.status.history[0]):
        return None
    try:
        status = _parsed(effect.status.model_dump_json(exclude_none=True))
        entry, result = status.pop("history")[1], status.pop("result", None)
        at = _spelled(_TIME, entry.pop("at"))
        _require(entry.pop("by") == claimed.spec.attempt.by and entry == _RETURNED)
        _require(status == {"state": "COMMITTED"})
    except _NotOrdinary:
        return None
    return [effect.metadata.resource_version, at, result]


def _parsed(content: str) -> Json:
    _require("\\u0000" not in content)  # `database.encoded` would take it for JSON's.
    try:
        parsed: Json = from_json(content)
    except ValueError:  # It is nested too deeply.
        raise _NotOrdinary from None
    return parsed


def _claim(record: Json) -> list[Argument]:
    spec, status = record.pop("spec"), record.pop("status")
    attempt, history = spec.pop("attempt"), status.pop("history")
    _require(len(history) == 1 and attempt.pop("number") == 1)
    by, entry = attempt.pop("by"), history[0]
    trace_id, arguments = attempt.pop("traceId", None), attempt.pop("arguments", None)
    values = [
        spec.pop("action"),
        spec.pop("key"),
        by,
        _spelled(_ID, attempt.pop("id")),
        attempt.pop("host"),
        _digest(attempt.pop("argumentsDigest")),
        attempt.pop("idempotencyKey"),
        attempt.pop("policy"),
        attempt.pop("policyGeneration"),
        _spelled(_TIME, entry.pop("at")),
        _spelled(_TIME, status.pop("leaseExpiresAt")),
        None if trace_id is None else _spelled(_ID, trace_id),
        attempt.pop("context", None),
        attempt.pop("silent", None),
        None if arguments is None else to_json(arguments).decode(),
        *_full_arguments(attempt.pop("fullArguments", None)),
        *_worker(attempt.pop("worker", None)),
    ]
    _require(entry.pop("by") == by and entry == _CLAIMED and status == {"state": "EXECUTING"})
    _require(not (record or spec or attempt))
    return values


def _full_arguments(full: Json | None) -> list[Argument]:
    if full is None:
        return [None, None]
    paths, digest = full.pop("paths"), _digest(full.pop("digest"))
    _require(not full and all(path and "," not in path for path in paths))
    return [",".join(paths), digest]


def _worker(worker: Json | None) -> list[Argument]:
    if worker is None:
        return [None] * 8
    _require(worker["pid"] <= _MAX_PID)
    values = [
        worker.pop("pid"),
        worker.pop("startTicks"),
        _spelled(_UUID, worker.pop("bootId")),
        worker.pop("pidNamespace"),
        *_container(worker.pop("container", None)),
    ]
    _require(not worker)
    return values


def _container(container: Json | None) -> list[Argument]:
    if container is None:
        return [None] * 4
    values = [
        container.pop("name"),
        container.pop("pod"),
        _spelled(_UUID, container.pop("podUid")),
        _spelled(_TIME, container.pop("aliveAt")),
    ]
    _require(not container)
    return values


def _digest(text: str) -> str:
    return "\\x" + _spelled(_DIGEST, text).removeprefix("sha256:")


def _spelled(form: re.Pattern[str], text: str) -> str:
    if not form.fullmatch(text):
        raise _NotOrdinary
    return text


def _require(holds: bool) -> None:
    if not holds:
        raise _NotOrdinary
