"""Metrics and traces, and that no credential reaches them, a record, an Event or the log."""

import json
import re
import secrets
from contextlib import closing
from urllib.request import ProxyHandler, build_opener

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from kubeffect.core.effects.keys import effect_name
from tests.proxy.refunds import READS, in_flight, refund, route, running
from tests.support.http_proxy import Upstream
from tests.support.waiting import eventually

ROUTES = [route(), route("counted"), route("denied"), READS]
PARENT = "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def collector():
    with closing(Upstream()) as collector:
        collector.scripts["/v1/traces"] = lambda it: it.reply(200, b"")
        yield collector


@pytest.fixture(scope="module")
def front(shop, upstream, collector):
    shop.policy(record=["method", "header", "body"])
    shop.policy("denied", actions=["denied"], rules=[{"decision": "Deny"}])
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    with running(shop, upstream, ROUTES, "--metrics-listen", "0", environment=variables) as front:
        yield front


def scrape(front):
    url = re.search(r"Metrics are at (\S+)", front.log)[1]
    with build_opener(ProxyHandler({})).open(url) as reply:
        return reply.read().decode()


def samples(front, name):
    families = text_string_to_metric_families(scrape(front))
    return [sample for family in families for sample in family.samples if sample.name == name]


def spans_of(collector, order):
    batches = [ExportTraceServiceRequest.FromString(each.body) for each in collector.received]
    scopes = [scope for b in batches for source in b.resource_spans for scope in source.scope_spans]
    spans = [span for scope in scopes for span in scope.spans]
    return [span for span in spans if attributes(span)["kubeffect.effect"] == effect_name(order)]


def attributes(span):
    return {each.key: each.value.string_value for each in span.attributes}


def test_requests_are_counted_by_route_and_result(front, upstream, order):
    with in_flight(front, upstream, order, "counted"):
        assert [each.value for each in samples(front, "kubeffect_proxy_open_requests")] == [1]
        refund(front, order, "counted")
    refund(front, order, "counted")
    refund(front, order, "counted")
    refund(front, order, "unlisted")
    front.request("GET", f"/{order}")

    names = ("route", "action", "result", "outcome")
    counts = {
        tuple(each.labels[name] for name in names): each.value
        for each in samples(front, "kubeffect_proxy_requests_total")
    }
    assert {labels[2:]: count for labels, count in counts.items() if labels[1] == "counted"} == {
        ("answered", "done"): 1,
        ("in-progress", "not_sure_if_saved"): 1,
        ("replayed", "done"): 2,
    }
    assert {("", "", "no-route", "did_not_run"), ("GET /*", "", "passed", "")} <= counts.keys()
    timed = samples(front, "kubeffect_proxy_request_duration_seconds_count")
    assert [each.value for each in timed if each.labels == {"route": "POST /counted"}] == [4]
    assert order not in scrape(front)


def test_its_span_stands_between_the_callers_and_the_upstreams(
    front, shop, upstream, collector, order
):
    trace = secrets.token_hex(16)
    for _ in range(2):
        refund(front, order, headers={"traceparent": f"00-{trace}-{PARENT}-01"})

    eventually(lambda: len(spans_of(collector, order)) == 2)
    sent, replayed = spans_of(collector, order)
    assert (sent.name, sent.trace_id.hex(), sent.parent_span_id.hex()) == ("refund", trace, PARENT)
    outcomes = [attributes(span)["kubeffect.outcome"] for span in (sent, replayed)]
    assert outcomes == ["COMMITTED", "REPLAYED"]
    assert upstream.about(order)[0].headers["traceparent"] == f"00-{trace}-{sent.span_id.hex()}-01"
    assert shop.effect(order)["spec"]["attempt"]["traceId"] == trace
    assert b"kubeffect-proxy" in collector.received[-1].body


@pytest.mark.slow
def test_spans_that_wait_are_sent_at_exit(shop, upstream, collector, order):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
    with running(shop, upstream, ROUTES, environment=variables) as front:
        refund(front, order)
        front.process.terminate()
        assert front.process.wait(60) == 0

    assert len(spans_of(collector, order)) == 1


def test_no_credential_is_kept_however_a_request_ends(front, shop, upstream, collector, order):
    bearer, cookie, api_key, in_query, minted = kept_out = [secrets.token_hex(8) for _ in range(5)]
    fields = {"Authorization": f"Bearer {bearer}", "Cookie": f"sid={cookie}", "X-Api-Key": api_key}
    own = {"Set-Cookie": f"sid={minted}; Path=/", "X-Session": minted}

    def echo(it):
        return f"{it.received.target} {it.received.headers}".encode()

    endings = {
        "plain": lambda it: it.reply(headers=own),
        "echo": lambda it: it.reply(201, echo(it), own),
        "minted": lambda it: it.reply(201, minted.encode(), own),
        "rejected": lambda it: it.reply(402, echo(it), own),
        "error": lambda it: it.reply(500, echo(it), own),
        "garbled": lambda it: it.wfile.write(echo(it)),
        "denied": None,
    }
    answers = {}
    for name, script in endings.items():
        upstream.scripts[key := f"{order}-{name}"] = script
        target = f"{key}&access_token={in_query}"
        action = "refund" if script else "denied"
        answers[name] = [refund(front, target, action, fields) for _ in range(2)]
        refund(front, target, action, fields, other="arguments")
        front.request("GET", f"/{target}", None, fields)

    first, again = answers["plain"]
    assert (first.headers["Set-Cookie"], again.body) == (own["Set-Cookie"], first.body)
    assert minted not in str(again.headers)
    assert bearer.encode() in answers["echo"][0].body
    assert answers["echo"][1].status == answers["minted"][1].status == 208
    assert "it holds a credential or a cookie" in front.log

    eventually(lambda: len(spans_of(collector, f"{order}-denied")) == 3)
    eventually(lambda: shop.events(f"{order}-denied", "PolicyDenied"))
    paths = shop.path("effects"), shop.path("events", root="/api/v1")
    stored = json.dumps([shop.admin.request("GET", path) for path in paths])
    exported = "".join(each.body.decode("latin-1") for each in collector.received)
    everything = stored + exported + front.log + scrape(front)
    assert [secret for secret in kept_out if secret in everything] == []
