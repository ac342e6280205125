"""A request goes once, and only to the upstream, whatever becomes of either connection."""

import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import pytest

from tests.proxy.refunds import (
    READS,
    in_flight,
    raw_refund,
    refund,
    route,
    running,
    state,
)
from tests.support.http_proxy import Upstream
from tests.support.proxy import Proxy
from tests.support.waiting import eventually
from tests.verifiers.test_tls import self_signed

METHODS = ("POST", "PUT", "DELETE")
ROUTES = [*(route(method=method) for method in METHODS), route("brief"), READS]


@pytest.fixture(scope="module")
def elsewhere():
    with closing(Upstream()) as server:
        yield server


@pytest.fixture(scope="module")
def api(cluster):
    with closing(Proxy(cluster.operator_kubeconfig)) as api:
        yield api


@pytest.fixture(scope="module")
def reusing(shop, upstream, elsewhere):
    variables = dict.fromkeys(("HTTP_PROXY", "http_proxy"), elsewhere.url)
    variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), "")
    with running(shop, upstream, ROUTES, environment=variables, reuseConnections=True) as front:
        yield front


@pytest.fixture(scope="module")
def plain(shop, upstream, api):
    shop.policy("brief", actions=["brief"], lease="3s")
    with running(shop, upstream, ROUTES, via=api) as front:
        yield front


@pytest.fixture(params=["plain", "reusing"])
def front(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("method", METHODS)
def test_a_connection_that_drops_after_the_act_is_a_doubt(front, shop, upstream, order, method):
    """Many clients send a PUT or a DELETE again if that was a connection from their pool."""
    refund(front, f"before-{order[1:]}", method=method)
    upstream.scripts[order] = lambda it: None

    first, again = (refund(front, order, method=method) for _ in range(2))

    assert (first.status, first.outcome, again.status) == (502, "not_sure_if_saved", 424)
    assert state(shop, order) == "AMBIGUOUS"
    assert [each.method for each in upstream.about(order)] == [method]


def test_a_read_is_not_sent_again_either(plain, upstream, order):
    plain.request("GET", "/before")
    upstream.scripts[order] = lambda it: None

    assert plain.request("GET", f"/{order}").problem == "no-reply"
    assert len(upstream.about(order)) == 1


def test_the_body_of_a_read_cannot_become_a_request_of_its_own(front, upstream, order):
    """Many servers leave it unread, and would find it on a connection that stays open."""
    front.request("GET", f"/{order}", b"POST /refund HTTP/1.1\r\nHost: a\r\n\r\n")

    assert [each.headers["Connection"] for each in upstream.about(order)] == ["close"]


def connections_of(upstream, order):
    found = []
    upstream.scripts[order] = lambda it: (found.append(it.connection), it.reply())
    return found


def test_a_connection_is_reused_only_if_the_file_says_so(plain, reusing, upstream, order):
    used = connections_of(upstream, order)

    def reuses(front):
        before = len(used)
        for number in (before, before + 1):
            assert refund(front, f"{order}-{number}").status == 201
        return used[-1] is used[-2]

    assert not reuses(plain)
    assert upstream.about(order)[-1].headers["Connection"] == "close"
    eventually(lambda: reuses(reusing))  # It keeps one for only a second.


def test_a_connection_that_was_closed_while_idle_is_replaced(reusing, shop, upstream, order):
    used = connections_of(upstream, order)
    refund(reusing, f"{order}-1")
    used[0].shutdown(socket.SHUT_RDWR)

    answer = refund(reusing, f"{order}-2")

    assert (answer.status, state(shop, f"{order}-2")) == (201, "COMMITTED")
    assert len(upstream.about(f"{order}-2")) == 1


@pytest.mark.parametrize("status", [301, 303, 307, 308])
def test_neither_a_redirect_nor_a_proxy_variable_is_followed(
    reusing, shop, upstream, elsewhere, order, status
):
    moved = f"{elsewhere.url}/refund"
    upstream.scripts[order] = lambda it: it.reply(status, headers={"Location": moved})

    answers = [refund(reusing, order), reusing.request("GET", f"/{order}")]

    assert {(each.status, each.headers["Location"]) for each in answers} == {(status, moved)}
    assert (len(upstream.about(order)), elsewhere.received) == (2, [])
    assert state(shop, order) == "AMBIGUOUS"


def test_a_caller_that_hangs_up_in_its_body_uses_no_key(plain, upstream, order):
    with plain.connect() as caller:
        caller.sendall(raw_refund(order)[:-1])
        caller.shutdown(socket.SHUT_WR)
        assert caller.recv(1) == b""

    answer = refund(plain, order)

    assert (answer.status, answer.headers["Idempotent-Replayed"]) == (201, None)
    assert [each.body for each in upstream.about(order)] == [b"{}"]


@pytest.mark.parametrize("moment", ["the claim", "the send"])
def test_a_whole_request_runs_to_its_end_without_its_caller(
    plain, shop, api, upstream, order, moment
):
    reached, release = threading.Event(), threading.Event()

    def hold(at):
        if at == moment:
            reached.set()
            release.wait()

    api.after = lambda request: request.writes_effect and hold("the claim")
    upstream.scripts[order] = lambda it: (hold("the send"), it.reply(body=b"re_1"))
    with plain.connect() as caller:
        caller.sendall(raw_refund(order))
        assert reached.wait(60)
        caller.shutdown(socket.SHUT_WR)
        assert caller.recv(1) == b""  # So the proxy has seen it go.
    release.set()

    eventually(lambda: state(shop, order) == "COMMITTED")
    assert (refund(plain, order).body, len(upstream.about(order))) == (b"re_1", 1)


def test_a_slow_request_keeps_its_lease(plain, shop, upstream, order):
    with in_flight(plain, upstream, order, "brief") as answer:
        first_end = shop.status(order)["leaseExpiresAt"]
        eventually(lambda: shop.status(order)["leaseExpiresAt"] != first_end)

    assert (answer.result().outcome, state(shop, order)) == ("done", "COMMITTED")


class TlsUpstream(Upstream):
    """It shows the certificate that `shows` names, once `shakes_hands` is set."""

    def __init__(self, directory):
        super().__init__()
        self.url = self.url.replace("http:", "https:")
        self.shows, self.shakes_hands, self._contexts = "ours", threading.Event(), {}
        self.shakes_hands.set()
        for name in ("ours", "foreign"):
            certificate, key = self_signed(name)
            (directory / f"{name}.crt").write_text(certificate)
            (directory / f"{name}.key").write_text(key)
            self._contexts[name] = context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(directory / f"{name}.crt", directory / f"{name}.key")

    def finish_request(self, request, address):
        self.shakes_hands.wait()
        with self._contexts[self.shows].wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, address)


@pytest.fixture(scope="module")
def tls(shop):
    with closing(TlsUpstream(shop.directory)) as server:
        yield server


@pytest.fixture(scope="module")
def secure(shop, tls):
    shop.policy("short", actions=["short"], lease="2s", maxDuration="2s")
    variables = {"SSL_CERT_FILE": str(shop.directory / "ours.crt")}
    with running(shop, tls, [route(), route("short")], environment=variables) as front:
        yield front


def test_only_a_trusted_certificate_is_sent_to(secure, shop, tls, order):
    tls.shows = "foreign"
    refused = refund(secure, order)
    tls.shows = "ours"

    assert (refused.status, refused.problem, refused.outcome) == (502, "not-sent", "did_not_run")
    assert (state(shop, order), tls.about(order)) == ("FAILED", [])
    assert "CERTIFICATE_VERIFY_FAILED" in secure.log
    assert (refund(secure, order).status, len(tls.about(order))) == (201, 1)


def test_a_lease_that_ends_in_the_handshake_sends_nothing(secure, shop, tls, order):
    tls.shakes_hands.clear()
    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(refund, secure, order, "short")
        try:
            end = datetime.fromisoformat(eventually(lambda: shop.status(order))["leaseExpiresAt"])
            eventually(lambda: (shop.admin.clock.now() - end).total_seconds() > 1)
        finally:
            tls.shakes_hands.set()

    answer = sent.result()
    assert (answer.status, answer.problem, answer.outcome) == (502, "not-sent", "did_not_run")
    assert "ClaimLost" in answer.json["detail"]
    assert (state(shop, order), tls.about(order)) == ("FAILED", [])


def test_a_trace_goes_on_though_no_span_is_exported(plain, shop, upstream, order):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    refund(plain, order, headers={"traceparent": (parent := f"00-{trace}-00f067aa0ba902b7-01")})

    assert shop.effect(order)["spec"]["attempt"]["traceId"] == trace
    assert upstream.about(order)[0].headers.get_all("traceparent") == [parent]
