"""What the proxy makes of a request, with no process and no ledger."""

import json

import pytest

from kubeffect.proxy import headers
from kubeffect.proxy.config import ProxyConfig
from kubeffect.proxy.intents import intent_of
from kubeffect.proxy.messages import Request
from kubeffect.proxy.problems import Problem

JSON, FORM = "application/json", "application/x-www-form-urlencoded"


def intent(
    body=b"",
    kind=JSON,
    *,
    query="",
    fields=(),
    item="1",
    callers="one",
    context="",
    others=(),
    **route,
):
    """A body that is not bytes goes as JSON. `route` adds to the first route of the file."""
    route = {"match": "POST /pay/{id}", "action": "pay", "key": "pay:{path.id}"} | route
    file = {"upstream": "http://127.0.0.1:1", "callers": callers, "routes": [route, *others]}
    config = ProxyConfig.model_validate(file)
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    given = [("content-type", kind)] * bool(kind) + [(name.lower(), it) for name, it in fields]
    request = Request("POST", f"/pay/{item}", query, headers.forwarded(given), content, context)
    return intent_of(request, config, config.router().find("POST", request.path))


def refusal(*arguments, **options):
    """Its type and its detail."""
    with pytest.raises(Problem) as raised:
        intent(*arguments, **options)
    return f"{raised.value.cause.slug}: {raised.value.detail}"
