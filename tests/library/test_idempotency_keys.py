"""The idempotency key that each attempt sends."""

from decimal import Decimal
from uuid import UUID

import pytest

import kubeffect
from kubeffect import InvalidCall, NotExecuted
from kubeffect.core.effects.history import LISTED_ATTEMPTS
from tests.library.shop import new_key

ADOPTED = {"idempotency_key": "refund-{payment}"}


def attempt(shop, amount=100, error=NotExecuted, **options):
    """One attempt that ends in `error`, and the key that the provider got with it."""

    def send():
        shop.provider.send("keys", key=kubeffect.current().idempotency_key)
        raise error

    with pytest.raises(error):
        shop.refund(amount, before=send, **options)
    key = shop.provider.writes[-1]["key"]
    assert shop.ledger.get(shop.key).idempotency_key == key
    return key


def doubt(shop, amount=100, resolution=None, **options):
    key = attempt(shop, amount, TimeoutError, **options)
    shop.resolve("FAILED", attempt=shop.ledger.get(shop.key).attempt, **(resolution or {}))
    return key


def test_no_refusal_changes_an_adopted_key(shop):
    keys = {attempt(shop, **ADOPTED) for _ in range(LISTED_ATTEMPTS + 2)}
    assert keys == {f"refund-{shop.key}"}


@pytest.mark.parametrize("earlier", [0, LISTED_ATTEMPTS + 1])
def test_other_arguments_get_a_suffix_and_the_first_get_their_key_back(shop, earlier):
    for _ in range(earlier):
        attempt(shop, **ADOPTED)
    first, other, again, third, back = (attempt(shop, n, **ADOPTED) for n in (100, 5, 5, 6, 100))
    assert first == back == f"refund-{shop.key}"
    assert other == again != third
    assert other.startswith(f"{first}-")
    assert third.startswith(f"{first}-")


@pytest.mark.parametrize("options", [{}, ADOPTED])
@pytest.mark.parametrize("earlier", [0, LISTED_ATTEMPTS + 1])
def test_after_a_doubt_only_the_same_arguments_keep_the_key(shop, options, earlier):
    for _ in range(earlier):
        attempt(shop, 1, **options)
    doubted = doubt(shop, **options)
    assert attempt(shop, **options) == doubted
    assert attempt(shop, 5, **options) != doubted
    assert attempt(shop, **options) == doubted


@pytest.mark.parametrize("options", [{}, ADOPTED])
def test_a_key_that_a_person_gave_up_never_comes_back(shop, options):
    attempt(shop, **options)
    attempt(shop, 5, **options)
    old = doubt(shop, resolution={"newIdempotencyKey": True}, **options)
    assert old not in [attempt(shop, amount, **options) for amount in (5, 100, 100)]


def test_a_release_that_adopts_a_key_sends_it_unless_ours_may_be_in_use(shop):
    attempt(shop)
    assert attempt(shop, **ADOPTED) == f"refund-{shop.key}"

    shop.key = new_key()
    ours = doubt(shop)
    assert attempt(shop, **ADOPTED) == ours


def test_uuids_are_of_version_4_and_change_as_our_keys_do(shop):
    options = {"idempotency_format": "uuid"}
    keys = [attempt(shop, **options), doubt(shop, **options), attempt(shop, **options)]
    keys.append(attempt(shop, 5, **options))
    assert [str(UUID(key)) for key in keys] == keys
    assert {UUID(key).version for key in keys} == {4}
    assert (len(set(keys)), keys[1]) == (3, keys[2])


def test_a_suffix_fits_on_the_longest_key(shop):
    options = {"idempotency_key": "{payment:x>255}"}
    first, other = attempt(shop, **options), attempt(shop, 5, **options)
    assert (len(first), len(other), first == other) == (255, 255, False)


@pytest.mark.parametrize(
    ("template", "order", "sent"),
    [
        ("charge-{order}", "eu:7%", "charge-eu:7%"),
        ("charge-{order:06d}", 7, "charge-000007"),
        ("{order}{order}", Decimal("1.50"), "1.501.50"),
        ("{{{order.id}}}", {"id": UUID(int=1)}, "{00000000-0000-0000-0000-000000000001}"),
    ],
)
def test_an_adopted_key_is_spelled_as_an_f_string_spells_it(ledger, template, order, sent):
    @ledger.protect("shop.charge", key="{request}", idempotency_key=template)
    def charge(request, order):
        return kubeffect.current().idempotency_key

    assert charge(new_key(), order) == sent


def test_beside_a_plain_key_it_is_plain_too(ledger):
    def charge():
        return kubeffect.current().idempotency_key

    assert ledger.call("shop.charge", charge, key=new_key(), idempotency_key="{a}") == "{a}"


@pytest.mark.parametrize(
    "options",
    [
        {"idempotency_key": "the-same-for-all"},
        {"idempotency_key": "{missing}"},
        {"idempotency_key": "{payment!r}"},
        {"idempotency_key": "{payment:d}"},
        {"idempotency_key": "{payment}\r\nX-Other: 1"},
        {"idempotency_key": "{payment:x>256}"},
        {"idempotency_key": 7},
        {"idempotency_format": "UUID4"},
    ],
)
def test_a_key_that_cannot_be_sent_is_refused_before_anything_runs(shop, options):
    with pytest.raises(InvalidCall, match="idempotency"):
        shop.refund(**options)
    assert (shop.sent, shop.status) == (0, {})
