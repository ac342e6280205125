"""The lease lapses while a client waits, and nothing is sent when the wait ends."""

import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import requests

from kubeffect import AmbiguousEffect
from kubeffect.integrations.httpx import Transport
from tests.integrations.clients import (
    TLS,
    Call,
    aws,
    session,
    with_async_httpx,
    with_httpx,
    with_requests,
)


def with_botocore(url):
    aws(url).invoke(FunctionName="bill")


@pytest.fixture
def lapse(clients_space):
    """Runs cases side by side, each with a call whose lease ends soon, to wait for that once."""

    def run(case):
        call = Call(*clients_space)
        call.action = "capped.refund"
        case(call)

    def lapse(*cases):
        with ThreadPoolExecutor(len(cases)) as threads:
            list(threads.map(run, cases))

    return lapse


def test_a_lease_that_lapses_during_a_name_look_up_stops_the_send(lapse, server, monkeypatch):
    def look_up(host, *args, **options):
        name = host.decode() if isinstance(host, bytes) else host
        if name in waiting:
            waiting[name].outlast_the_lease()
            host = "127.0.0.1"
        return real(host, *args, **options)

    def case(send, *, integrated_only=True):
        def run(call):
            waiting[host := f"{call.key}.localhost"] = call
            url = server.url.replace("127.0.0.1", host)
            call.options = {"integrated_only": integrated_only}
            if integrated_only:
                assert call.fails(lambda: send(url)).__cause__.reason == "ClaimLost"
            else:
                assert call.doubts(lambda: send(url), AmbiguousEffect).reason == "ClaimLost"

        return run

    aws(server.url)  # Loading a service's model is slow, and would use up a lease.
    waiting, real = {}, socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    clients = (with_httpx, with_async_httpx, with_requests, with_botocore)
    lapse(*(case(send, integrated_only=word) for send in clients for word in (True, False)))
    assert server.seen == []


def test_a_lease_that_lapses_before_or_in_the_wait_for_a_pool_stops_the_send(lapse, server):
    def queued(call, occupy, post):
        busy = occupy()
        with ThreadPoolExecutor() as threads:
            freeing = threads.submit(lambda: (call.outlast_the_lease(), busy.close()))
            call.fails(post)
            freeing.result()

    def in_httpx(call):
        transport = Transport(verify=TLS, limits=httpx.Limits(max_connections=1))
        with httpx.Client(transport=transport, timeout=60) as client:
            read = client.build_request("GET", server.url)
            queued(call, lambda: client.send(read, stream=True), lambda: client.post(server.url))

    def in_requests(call):
        with session(pool_maxsize=1, pool_block=True) as client:
            post = requests.Request("POST", server.url).prepare()
            queued(call, lambda: client.get(server.url, stream=True), lambda: client.send(post))

    def before(call):
        call.fails(lambda: (call.outlast_the_lease(), with_httpx(server.url)))

    def after_another_send(call):
        def executor():
            with_httpx(server.url, "PUT")
            call.outlast_the_lease()
            with_httpx(server.url)

        call.doubts(executor, AmbiguousEffect)

    lapse(in_httpx, in_requests, before, after_another_send)
    assert "POST" not in [seen.method for seen in server.seen]


def test_the_callers_own_trace_still_sees_the_request(call, server):
    events = []
    with httpx.Client(transport=Transport(verify=TLS)) as client:
        trace = {"trace": lambda event, _: events.append(event)}
        call(lambda: client.post(server.url, extensions=trace).status_code)
    assert ("http11.send_request_headers.started" in events, len(server.seen)) == (True, 1)
