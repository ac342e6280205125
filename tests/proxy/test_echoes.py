"""Which replies are kept out of the record, because they hold a credential."""

import base64
import gzip
import html
import json
from urllib.parse import quote

import pytest

from kubeffect.proxy.messages import Reply, Request
from kubeffect.proxy.replays import NotStored, to_result

SECRET = "sk/live+9f&=="


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def stored(body, sent=(), own=(), query=""):
    reply = Reply(201, list(own), body if isinstance(body, bytes) else body.encode())
    return to_result(reply, Request("POST", "/", query, list(sent), b""), None)


BEARER = [("authorization", f"Bearer {SECRET}")]
PLACES = {
    "a bearer token": {"sent": BEARER},
    "a key": {"sent": [("x-api-key", SECRET)]},
    "a password": {"sent": [("authorization", basic(f"shop:{SECRET}"))]},
    "a key as the user": {"sent": [("authorization", basic(f"{SECRET}:"))]},
    "a cookie": {"sent": [("cookie", f'lang=en; sid="{SECRET}"')]},
    "an escaped cookie": {"sent": [("cookie", f"sid={quote(SECRET)}")]},
    "a new cookie": {"own": [("set-cookie", f"sid={SECRET}; Path=/")]},
    "a query": {"query": f"a=1&api_key={quote(SECRET)}"},
}
SPELLINGS = {
    "PHP's JSON": json.dumps(SECRET).replace("/", "\\/"),
    "Java's JSON": json.dumps(SECRET).replace("=", "\\u003d").replace("+", "\\u002B"),
    "a URL": quote(SECRET),
    "a URL in lower case": quote(SECRET, safe="").lower(),
    "HTML": html.escape(SECRET),
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_a_credential_is_known_wherever_it_came(place):
    assert "re_1" in stored('{"id": "re_1"}', **place)
    with pytest.raises(NotStored, match="holds a credential"):
        stored(f'{{"seen": "{SECRET}"}}', **place)


@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
def test_it_is_found_however_it_is_escaped(spelling):
    with pytest.raises(NotStored, match="holds a credential"):
        stored(spelling, BEARER)


@pytest.mark.parametrize(
    ("body", "own"),
    [
        (b"\xff" + SECRET.encode(), []),
        (gzip.compress(SECRET.encode()), [("content-encoding", "gzip")]),
        (b"", [("location", f"/refunds/1?key={quote(SECRET)}")]),
    ],
    ids=["binary", "compressed", "a header"],
)
def test_it_is_found_in_any_part_that_is_stored(body, own):
    with pytest.raises(NotStored, match="holds a credential"):
        stored(body, BEARER, own)


@pytest.mark.parametrize(
    "body",
    [
        '{"id": "pi_1", "client_secret": "pi_1_secret_2"}',
        '{"token":"0123456789"}',
        '{"user": {"apiKey" : "0123456789"}}',
        '{"id_token": "0123456789"}',
        '{"url": "https://example.com/in?token=0123456789"}',
        "scope=all&access_token=0123456789",
        "<SecretAccessKey>0123456789</SecretAccessKey>",
    ],
)
def test_one_that_the_reply_hands_out_is_known_by_its_name(body):
    with pytest.raises(NotStored, match="holds a credential"):
        stored(body)


def test_a_name_that_only_resembles_a_credentials_is_stored():
    names = ("nextPageToken", "client_token", "secretary", "idempotency_key", "paid_token")
    body = dict.fromkeys(names, "0123456789") | {"client_secret": None, "password": "", "id": "1"}

    assert "0123456789" in stored(json.dumps(body))


def test_what_only_stands_beside_a_credential_is_stored():
    sent = [("authorization", basic(f"account-1234:{SECRET}")), ("cookie", "lang=en")]
    own = [("set-cookie", "sid=0123456789; Domain=example.com")]

    assert "account-1234" in stored("account-1234 of example.com, in en", sent, own)


@pytest.mark.parametrize("body", ["&#" + "9" * 5000 + ";", "\\ud800 \\u12 %zz %"], ids=len)
def test_a_broken_escape_is_no_obstacle(body):
    result = stored(body, [("authorization", "Basic é"), ("x-token", "Basic a")])

    assert json.loads(result)["kubeffect.io/reply"]["body"] == body
