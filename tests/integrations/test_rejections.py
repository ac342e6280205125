"""Replies that prove that nothing was done, and requests that a client will not send."""

import io
import logging
import traceback

import httpx
import pytest
import requests
import stripe
from botocore.exceptions import ClientError, ParamValidationError

import kubeffect
from kubeffect import NotExecuted
from kubeffect.integrations import unwrapped
from kubeffect.integrations.httpx import AsyncTransport, Transport
from tests.integrations import fake_server
from tests.integrations.clients import TLS, aws, session, with_httpx
from tests.integrations.fake_server import SECRET, answer, declined

CHALLENGE = answer(401, **{"WWW-Authenticate": 'Digest realm="shop", nonce="1", qop="auth"'})


def is_refused(reply):
    return reply.json()["error"] == "refused"


def last_message(call):
    return call.status["history"][-1]["message"]


@pytest.mark.parametrize("status", [200, 201, 402])
def test_a_test_of_the_reply_fails_the_attempt(call, send, server, status):
    server.replies += [answer(status, {"error": "refused"})]
    error = call.fails(lambda: send(server.url, rejected=is_refused))
    assert error.response.json() == {"error": "refused"}
    assert call(lambda: send(server.url, rejected=is_refused).json()["id"]) == "re_1"


@pytest.mark.parametrize("reply", [answer(400, {"error": "other"}), answer(400)])
def test_a_test_that_says_no_or_raises_leaves_a_doubt(call, send, server, reply):
    server.replies.append(reply)
    call.doubts(lambda: send(server.url, rejected=is_refused).raise_for_status())


@pytest.mark.parametrize("status", [202, 207, 408, 409, 500])
def test_a_test_is_not_asked_about_a_status_that_may_go_with_an_act(call, server, status):
    server.replies.append(answer(status, {"error": "refused"}))
    call.doubts(lambda: with_httpx(server.url, rejected=is_refused).json()["id"], KeyError)


def test_a_refusal_that_looks_like_a_success_is_a_doubt_after_another_send(call, send, server):
    def executor():
        send(server.url, method="GET")
        send(server.url, rejected=is_refused).raise_for_status()

    server.replies += [answer(), answer(200, {"error": "refused"})]
    assert call.doubts(executor).response.json() == {"error": "refused"}


def test_a_test_that_would_have_to_be_awaited_is_refused():
    async def test(reply):
        return False

    with pytest.raises(ValueError, match="not async"):
        AsyncTransport(rejected=test)


def test_botocore_takes_a_test_and_leaves_a_stream_unread(call, server):
    server.replies.append(answer(400, {"message": "refused"}))
    client = aws(server.url, rejected=lambda reply: b"refused" in reply.content)
    assert isinstance(call.fails(lambda: client.invoke(FunctionName="bill")), ClientError)
    assert b"re_1" in call(lambda: client.invoke(FunctionName="bill"))["Payload"].read()


def test_after_another_send_a_status_is_returned_and_not_resent(call, send, server):
    def executor():
        send(server.url)
        assert send(server.url, rejected=[429]).status_code == 429
        aws(server.url, rejected=[429]).invoke(FunctionName="bill")

    server.replies += [answer(), answer(429), answer(429)]
    call.doubts(executor, ClientError)
    assert len(server.seen) == 3


@pytest.mark.parametrize("state", ["FAILED", "AMBIGUOUS"])
def test_botocore_raises_a_refusal_that_looks_like_a_success(call, server, state):
    def executor():
        if state == "AMBIGUOUS":
            client.list_functions()
        client.publish_version(FunctionName="bill")

    server.replies += [answer()] * (state == "AMBIGUOUS") + [answer(200, {"message": "refused"})]
    client = aws(server.url, rejected=lambda reply: b"refused" in reply.content)
    call.ends(state, executor, ClientError)
    assert [seen.method for seen in server.seen].count("POST") == 1


@pytest.fixture
def charge(server):
    def charge(key=f"sk_{SECRET}", rejected=(402,)):
        http = stripe.RequestsClient(session=session(rejected=rejected))
        http._sleep_time_seconds = lambda *_: 0
        client = stripe.StripeClient(
            key, base_addresses={"api": server.url}, http_client=http, max_network_retries=2
        )
        return client.v1.payment_intents.create({"amount": 5, "currency": "eur"}).id

    return charge


def test_a_declined_card_fails_and_is_still_stripes_own_error(call, charge, server):
    server.replies.append(declined("insufficient_funds"))
    error = call.fails(unwrapped()(charge))
    assert isinstance(error, stripe.CardError)
    assert (error.error.decline_code, error.response.status_code) == ("insufficient_funds", 402)
    assert (call(unwrapped()(charge)), len(server.seen)) == ("re_1", 2)


@pytest.mark.parametrize("loses_a_reply", [False, True])
def test_a_decline_is_permanent_unless_it_follows_a_lost_reply(call, charge, server, loses_a_reply):
    def executor():
        with unwrapped():
            try:
                charge()
            except stripe.CardError as error:
                raise NotExecuted(error.error.decline_code, permanent=True) from error

    call.options = {}
    server.replies += [fake_server.reset_after_body] * loses_a_reply + [declined("stolen_card")]
    call.ends("AMBIGUOUS" if loses_a_reply else "FAILED", executor, NotExecuted)
    with pytest.raises(kubeffect.AmbiguousEffect if loses_a_reply else kubeffect.PolicyDenied):
        call(executor)
    assert len(server.seen) == 1 + loses_a_reply


def test_a_decline_that_rejected_does_not_name_is_a_doubt_and_says_why(call, charge, server):
    def executor():
        try:
            charge(rejected=())
        except stripe.CardError as error:
            raise NotExecuted("declined") from error

    server.replies.append(declined("generic_decline"))
    [note] = call.ends("AMBIGUOUS", executor, NotExecuted).__notes__
    assert "rejected=" in note


def test_a_decline_after_a_lost_reply_is_a_doubt_with_its_status(call, charge, server):
    server.replies += [fake_server.reset_after_body, declined("generic_decline")]
    call.doubts(unwrapped()(charge), stripe.CardError)
    assert last_message(call) == "CardError (status 402)"


def test_a_rejection_that_a_library_only_returns_fails_unless_a_fallback_acts(call, server):
    server.replies += [answer(402)] * 2

    def executor(*paths):
        with unwrapped():
            for path in paths:
                with_httpx(server.url + path, rejected=[402])

    call.fails(lambda: executor("/cards"))
    call(lambda: executor("/cards", "/wallets"))
    assert call.status["state"] == "COMMITTED"


@pytest.fixture(params=["httpx", "async httpx", "requests", "hook"])
def authenticated(request, server):
    """An executor whose client answers one 401 by sending again. It never checks the status."""
    options = {"rejected": [401], "idempotency_header": "Key"}

    def in_httpx():
        transport = Transport(verify=TLS, **options)
        with httpx.Client(transport=transport, auth=httpx.DigestAuth("shop", SECRET)) as client:
            client.post(server.url, content=b"5")

    async def in_async_httpx():
        transport, auth = AsyncTransport(verify=TLS, **options), httpx.DigestAuth("shop", SECRET)
        async with httpx.AsyncClient(transport=transport, auth=auth) as client:
            await client.post(server.url, content=b"5")

    def in_requests():
        auth = requests.auth.HTTPDigestAuth("shop", SECRET)
        session(**options).post(server.url, data=io.BytesIO(b"5"), auth=auth)

    def renew(reply, **sending):
        if reply.status_code == 401:
            return reply.connection.send(reply.request, **sending)
        return None

    def in_a_hook():
        session(**options).post(server.url, data=b"5", hooks={"response": renew})

    executors = {"httpx": in_httpx, "async httpx": in_async_httpx, "requests": in_requests}
    return executors.get(request.param, in_a_hook)


def test_an_auth_flow_sees_a_401_and_only_a_final_one_fails(call, server, authenticated):
    server.replies += [CHALLENGE] * 3
    assert call.fails(authenticated).response.status_code == 401
    call(authenticated)
    refused, renewed = server.seen[2:]
    assert (call.status["state"], renewed.body) == ("COMMITTED", b"5")
    assert refused.headers["Key"] == renewed.headers["Key"]


def test_a_lost_reply_after_a_401_is_a_doubt(call, server, authenticated):
    server.replies += [CHALLENGE, fake_server.reset_after_body]
    call.doubts(authenticated)
    assert "401" not in last_message(call)


@pytest.mark.parametrize(
    "use", [lambda reply: reply.raise_for_status(), lambda reply: reply.json()["missing"]]
)
def test_a_final_401_fails_however_the_executor_meets_it(call, send, server, use):
    server.replies.append(CHALLENGE)
    error = call.fails(lambda: use(send(server.url, rejected=[401])))
    assert isinstance(error, httpx.HTTPStatusError | requests.HTTPError)


@pytest.mark.parametrize("goes_on", [False, True], ids=["no word", "another write"])
def test_an_overlooked_401_is_never_committed(call, send, server, goes_on):
    def executor():
        send(f"{server.url}/charges", rejected=[401])
        if goes_on:
            send(f"{server.url}/shipments", rejected=[401])

    call.options = {"integrated_only": goes_on}
    server.replies.append(CHALLENGE)
    assert call.doubts(executor).response.status_code == 401


@pytest.mark.parametrize("is_renewed", [True, False])
def test_an_auth_flow_may_fetch_its_token_through_the_client(call, server, is_renewed):
    class Renewing(httpx.Auth):
        def auth_flow(self, request):
            if (yield request).status_code == 401:
                yield httpx.Request("POST", f"{server.url}/token")
                yield request

    transport = Transport(verify=TLS, rejected=[401], idempotency_header="Key")
    client = httpx.Client(transport=transport, auth=Renewing())
    server.replies += [CHALLENGE, answer(), answer() if is_renewed else CHALLENGE]
    (call if is_renewed else call.doubts)(lambda: client.post(server.url).status_code)
    refused, token, again = (seen.headers["Key"] for seen in server.seen)
    assert refused == again != token


def fails_in_secret(call, caplog, executor):
    caplog.set_level(logging.DEBUG, "httpcore")
    caplog.set_level(logging.DEBUG, "kubeffect")
    error = call.fails(executor)
    assert SECRET not in "".join([*traceback.format_exception(error), repr(error), caplog.text])
    return error


@pytest.mark.parametrize(
    "header",
    [("Token", f"{SECRET}\n"), ("Token", f"{SECRET}\u2603"), (f"{SECRET}\n", "x"), ("Token", 5)],
    ids=["newline", "snowman", "name", "number"],
)
def test_a_header_that_cannot_be_sent_fails(call, send, server, caplog, header):
    fails_in_secret(call, caplog, lambda: send(server.url, headers=[header]))
    assert server.seen == []


def test_a_bad_header_fails_when_an_auth_an_sdk_or_botocore_sets_it(call, server, charge, caplog):
    def sign(request, **_):
        request.headers["Token"] = token

    token, client = f"{SECRET}\n", aws(server.url)
    client.meta.events.register("before-send", sign)
    for executor in (
        lambda: session().post(server.url, auth=lambda request: sign(request) or request),
        lambda: charge(token),
        lambda: client.invoke(FunctionName="bill"),
    ):
        fails_in_secret(call, caplog, executor)
    assert server.seen == []


@pytest.mark.parametrize("url", ["payments", "ftp://127.0.0.1:1", "http://127.0.0.1:port"])
def test_a_url_that_cannot_be_used_fails(call, send, url):
    call.fails(lambda: send(url))


def test_a_body_or_a_parameter_that_cannot_be_sent_fails(call, server):
    client = httpx.Client(transport=Transport(verify=TLS))
    assert isinstance(call.fails(lambda: client.post(server.url, json=object())), TypeError)
    call.fails(lambda: session().post(server.url, json=float("nan")))
    assert isinstance(call.fails(lambda: aws(server.url).invoke()), ParamValidationError)
    assert server.seen == []


def test_a_client_that_is_made_with_a_bad_header_fails(call, caplog):
    headers = {"Token": f"{SECRET}\u2603"}
    transport = Transport(verify=TLS)
    fails_in_secret(call, caplog, lambda: httpx.Client(transport=transport, headers=headers))


@pytest.mark.parametrize("client", ["httpx", "httpx with a proxy", "requests", "half mounted"])
def test_a_bad_request_proves_nothing_in_a_client_that_sends_uncounted(call, server, client):
    def in_httpx(**options):
        with httpx.Client(verify=TLS, trust_env=False, **options) as client:
            client.post(server.url)
            client.post(server.url, json=object())

    def in_requests():
        made = session()
        for scheme in ["http://"] + ["https://"] * (client == "requests"):
            made.mount(scheme, requests.adapters.HTTPAdapter())
        made.post(server.url)

    executor = {
        "httpx": in_httpx,
        "httpx with a proxy": lambda: in_httpx(transport=Transport(verify=TLS), proxy=server.url),
    }.get(client, in_requests)
    server.replies.append(answer(303, Location="shop://paid"))
    call.doubts(executor, (TypeError, requests.exceptions.InvalidSchema))
    assert len(server.seen) == 1


@pytest.mark.parametrize("has_sent", [False, True], ids=["no word", "after a send"])
def test_a_bad_header_is_a_doubt_unless_it_is_the_whole_attempt(call, send, server, has_sent):
    def executor():
        if has_sent:
            send(server.url)
        send(server.url, headers={"Token": f"{SECRET}\n"})

    call.options = {"integrated_only": has_sent}
    call.doubts(executor)


def test_a_body_that_breaks_off_after_the_headers_is_a_doubt(call, server):
    client = httpx.Client(transport=Transport(verify=TLS))
    headers = {"Content-Length": "9"}
    call.doubts(lambda: client.post(server.url, content=iter([b"5"]), headers=headers), Exception)


def test_a_doubt_keeps_the_status_and_not_the_text(call, send, server):
    plain = httpx.Client(verify=TLS, trust_env=False)
    for executor, message in (
        (lambda: plain.post(server.url).raise_for_status(), "HTTPStatusError"),
        (lambda: send(server.url).json()["id"], "KeyError"),
        (lambda: aws(server.url).invoke(FunctionName="bill"), "ClientError"),
    ):
        call.key += "-next"
        server.replies.append(answer(502, {"error": SECRET}))
        call.doubts(executor, Exception)
        assert last_message(call) == f"{message} (status 502)"
