"""The examples of docs/guides/proxy.md. The end-to-end tests run its two pods."""

import hashlib
import hmac
import json
import os
import re
import sysconfig
import time
from contextlib import closing

import pytest
import stripe
import yaml

from tests.docs.pages import ROOT, blocks, read, section
from tests.docs.test_commands import shell
from tests.support.http_proxy import HttpProxy
from tests.support.operator import free_port

PAGE = read("docs/guides/proxy.md")
TOKEN, SIGNING_SECRET = "the-ingress-adds-this", "whsec_local"


def documents(title):
    return [yaml.safe_load(block) for block in blocks(section(PAGE, title), "yaml")]


@pytest.fixture(scope="module", autouse=True)
def policy(served):
    served.policy()


def test_the_quick_start_prints_what_it_says(served, tmp_path):
    script, provider_port = "".join(blocks(section(PAGE, "Quick start"), "sh")), str(free_port())
    # The README's test runs these two.
    script, count = re.subn(r'(?m)^(eval "\$\(kubeffect up\)"|kubeffect down)$', "", script)
    assert count == 2
    script = script.replace("8643", provider_port).replace("8080", str(free_port()))
    (provider := tmp_path / "examples/tutorial/provider.py").parent.mkdir(parents=True)
    provider.write_text(read("examples/tutorial/provider.py").replace("8643", provider_port))
    environment = served.environment(None) | {"TMPDIR": str(tmp_path), "no_proxy": "127.0.0.1"}
    environment["PATH"] = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.defpath}"
    stop_jobs = "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n"

    rest = printed = shell(stop_jobs + script, tmp_path, environment)

    for expected in re.findall(r"# prints: (.*)", script):
        assert expected in rest, printed
        rest = rest.partition(expected)[2]


def test_it_quotes_the_example():
    source = "".join(map(read, ROOT.glob("examples/proxy/*.js")))
    for block in blocks(PAGE, "js"):
        assert " ".join(block.split()) in " ".join(source.split())
    assert read("examples/proxy/proxy.yaml") in blocks(PAGE, "yaml")

    (quoted,) = documents("Run it as a sidecar")
    pod = yaml.safe_load(read("examples/proxy/job.yaml"))["spec"]["template"]["spec"]
    assert quoted["terminationGracePeriodSeconds"] == pod["terminationGracePeriodSeconds"]
    assert quoted["volumes"][0] in pod["volumes"]
    assert quoted["initContainers"][0].items() <= pod["initContainers"][-1].items()


def in_front_of(served, upstream, config):
    config = config | {"upstream": upstream.url}
    return closing(HttpProxy(served, config, environment={"KUBEFFECT_PROXY_TOKEN": TOKEN}))


def test_before_an_api_each_tenant_has_its_own_keys_and_replies(served, upstream, order):
    config, _pod = documents("In front of your own API")

    def post(tenant, token=TOKEN):
        headers = {"X-Tenant": tenant, "Idempotency-Key": '"1"', "Kubeffect-Token": token}
        return proxy.request("POST", "/orders", {"item": order}, headers)

    with in_front_of(served, upstream, config) as proxy:
        assert post("acme", token="a guess").status == 401
        upstream.scripts[order] = lambda handler: handler.reply(403)
        assert post("acme").outcome == "did_not_run"
        del upstream.scripts[order]
        first, other, again = post("acme"), post("globex"), post("acme")

    assert [each.status for each in (first, other, again)] == [201] * 3
    assert again.json == first.json != other.json
    assert [each.headers["X-Tenant"] for each in upstream.about(order)] == [
        "acme",
        "acme",
        "globex",
    ]


def test_before_a_webhook_handler_an_event_is_handled_once_whatever_was_forged(served, upstream):
    config, policy = documents("In front of a webhook handler")
    served.kubectl("apply", "--filename=-", stdin=json.dumps(policy))
    handled = []

    def handle(handler):
        body, signature = handler.received.body, handler.headers["Stripe-Signature"]
        try:
            handled.append(stripe.Webhook.construct_event(body, signature, SIGNING_SECRET).id)
        except stripe.SignatureVerificationError:
            return handler.reply(400)
        return handler.reply(500 if b"crash" in body else 200, b'{"customer": "private"}')

    def deliver(event, secret=SIGNING_SECRET, **fields):
        body, at = json.dumps({"id": event, "object": "event"} | fields, indent=2), int(time.time())
        digest = hmac.new(secret.encode(), f"{at}.{body}".encode(), hashlib.sha256).hexdigest()
        headers = {"Stripe-Signature": f"t={at},v1={digest}", "Kubeffect-Token": TOKEN}
        headers["Content-Type"] = "application/json; charset=utf-8"
        return proxy.request("POST", "/webhooks/stripe", body.encode(), headers)

    upstream.scripts["/webhooks/stripe"] = handle
    with in_front_of(served, upstream, config) as proxy:
        assert deliver("evt_1", "a guess", forged=True).status == 400
        assert deliver("evt_1", pending_webhooks=2).status == 200
        assert deliver("evt_1", pending_webhooks=1).status == 208
        unsigned = deliver("evt_1", "a guess", pending_webhooks=1)
        assert [deliver("evt_crash").status for _ in range(2)] == [500, 424]

    assert (unsigned.status, b"private" in unsigned.body) == (208, False)
    assert handled == ["evt_1", "evt_crash"]
