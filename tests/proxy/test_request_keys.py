"""The key, the idempotency key and the context that a request gives."""

import pytest

from kubeffect.core.effects.secrets import is_credential_header
from tests.support.proxy_intents import FORM, intent, refusal


def test_a_key_is_made_from_any_part():
    made = intent(
        {"order": {"id": 7}},
        item="ch%201",
        query="shop=a:b",
        fields=[("X-Event-Id", "é".encode().decode("latin-1")), ("Idempotency-Key", '"k"')],
        key="k:{body.order.id}:{path.id}:{query.shop}:{header.X-Event-ID}:{idempotencyKey}",
    )
    assert made.key == "k:7:ch 1:a%3Ab:é:k"


def test_a_number_gives_one_key_however_it_is_written():
    bodies = [b'{"id": %s}' % it for it in (b"70", b"70.0", b"7e1", b'"70"')]

    assert {intent(body, key="{body.id}").key for body in bodies} == {"70"}
    assert intent(b"id=70", FORM, key="{body.id}").key == "70"
    assert intent({"id": 2**64 + 1}, key="{body.id}").key == "18446744073709551617"


NO_KEY = [
    ({}, "does not have"),
    ([1], "does not have"),
    ({"id": None}, "does not have"),
    ({"id": ""}, "does not have"),
    ({"id": True}, "as text or a number"),
    ({"id": ["a"]}, "as text or a number"),
    ({"id": {"a": 1}}, "as text or a number"),
    (b'{"id": 1e99999}', "usable size"),
    ({"id": "undefined"}, "missing value"),
    ({"id": "[object Object]"}, "missing value"),
    ({"id": "a "}, "a space"),
    ({"id": "a\u200b"}, "U+200B"),
    ({"id": "\ud800"}, "surrogate"),
    ({"id": "a" * 5000}, "the limit"),
]


@pytest.mark.parametrize(("body", "why"), NO_KEY, ids=range(len(NO_KEY)))
def test_what_identifies_nothing_makes_no_key(body, why):
    said = refusal(body, key="pay:{body.id}")
    assert said.startswith("no-key")
    assert why in said


def test_a_repeated_part_makes_no_key():
    assert "once" in refusal(query="id=1&id=2", key="{query.id}")
    assert "once" in refusal(fields=[("X-Id", "1"), ("X-Id", "2")], key="{header.X-Id}")


@pytest.mark.parametrize(
    ("sent", "key"),
    [("a-1", "a-1"), ('"a-1"', "a-1"), (r'"a\"b\\"', 'a"b\\'), ("a b", "a b"), ("k" * 255,) * 2],
)
def test_an_idempotency_key_is_quoted_or_bare(sent, key):
    made = intent(fields=[("Idempotency-Key", sent)], key="{idempotencyKey}")
    assert (made.key, made.idempotency.adopted) == (key, key)


@pytest.mark.parametrize(
    "sent", [[""], ['""'], ['"a'], ['"a"b'], [r'"\a"'], ['" a"'], ["é"], ["k" * 256], ["a", "a"]]
)
def test_a_bad_idempotency_key_is_refused(sent):
    said = refusal(fields=[("Idempotency-Key", each) for each in sent])
    assert said.startswith("unreadable-request: Send one Idempotency-Key")


def test_an_idempotency_key_is_needed_only_for_a_key():
    assert intent().idempotency.adopted is None
    assert "needs the header Idempotency-Key" in refusal(key="{idempotencyKey}")


def test_the_context_is_no_part_of_the_request():
    made = intent(context='{"agent": "a", "order": 42}')
    assert (made.context, made.identity) == ({"agent": "a", "order": 42}, intent().identity)


BAD_CONTEXTS = ["a", "[]", "{}, {}", '{"a": NaN}', '{"a": "\xe9"}', f'{{"a": "{"a" * 2048}"}}']


@pytest.mark.parametrize("context", [*BAD_CONTEXTS, "[" * 30_000], ids=lambda it: it[:12])
def test_a_bad_context_is_refused(context):
    said = refusal(context=context)
    assert said.startswith("unreadable-request")
    assert "ontext" in said


CREDENTIALS = [
    "Authorization",
    "Cookie",
    "X-Api-Key",
    "Private-Token",
    "X-Auth",
    "X-Auth-Key",
    "Ocp-Apim-Subscription-Key",
    "X-Goog-IAP-JWT-Assertion",
    "DD-APPLICATION-KEY",
    "X-Session-Id",
]
OTHERS = ["X-Auth-Request-User", "X-Authenticated-User", "X-Idempotency-Token", "X-Partition-Key"]


@pytest.mark.parametrize("name", CREDENTIALS + OTHERS)
def test_a_credential_is_kept_from_keys(name):
    assert is_credential_header(name) is (name in CREDENTIALS)
    assert (name.lower() in intent(fields=[(name, "a")]).named["header"]) is (name in OTHERS)
