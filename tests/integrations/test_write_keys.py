"""The idempotency key that the provider gets with each write."""

import asyncio
import io
import secrets
from contextlib import suppress
from uuid import UUID

import httpx
import pytest
import requests

import kubeffect
from kubeffect.integrations.httpx import AsyncTransport, Transport
from kubeffect.testing import MemoryLedger
from tests.integrations import fake_server
from tests.integrations.clients import TLS, session
from tests.integrations.fake_server import answer
from tests.support.waiting import eventually

OPTIONS = {"idempotency_header": "Key", "rejected": [402]}
ERRORS = (httpx.HTTPError, requests.RequestException)


def async_client():
    return httpx.AsyncClient(transport=AsyncTransport(verify=TLS, **OPTIONS), follow_redirects=True)


@pytest.fixture(params=["httpx", "async httpx", "requests"])
def post(request, server):
    async def on_the_loop(url, body, options):
        async def stream():
            for chunk in body:
                yield chunk

        async with async_client() as client:
            content = body if isinstance(body, bytes | None) else stream()
            return await client.post(url, content=content, **options)

    def post(path, body=None, *, url=server.url, **options):
        if request.param == "async httpx":
            return asyncio.run(on_the_loop(url + path, body, options))
        if request.param == "requests":
            with session(**OPTIONS) as client:
                return client.post(url + path, data=body, **options)
        transport = Transport(verify=TLS, **OPTIONS)
        with httpx.Client(transport=transport, follow_redirects=True) as client:
            return client.post(url + path, content=body, **options)

    return post


@pytest.fixture
def attempt(call, server):
    """Runs an attempt that ends in a doubt, frees its key, and gives the keys that were sent."""

    def attempt(*writes):
        def executor():
            attempt.key = kubeffect.current().idempotency_key
            for write in writes:
                with suppress(*ERRORS):
                    write()
            raise TimeoutError

        server.seen.clear()
        with pytest.raises(TimeoutError):
            call(executor)
        call.ledger.resolve(call.key, "FAILED", reason="The provider has no such payment.")
        return [seen.headers["Key"] for seen in server.seen]

    call.ledger = MemoryLedger()
    return attempt


def test_each_write_has_one_key_whichever_branch_an_attempt_takes(attempt, post):
    customer, a, b = (
        lambda: post("/customers"),
        lambda: post("/charges", b"a"),
        lambda: post("/charges", b"b"),
    )
    keys = attempt(customer, a, b)
    assert (keys[0], len(set(keys))) == (attempt.key, 3)
    assert attempt(customer, a, b, a, customer) == [*keys, keys[1], keys[0]]
    assert attempt(b) == keys[2:]
    assert attempt(b, a, customer) == keys[::-1]


def test_the_first_of_two_writes_to_one_path_keeps_the_key_in_any_order(attempt, post):
    a, b = lambda: post("/payouts", b"a"), lambda: post("/payouts", b"b")
    keys = attempt(a, b)
    assert attempt(b, a) == keys[::-1] != keys


def test_the_cluster_keeps_which_write_was_first_while_the_key_stays(call, server):
    def executor(*paths):
        with session(**OPTIONS) as client:
            for path in paths:
                client.post(server.url + path)

    call.options["idempotency_key"] = "charge-7"
    server.replies += [answer(402)] * 3

    def both():
        with suppress(kubeffect.NotExecuted):
            executor("/cards")
        executor("/wallets")

    call.fails(both)
    call.fails(lambda: executor("/wallets"))
    call(lambda: executor("/cards"))
    first, other, other_again, first_again = (seen.headers["Key"] for seen in server.seen)
    assert "charge-7" == first == first_again != other == other_again


def test_writes_that_run_at_once_have_a_key_each(attempt, server):
    def when_all_have_come(handler):
        eventually(lambda: len(server.seen) == 3)
        answer(500)(handler)

    async def fan_out(*names):
        async with async_client() as client:
            await asyncio.gather(*(client.post(server.url, content=name) for name in names))
            await client.post(server.url, content=b"d")

    def keys(*names):
        server.replies += [when_all_have_come] * 3
        attempt(lambda: asyncio.run(fan_out(*names)))
        return {seen.body: seen.headers["Key"] for seen in server.seen}

    first = keys(b"a", b"b", b"c")
    assert (len(set(first.values())), keys(b"c", b"b", b"a")) == (4, first)


@pytest.mark.parametrize(
    "reply", [fake_server.reset_after_body, fake_server.cut_short, answer(503), answer(429)]
)
def test_a_resend_with_a_new_timestamp_keeps_its_key(attempt, post, server, reply):
    server.replies += [reply, answer(429), answer()]
    keys = attempt(*[lambda: post("/charges", secrets.token_bytes())] * 4)
    assert [key == attempt.key for key in keys] == [True, True, True, False]


def test_a_write_that_never_connected_leaves_the_key_to_its_resend(attempt, post, refusing_url):
    writes = lambda: post("/charges", b"1", url=refusing_url), lambda: post("/charges", b"2")
    assert attempt(*writes) == [attempt.key]


def test_another_card_after_a_decline_has_its_own_key(attempt, post, server):
    server.replies.append(answer(402))
    assert len(set(attempt(lambda: post("/charges", b"a"), lambda: post("/charges", b"b")))) == 2


def test_a_redirected_write_keeps_its_key(attempt, post, server):
    server.replies += [answer(307, Location="/v2/charges"), answer(308, Location="/v3/charges")]
    assert attempt(lambda: post("/charges", b"a")) == [attempt.key] * 3


def test_a_resend_keeps_its_key_when_the_reply_was_lost_after_a_redirect(attempt, post, server):
    moved = answer(307, Location="/charges/")
    server.replies += [moved, fake_server.reset_after_body, moved, answer(), moved]
    keys = attempt(*[lambda: post("/charges", secrets.token_bytes())] * 3)
    assert [key == attempt.key for key in keys] == [True] * 4 + [False] * 2


def test_an_upload_is_known_by_its_content_and_not_its_boundary(attempt, post, server):
    def upload(content):
        return lambda: post("/files", files={"file": ("a.txt", io.BytesIO(content))})

    a, b, a_again, b_again = attempt(*map(upload, [b"one", b"two", b"one", b"two"]))
    assert a == a_again != b == b_again
    assert b"two" in server.seen[1].body != server.seen[3].body


def test_a_stream_is_known_by_its_place_and_arrives_whole(attempt, post, server):
    streams = [[b"abc", b"def"], [b"ghi"], [b"jkl"]]
    writes = [lambda each=each: post("/files", iter(each)) for each in streams]
    keys = attempt(*writes)
    assert (len(set(keys)), attempt(*writes)) == (3, keys)
    assert [seen.body for seen in server.seen] == [b"".join(each) for each in streams]


@pytest.fixture(params=["httpx", "requests"])
def upload(request):
    if request.param == "requests":
        return lambda url, body: session(**OPTIONS).post(url, data=body)
    client = httpx.Client(transport=Transport(verify=TLS, **OPTIONS))
    return lambda url, body: client.post(url, content=body)


def test_a_file_is_known_by_all_of_its_content(attempt, upload, server):
    files = [b"0" * 2**17 + end for end in (b"a", b"b", b"a")]
    a, b, a_again = attempt(*(lambda f=f: upload(server.url, io.BytesIO(f)) for f in files))
    assert a == a_again != b
    assert [seen.body for seen in server.seen] == files


@pytest.mark.parametrize("make", [io.BytesIO, lambda data: iter([data])], ids=["file", "iterator"])
def test_a_stream_is_still_whole_after_failures_to_connect(
    attempt, upload, server, refusing_url, make
):
    body = make(b"amount=5")
    refused, accepted = lambda: upload(refusing_url, body), lambda: upload(server.url, body)
    assert attempt(refused) == []
    assert attempt(refused, refused, accepted) == [attempt.key]
    assert server.seen[0].body == b"amount=5"


@pytest.mark.parametrize(
    "options",
    [{"idempotency_format": "uuid"}, {"idempotency_key": str(UUID(int=7, version=1))}],
    ids=["ours", "adopted"],
)
def test_keys_that_are_made_from_a_uuid_are_uuids(call, attempt, post, options):
    call.options = options
    first, other = attempt(lambda: post("/customers"), lambda: post("/charges"))
    assert attempt.key == first != other == str(UUID(other, version=4))


def test_a_key_that_is_made_from_the_longest_is_no_longer(call, attempt, post):
    call.options = {"idempotency_key": "k" * 255}
    first, other = attempt(lambda: post("/customers"), lambda: post("/charges"))
    assert (first, len(other), other != first) == ("k" * 255, 255, True)


def test_an_adopted_key_stays_on_the_request_that_names_it(call, attempt, post, caplog):
    call.options = {"idempotency_key": "charge-7"}
    keys = attempt(
        lambda: post("/customers", headers={"Key": "customer-7"}),
        lambda: post("/charges", headers={"Key": "charge-7"}),
        lambda: post("/receipts"),
    )
    assert (keys[:2], len(set(keys)), caplog.text) == (["customer-7", "charge-7"], 3, "")


def test_other_arguments_get_a_new_key_though_the_code_sets_the_old_one(call, post, server):
    def charge(card):
        post("/charges", card.encode(), headers={"Key": "charge-7"})

    server.replies.append(answer(402))
    for card in ("declined", "good"):
        with suppress(kubeffect.NotExecuted):
            protect = call.ledger.protect(
                call.action, key=call.key + "{n}", idempotency_key="charge-{n}", **call.options
            )
            protect(lambda n, card: charge(card))(7, card)
    recorded = call.ledger.get(f"{call.key}7").idempotency_key
    assert [seen.headers["Key"] for seen in server.seen] == ["charge-7", recorded]
    assert recorded != "charge-7"


@pytest.mark.parametrize(
    ("given", "warning"),
    [(["random"], "never the one of idempotency_key="), ([None, "charge-7"], "two different")],
)
def test_an_adopted_key_that_goes_astray_is_logged(call, attempt, post, caplog, given, warning):
    call.options = {"idempotency_key": "charge-7"}
    keys = attempt(*(lambda k=k: post(f"/{k}", headers=k and {"Key": k}) for k in given))
    assert (keys[-1], warning in caplog.text) == (given[-1], True)
