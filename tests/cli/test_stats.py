"""`stats`, and the filters of `list` that lead from a count to its keys."""

import json
import shlex
from contextlib import closing

import pytest

from tests.cli.test_reading import put, view
from tests.resources.by_hand import EffectWriter
from tests.support.space import Space

MAIL = {"spec.action": "mail.send"}


@pytest.fixture(scope="module")
def shop(cluster, tmp_path_factory):
    with closing(Space(cluster, tmp_path_factory.mktemp("shop"))) as space:
        space.policy("mail", actions=["mail.*"], mode="Observe")
        space.policy("pay", actions=["pay.refund"])
        writer = EffectWriter(space)
        counted = {"wouldReplay": 2, "wouldRefuse": {"Mismatch": 1, "DeniedByRule": 3}}
        denied = MAIL | {"spec.attempt.wouldRefuse": "DeniedByRule"}
        put(writer, "repeated", "COMMITTED", 1, denied | {"status.observed": counted})
        put(writer, "denied", "FAILED", 2, denied)
        lately = {"wouldReplay": 1, "lastCallAt": "2020-02-01T00:00:00Z"}
        seeded = {"spec.attempt.argumentsDigest": "any", "status.observed": lately}
        put(writer, "seeded", "COMMITTED", 3, MAIL | seeded)
        put(writer, "lapsed", "EXECUTING", 4)
        put(writer, "orphan", "COMMITTED", 5, {"spec.action": "sms.send"})
        yield space


def test_the_table_counts_by_action_and_says_which_is_not_protected(shop):
    done = view(shop, "stats")

    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "ACTION MODE COMMITTED FAILED AMBIGUOUS EXECUTING PENDING SEEDED WOULD-REPLAY WOULD-REFUSE",
        "mail.send Observe 2 1 0 0 0 1 3 6",
        "pay.refund Enforce 0 0 1 0 0 0 0 0",
        "sms.send <none> 1 0 0 0 0 0 0 0",
        "",
        "ACTION REASON WOULD-REFUSE",
        "mail.send DeniedByRule 5",
        "mail.send Mismatch 1",
    ]
    _, warning, replays, _ = done.stderr.splitlines()
    assert "not protected" in warning
    _, *rows = view(shop, *shlex.split(replays.partition("kubeffect ")[2])).stdout.splitlines()
    assert [(row.split()[0], *row.split()[-2:]) for row in rows] == [
        ("repeated", "2", "DeniedByRule=4,Mismatch=1"),
        ("seeded", "1", "0"),
    ]


def test_an_old_effect_that_was_called_lately_counts_as_recent(shop):
    flags = ("--action", "mail.*", "--since", "2020-01-20T00:00:00Z", "-o", "json")
    idle = dict.fromkeys(("FAILED", "AMBIGUOUS", "EXECUTING", "PENDING_APPROVAL"), 0)

    assert json.loads(view(shop, "stats", *flags).stdout) == [
        {
            "namespace": shop.name,
            "action": "mail.send",
            "mode": "Observe",
            "states": {"COMMITTED": 1, **idle},
            "givenUp": 0,
            "seeded": 1,
            "wouldReplay": 1,
            "wouldRefuse": 0,
            "wouldRefuseByReason": {},
        }
    ]


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        ("--would-refuse", ["repeated", "denied"]),
        ("--would-refuse mismatch", ["repeated"]),
        ("--seeded", ["seeded"]),
    ],
)
def test_list_gives_the_keys_behind_a_count(shop, flags, keys):
    listed = json.loads(view(shop, "list", *flags.split(), "-o", "json").stdout)
    assert [item["spec"]["key"] for item in listed["items"]] == keys


def test_a_mistyped_namespace_has_no_counts(shop):
    done = shop.kubeffect("stats", "-n", "shpo", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "no namespace shpo" in done.stderr
