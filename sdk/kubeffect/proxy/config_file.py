"""Reads the proxy's file, and gives each mistake in it with its line and the next step.

A message never quotes a value, which may be a secret in the wrong place.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from pydantic import (
    ValidationError,
)
from pydantic_core import ErrorDetails

from kubeffect.api.base import Json, Model
from kubeffect.api.effect import MAX_ACTION_LENGTH, MAX_KEY_LENGTH
from kubeffect.core.messages.diagnostic import Code, Diagnostic
from kubeffect.manifests import files, settings_file, yaml_pitfalls
from kubeffect.manifests.files import BadManifest, Document
from kubeffect.proxy import config_checks as checks
from kubeffect.proxy.config import (
    MAX_BODY_BYTES,
    MAX_OPEN_REQUESTS,
    MAX_ROUTES,
    Limits,
    ProxyConfig,
    Route,
)
from kubeffect.proxy.config_checks import Mistake

M = TypeVar("M", bound=Model)
log = logging.getLogger("kubeffect")

_MAX_ERRORS = 1000

# What each field takes, for whoever left it out or wrote something else.
_EXPECTED = {
    "upstream": "a URL like https://pay.example.com, with no credential, query or variable",
    "callers": "`one`, or a list of the headers that tell callers apart, like [Authorization]",
    "routes": f"a list of 1 to {MAX_ROUTES} routes, each begun like `- match: POST /v1/refunds`",
    "match": "one method and one path, like POST /v1/refunds",
    "action": f"a name like payments.refund: up to {MAX_ACTION_LENGTH} letters, digits and ._:/-",
    "key": f'a template in quotes, like "refund:{{body.id}}", up to {MAX_KEY_LENGTH:,} characters',
    "ignore": "a list of fields, like [body.sent_at, query.nonce]",
    "headers": "a list of the names of headers, like [Stripe-Account]",
    "rejected": "a list of statuses, like [400, 402]",
    "timeout": "a duration from 1s to 1h, like 30s or 2m",
    "passThrough": "true or false, with no quotes",
    "reuseConnections": "true or false, with no quotes",
    "limits": "an object, like {bodyBytes: 1048576, openRequests: 500}",
    "bodyBytes": f"a number from 1 to {MAX_BODY_BYTES}, with no unit",
    "openRequests": f"a number from 1 to {MAX_OPEN_REQUESTS}",
}


@dataclass(frozen=True)
class CheckedFile:
    config: ProxyConfig | None
    """`None` if there are errors."""
    errors: list[Diagnostic]
    warnings: list[Diagnostic]


def load(file: str) -> ProxyConfig:
    """Raises `BadManifest` with every error, and logs the warnings."""
    checked = check(settings_file.read(file, "Give it an `upstream`, `callers` and `routes`."))
    for warning in checked.warnings:
        log.warning("Warning: %s", warning)
    if checked.config is None:
        raise BadManifest(*checked.errors)
    return checked.config


def summary(config: ProxyConfig) -> Iterator[str]:
    yield f"Upstream: {config.shown_upstream}"
    yield f"Callers: {'told apart by ' + ', '.join(config.callers) if config.callers else 'one'}"
    for route in config.routes:
        protected = f"protected as {route.action}, with the key {route.key}"
        yield f"{route.match}: {'passed through' if route.pass_through else protected}"
    yield "Any other request: refused"


def check(document: Document) -> CheckedFile:
    if "apiVersion" in document.data:
        message = "is a manifest. Give the proxy's file itself, or pass this to `kubeffect lint`."
        return CheckedFile(None, [document.diagnostic("", message)], [])
    config, errors = _parsed(ProxyConfig, document.data)
    routes, problems = _routes(document.data.get("routes"))
    found = {each.field: each for each in (*errors, *problems, *_unreachable(routes))}
    for pitfall in files.pitfalls_in(document):
        # A null is no second mistake. YAML reads `key: {body.id}` as an object that holds one.
        is_null = pitfall.message in (yaml_pitfalls.NULL, yaml_pitfalls.EMPTY)
        if not (is_null and any(f"{pitfall.field}.".startswith(f"{e.field}.") for e in errors)):
            found[pitfall.field] = pitfall  # It is the cause of any other error there.
    located = sorted(map(document.locate, found.values()), key=lambda each: each.line or 0)
    warnings = list(map(document.locate, _shared_keys(routes)))
    return CheckedFile(None if found else config, located, warnings)


def _parsed(model: type[M], data: object) -> tuple[M | None, list[Diagnostic]]:
    unknown = list(islice(_unknown_fields(model, data, ""), _MAX_ERRORS))
    try:
        value = model.model_validate(data, by_name=False)
    except ValidationError as error:
        return None, [*map(_explained, error.errors()[:_MAX_ERRORS]), *unknown]
    return None if unknown else value, unknown


def _explained(error: ErrorDetails) -> Diagnostic:
    field = files.field_path(error["loc"])
    if isinstance(cause := error.get("ctx", {}).get("error"), Mistake):
        return Diagnostic(Code.INVALID_VALUE, field, cause.args[0])
    expected = _EXPECTED[next((s for s in reversed(error["loc"]) if s in _EXPECTED), "routes")]
    if error["type"] == "missing":
        return Diagnostic(Code.MISSING_FIELD, field, f"is missing. Give {expected}.")
    return Diagnostic(Code.INVALID_VALUE, field, f"is not valid. Give {expected}.")


def _unknown_fields(model: type[Model], data: Any, path: str) -> Iterator[Diagnostic]:
    if not isinstance(data, dict):
        return
    known = [str(field.alias) for field in model.model_fields.values()]
    for name in (name for name in data if name not in known):
        if name in _EXPECTED:
            advice = " It belongs at another level: check its indentation."
        else:
            advice = files.suggestion(name, known) or f" Use one of {', '.join(known)}."
        field = files.field_path((name,), path)
        yield Diagnostic(Code.UNKNOWN_FIELD, field, f"there is no such field here.{advice}")
    if model is ProxyConfig:
        yield from _unknown_fields(Limits, data.get("limits"), "limits")
        for index, route in enumerate(_listed(data.get("routes"))):
            yield from _unknown_fields(Route, route, f"routes[{index}]")


def _listed(routes: object) -> list[Any]:
    return routes[:MAX_ROUTES] if isinstance(routes, list) else []


def _routes(listed: object) -> tuple[dict[int, Route], list[Diagnostic]]:
    """Those that are valid by themselves, and those that are neither protected nor passed."""
    valid, problems = {}, []
    for index, data in enumerate(_listed(listed)):
        route, errors = _parsed(Route, data)
        # A misspelled field may be the one that it lacks.
        if not isinstance(data, dict) or any(each.code is Code.UNKNOWN_FIELD for each in errors):
            continue
        if message := _kind_problem(data):
            code = Code.INVALID_VALUE if data.get("passThrough") else Code.MISSING_FIELD
            problems.append(Diagnostic(code, f"routes[{index}]", message))
        elif route:
            valid[index] = route
    return valid, problems


def _kind_problem(route: Json) -> str | None:
    if route.get("passThrough"):
        if set(route) - {"match", "passThrough", "timeout"}:
            return "passThrough protects nothing. Remove it, or all else but match and timeout."
    elif missing := [each for each in ("an action", "a key") if each.split()[1] not in route]:
        return f"give it {' and '.join(missing)}, or passThrough: true if it only reads."
    return None


def _unreachable(routes: dict[int, Route]) -> Iterator[Diagnostic]:
    passed = {index for index, route in routes.items() if route.pass_through}
    for index, other in checks.unreachable({n: r.match for n, r in routes.items()}, passed):
        if {index, other} <= passed and routes[index].timeout == routes[other].timeout:
            continue  # Both would do the same.
        message = (
            f"no request reaches it: routes[{other}] takes them, or has them refused as near "
            "spellings of its own. Remove, narrow or reorder one. Protected routes always win."
        )
        yield Diagnostic(Code.INVALID_VALUE, f"routes[{index}].match", message)


def _shared_keys(routes: dict[int, Route]) -> Iterator[Diagnostic]:
    """No error: a key that is in use must not change, or its requests would run again."""
    first: dict[str, int] = {}
    for index, route in routes.items():
        if route.key and (shape := checks.key_shape(route.template)):
            other = first.setdefault(shape, index)
            if routes[other].action != route.action:
                message = (
                    f"routes[{other}] makes the same keys, so for one id the later request gets "
                    "422. Begin each key with its own word, or give both one action if they are "
                    "one act."
                )
                yield Diagnostic(Code.SHARED_KEY, f"routes[{index}].key", message)
