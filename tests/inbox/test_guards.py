"""What a request must pass, on a laptop."""

import asyncio
import os
import select
import socket
from contextlib import ExitStack, closing, suppress

import httpx
import pytest
from starlette.requests import Request
from starlette.testclient import TestClient

import kubeffect
from kubeffect.core.effects.keys import effect_name
from kubeffect.engine.context import LedgerContext
from kubeffect.inbox import guards
from kubeffect.inbox.app import build
from kubeffect.inbox.connections import MAX_CONNECTIONS
from kubeffect.inbox.pages.bulk import MAX_UPLOAD_BYTES
from kubeffect.inbox.sessions import MAX_SESSIONS_EACH
from kubeffect.inbox.signin import link
from kubeffect.inbox.signin.peer import account_of
from kubeffect.inbox.visit import Inbox
from kubeffect.listening import allow_many_connections
from kubeffect.store.target import Target
from tests.support.inbox import start
from tests.support.oidc.people import field_of
from tests.support.raw_http import read_answer

KEY = "refund:1"


@pytest.fixture(scope="module")
def inbox(unserved):
    unserved.policy()

    @unserved.ledger().protect("shop.refund", key="refund:{number}")
    def refund(number):
        raise TimeoutError

    with suppress(TimeoutError, kubeffect.AmbiguousEffect):
        refund(1)
    with closing(start(unserved, "resolver")) as inbox:
        yield inbox
        assert "Traceback" not in inbox.log()


@pytest.fixture
def stranger(inbox):
    with httpx.Client(base_url=inbox.url, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def user(inbox):
    with httpx.Client(base_url=inbox.url, trust_env=False, timeout=60) as client:
        assert client.get(inbox.link).status_code == 303
        yield client


def connect(inbox, text=""):
    client = socket.create_connection(("127.0.0.1", httpx.URL(inbox.url).port), timeout=60)
    client.sendall(text.encode())
    return client


def head(line, user, *headers):
    cookie = "; ".join(f"{name}={value}" for name, value in user.cookies.items())
    return "\r\n".join(
        [f"{line} HTTP/1.1", "Host: localhost", f"Cookie: {cookie}", *headers, "", ""]
    )


def test_the_link_becomes_a_cookie_and_leaves_the_address_bar(inbox, stranger, unserved):
    reply = stranger.get(inbox.link)

    assert reply.headers["location"] == "/"
    cookie = reply.headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax"} <= set(cookie.split("; "))
    page, token = stranger.get("/bulk"), httpx.URL(inbox.link).params["token"]
    assert unserved.user("resolver") in page.text
    assert token not in cookie + page.text


def test_without_the_link_nothing_is_shown(stranger, user, unserved):
    stranger.cookies = dict.fromkeys(user.cookies, "guessed")
    paths = ["/", "/?token=", "/?token=é", "/doubts.csv", f"/lookup?key={KEY}", "/bulk"]

    for path in [*paths, f"/effects/{unserved.name}/{effect_name(KEY)}"]:
        reply = stranger.get(path)
        assert reply.status_code == 401
        assert "set-cookie" not in reply.headers


def test_one_persons_oldest_session_makes_room(inbox, user, stranger):
    for _ in range(MAX_SESSIONS_EACH):
        assert user.get("/bulk").status_code == 200
        stranger.cookies.clear()
        stranger.get(inbox.link)

    assert [each.get("/bulk").status_code for each in (user, stranger)] == [401, 200]


@pytest.mark.parametrize("address", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_the_account_behind_a_connection_is_known_while_it_is_open(address):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = socket.create_connection((address, listener.getsockname()[1]))
        with client, listener.accept()[0] as served:
            ends = served.getpeername(), served.getsockname()
            assert account_of(*ends) == os.geteuid()
            client.close()
            assert account_of(*ends) is None


def test_the_cookie_is_no_good_to_another_account_of_the_machine(unserved, monkeypatch):
    """A browser would send it to any server of theirs on loopback."""
    sign_in = link.LinkSignIn(LedgerContext(Target(unserved.kubeconfig("viewer"))), 9000)
    app = build(Inbox(sign_in, (unserved.name,)))

    def status(account, path):
        monkeypatch.setattr(link, "account_of", lambda *_: account)  # A real one would take root.
        return client.get(path).status_code

    with closing(TestClient(app, "http://localhost")) as client:
        assert status(1000, f"/bulk?token={sign_in.token}") == 200
        assert [status(account, "/bulk") for account in (1001, 0, None, 1000)] == [401] * 3 + [200]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:9000", "LOCALHOST", "127.0.0.1:1", "[::1]:9000")),
        *((host, 421) for host in ("elsewhere.example", "127.0.0.1.elsewhere.example", "")),
        *((host, 421) for host in ("localhost@elsewhere.example", "0.0.0.0", "localhost:x")),
    ],
)
def test_it_answers_only_under_a_name_of_loopback(user, host, status):
    assert user.get("/bulk", headers={"Host": host}).status_code == status
    assert user.get("/healthz", headers={"Host": host}).text == "ok\n"


@pytest.mark.parametrize(
    ("headers", "csrf"),
    [
        ({"Origin": "http://elsewhere.example"}, "own"),
        ({"Origin": "http://127.0.0.1:1"}, "own"),
        ({"Origin": "null"}, "own"),
        ({"Sec-Fetch-Site": "cross-site"}, "own"),
        ({"Sec-Fetch-Site": "same-site"}, "own"),
        ({}, "another session's"),
        ({}, "none"),
        ({}, "not ASCII"),
    ],
)
def test_a_form_from_elsewhere_writes_nothing(inbox, user, stranger, unserved, headers, csrf):
    path, before = f"/effects/{unserved.name}/{effect_name(KEY)}", unserved.effect(KEY)
    stranger.get(inbox.link)
    tokens = {
        "own": field_of(page := user.get(path), "csrf"),
        "another session's": field_of(stranger.get(path), "csrf"),
        "none": "",
        "not ASCII": "é",
    }
    form = {"do": "resolve", "stamp": field_of(page, "stamp"), "outcome": "unknown"}

    reply = user.post(path, data=form | {"csrf": tokens[csrf], "reason": "No."}, headers=headers)

    assert reply.status_code == 403
    assert unserved.effect(KEY) == before
    # From the page itself it gets as far as the reason that it lacks.
    own = {"Origin": inbox.url, "Sec-Fetch-Site": "same-origin"}
    assert user.post(path, data=form | {"csrf": tokens["own"]}, headers=own).status_code == 422


def test_every_reply_has_the_policy_and_no_page_is_kept(inbox, user, stranger):
    replies = [
        *map(user.get, ("/bulk", "/doubts.csv", "/nowhere", inbox.link)),
        stranger.get("/"),
        user.put("/"),
        user.get("/", headers={"Host": "elsewhere.example"}),
        stranger.get("/static/inbox.css"),
    ]

    assert [each.status_code for each in replies] == [200, 200, 404, 303, 401, 405, 421, 200]
    assert [each.headers["cache-control"] for each in replies] == [*["no-store"] * 7, "no-cache"]
    for reply in replies:
        policy = dict(
            each.split(" ", 1) for each in reply.headers["content-security-policy"].split("; ")
        )
        assert set(policy.values()) == {"'self'", "'none'"}
        assert {policy[name] for name in ("default-src", "frame-ancestors", "base-uri")} == {
            "'none'"
        }
        assert reply.headers["x-content-type-options"] == "nosniff"
        assert reply.headers["referrer-policy"] == "same-origin"


@pytest.mark.parametrize(
    ("path", "header", "status", "words"),
    [
        ("/selection", f"Content-Length: {guards.MAX_FORM_BYTES + 1}", 413, "256 KiB"),
        ("/bulk", f"Content-Length: {2 * MAX_UPLOAD_BYTES}", 413, f"{MAX_UPLOAD_BYTES >> 20} MiB"),
        ("/bulk", "Transfer-Encoding: chunked", 411, "Content-Length"),
    ],
)
def test_too_much_is_refused_before_it_is_sent(inbox, user, path, header, status, words):
    with connect(inbox, head(f"POST {path}", user, header)) as client:
        answer = read_answer(client)

    assert answer.status == status
    assert words.encode() in answer.body


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("multipart/form-data", b"no boundary"),
        ("multipart/form-data; boundary=b", b"not a part"),
        ("multipart/form-data; boundary=b", b"--b\r\nNo-Name: 1\r\n\r\nx\r\n--b--\r\n"),
        ("multipart/form-data; boundary=b; charset=nonsense", b"--b\r\n\xff\x00"),
        ("application/x-www-form-urlencoded", b"a=1&" * 5000),
        ("application/x-www-form-urlencoded", b"csrf=%ff\xff"),
        ("application/json", b"{}"),
    ],
    ids=range(7),
)
def test_a_broken_form_is_refused(user, kind, body):
    assert user.post("/bulk", content=body, headers={"Content-Type": kind}).status_code in (
        400,
        403,
    )


def test_large_uploads_take_turns_and_hold_up_no_page(inbox, user):
    """`100 Continue` says that its turn has come."""
    form = "Content-Type: multipart/form-data; boundary=b", f"Content-Length: {MAX_UPLOAD_BYTES}"
    opening = head("POST /bulk", user, *form, "Expect: 100-continue")

    with ExitStack() as stack:
        for _ in range(guards.MAX_UPLOADS):
            sending = stack.enter_context(connect(inbox, opening))
            assert b" 100 " in sending.recv(4096)
        waiting = stack.enter_context(connect(inbox, opening))

        csrf = field_of(user.get("/bulk"), "csrf")
        assert user.post("/bulk", data={"csrf": csrf}).status_code == 422
        assert select.select([waiting], [], [], 0)[0] == []
        sending.close()
        assert b" 100 " in waiting.recv(4096)


def test_an_upload_that_stalls_gives_up_its_turn(unserved, monkeypatch):
    monkeypatch.setattr(guards, "UPLOAD_SECONDS", 0)
    monkeypatch.setattr(Request, "_get_form", lambda *_, **__: asyncio.Event().wait())
    sign_in = link.LinkSignIn(LedgerContext(Target(unserved.kubeconfig("viewer"))), 9000)
    monkeypatch.setattr(link, "account_of", lambda *_: 1000)
    app = build(Inbox(sign_in, (unserved.name,)))

    with closing(TestClient(app, "http://localhost")) as client:
        client.get(f"/bulk?token={sign_in.token}")
        reply = client.post("/bulk", content=bytes(guards.MAX_FORM_BYTES + 1))

    assert reply.status_code == 408
    assert "nothing was written" in reply.text


def test_silent_connections_cannot_shut_people_out(inbox, stranger, user):
    allow_many_connections()
    form = "Content-Type: application/x-www-form-urlencoded", "Content-Length: 100"
    openings = ["", "GET / HT", head("POST /bulk", stranger, *form), head("GET /healthz", stranger)]

    with ExitStack() as stack:
        oldest = [stack.enter_context(connect(inbox, text)) for text in openings]
        assert read_answer(oldest[-1]).status == 200
        for _ in range(MAX_CONNECTIONS):
            stack.enter_context(connect(inbox))

        # Not on the user's own connection, which is the quietest of all.
        newcomer = stack.enter_context(connect(inbox, head("GET /bulk", user)))

        assert read_answer(newcomer).status == 200
        for client in oldest:
            with suppress(ConnectionResetError):
                assert client.recv(1) == b""
