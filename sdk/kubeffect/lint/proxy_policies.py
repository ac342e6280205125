"""Whether the routes of a proxy and the policies that are applied with it fit each other."""

import re
from collections.abc import Iterator, Sequence

from kubeffect.api.policy import EffectPolicy
from kubeffect.core.messages.diagnostic import Code, Diagnostic
from kubeffect.core.policy import rules
from kubeffect.core.policy.evaluation import Denial, governing
from kubeffect.lint.proxy_files import ProxyFile
from kubeffect.manifests.files import Document
from kubeffect.proxy.config import Route

Policies = list[tuple[Document, EffectPolicy]]
"""Those of one namespace."""

_PARTS = ("method", "path", "query", "body", "header")
_HEADER = re.compile(r"\{header\.[^{}]*\}")


def misfits(file: ProxyFile, policies: Policies) -> Iterator[Diagnostic]:
    routes = file.config.routes if file.config else ()
    governed: dict[int, list[Route]] = {}
    for index, route in enumerate(routes):
        if route.action is None:
            continue
        policy = governing((each for _, each in policies), route.action)
        if not isinstance(policy, Denial):
            governed.setdefault(id(policy), []).append(route)
            yield from map(file.locate, _other_key(policy, route, f"routes[{index}].key"))
        elif policy.reason == Code.NO_POLICY:  # A tie is reported as that.
            message = (
                f"no EffectPolicy that is applied with it allows {route.action}, so its requests "
                "get 403. Add it to a policy's actions, or name that policy's file too."
            )
            yield file.locate(Diagnostic(Code.NO_POLICY, f"routes[{index}].action", message))
    for document, policy in policies:
        if its_routes := governed.get(id(policy)):
            found = [*_unrecorded(policy, its_routes), *_unfit_rules(policy, its_routes)]
            yield from map(document.locate, found)


def _other_key(policy: EffectPolicy, route: Route, field: str) -> Iterator[Diagnostic]:
    if policy.spec.key is not None and _folded(policy.spec.key) != _folded(route.key or ""):
        message = (
            f"the policy {policy.metadata.name} requires the key {policy.spec.key}, and denies a "
            "request that has another. Write the same template in both."
        )
        yield Diagnostic(Code.ROUTE_MISMATCH, field, message)


def _folded(template: str) -> str:
    return _HEADER.sub(lambda found: found[0].lower(), template)


def _unrecorded(policy: EffectPolicy, routes: Sequence[Route]) -> Iterator[Diagnostic]:
    record = policy.spec.record or ()
    for index, path in enumerate(record):
        # With both `amount` and `body.amount`, the policy serves the library too.
        if not any(each.endswith(f".{path}") for each in record) and (why := _lack(path, routes)):
            message = f"no request of the proxy has {path}, so it is not recorded. {why}"
            yield Diagnostic(Code.ROUTE_MISMATCH, f"spec.record[{index}]", message)


def _unfit_rules(policy: EffectPolicy, routes: Sequence[Route]) -> Iterator[Diagnostic]:
    programs, _ = rules.compiled(policy.spec.rules or ())
    for index, program in programs.items():
        if "action" in program.used:
            return  # From here, the rules may be for other callers.
        paths, members = program.syntax.fields_needed("args"), program.syntax.members_named("args")
        if members.isdisjoint(_PARTS):
            paths = sorted(members)  # Even under `has`, which would quietly never hold.
        for path in paths:
            if why := _lack(path, routes):
                message = f"no request of the proxy has args.{path}. {why}"
                yield Diagnostic(Code.ROUTE_MISMATCH, f"spec.rules[{index}].when", message)


def _lack(path: str, routes: Sequence[Route]) -> str | None:
    """What to do, if none of the routes can have that argument."""
    advice = [_lack_in(route, path) for route in routes]
    return advice[0] if all(advice) else None


def _lack_in(route: Route, path: str) -> str | None:
    part, name, *_ = (*path.split("."), "")
    if part not in _PARTS:
        return f"Begin it with one of {', '.join(_PARTS)}, as in body.{path}."
    if part == "path" and name and name not in route.pattern.names:
        return f"Put {{{name}}} into the route's match."
    if part == "header" and name and name not in route.headers:
        return "Write it in lower case, and list it in the route's `headers`."
    if any(f"{path}.".startswith(f"{ignored}.") for ignored in route.ignore):
        return "Remove it from the route's `ignore`."
    return None
