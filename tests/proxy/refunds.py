"""A route for refunds, and what tests do with it as a caller and as a person on call."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from click.testing import CliRunner

from kubeffect.cli import main
from tests.support.http_proxy import HttpProxy
from tests.support.waiting import eventually

ALICE = {"Authorization": "Bearer alice-credential"}
BOB = {"Authorization": "Bearer bob-credential"}
READS = {"match": "GET /*", "passThrough": True}


def route(action="refund", method="POST", **fields):
    """Its path is its action's name."""
    own = {"match": f"{method} /{action}", "action": action, "key": "{query.order}"}
    return own | {"rejected": [402]} | fields


def running(space, upstream, routes, *flags, via=None, environment=None, **settings):
    """A proxy. `via` is a path to the API server that can lose requests."""
    config = {"upstream": upstream.url, "callers": ["Authorization"], "routes": routes}
    if via:
        kubeconfig = via.kubeconfig(space.kubeconfig("executor"))
        environment = {"KUBECONFIG": str(kubeconfig)} | (environment or {})
    return closing(HttpProxy(space, config | settings, *flags, environment=environment))


def refund(front, order, action="refund", headers=None, method="POST", **body):
    return front.request(method, f"/{action}?order={order}", body, ALICE | (headers or {}))


def raw_refund(order):
    """The bytes of `refund(front, order)`."""
    fields = ALICE | {"Host": "proxy", "Content-Type": "application/json", "Content-Length": 2}
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"POST /refund?order={order} HTTP/1.1\r\n{head}\r\n{{}}".encode()


def state(space, order):
    return space.status(order).get("state")


def command(space, role, *arguments, stdin=None):
    """Gives its output. It runs in this process, which is quicker."""
    done = CliRunner().invoke(main, arguments, input=stdin, env=space.environment(role))
    assert done.exit_code == 0, done.output
    return done.stdout


def stats(space, action):
    (row,) = json.loads(command(space, "viewer", "stats", "--action", action, "-o", "json"))
    return row


@contextmanager
def in_flight(front, upstream, order, action="refund", then=lambda it: it.reply()):
    """A refund that the upstream has, and ends only as the block does. Gives its future."""
    release = threading.Event()
    upstream.scripts[order] = lambda it: (release.wait(), then(it))
    with ThreadPoolExecutor(1) as pool:
        try:
            answer = pool.submit(refund, front, order, action)
            eventually(lambda: upstream.about(order))
            yield answer
        finally:
            release.set()
