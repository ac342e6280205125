"""`evidence -f`, and the settlement recipe that feeds it."""

import io
import json
import os
import subprocess
import sysconfig

import pytest

import kubeffect
from kubeffect.engine.context import LedgerContext
from kubeffect.services.evidence import many, rows
from kubeffect.services.table import InvalidTable
from kubeffect.store.target import Target
from tests.docs.pages import ROOT, blocks, read, section

GUIDE = read("docs/guides/evidence.md")


@pytest.fixture
def refund(space, provider):
    space.policy(record=["payment", "amount"])

    @space.ledger().protect("payments.refund", key="refund:{payment}")
    def refund(payment, amount=4200):
        return provider.send(payment, amount=amount)["id"]

    return refund


@pytest.fixture
def doubt(refund, provider, space):
    """Gives its idempotency key."""

    def doubt(payment, amount=4200):
        provider.lose_replies.add(payment)
        with pytest.raises(ConnectionError):
            refund(payment, amount)
        provider.lose_replies.clear()
        return space.effect(f"refund:{payment}")["spec"]["attempt"]["idempotencyKey"]

    return doubt


def evidence(space, text, *flags, role="settler"):
    arguments = ("evidence", "-f", "-", "--source", "bank", *flags)
    return space.kubeffect(*arguments, stdin=text, role=role, check=False)


def pushes(text):
    return [row.push for row in rows.read(io.BytesIO(text.encode()), "shop", "bank", None).rows]


def test_each_row_does_what_the_dry_run_said_and_an_unknown_key_stops_no_other(
    space, provider, refund, doubt
):
    paid, *_ = map(doubt, ("paid", "refused", "missing", "other", "twice"))
    text = f"""key,idempotencyKey,observed,arguments.amount,result,finality_ref
        refund:nobody,,present,,,
        ,{paid},present,4200.00,re_1,
        ,unheard-of,present,,,
        refund:refused,,absent,,,no-77
        refund:missing,,absent,,,N/A
        refund:other,,present,9900,,
        refund:twice,,present,,,
        refund:twice,,absent,,,no-78
        refund:paid,,present,4200,re_1,
    """
    before = space.kubectl("get", "effects", "-o", "json").stdout

    dry = evidence(space, text, "--dry-run")
    assert space.kubectl("get", "effects", "-o", "json").stdout == before
    done = evidence(space, text)

    assert dry.stdout.replace(" (dry run: nothing was written)", "") in done.stdout
    assert (dry.returncode, done.returncode) == (1, 1)
    tally = "2 committed, 1 failed, 1 unchanged, 1 inconclusive, 2 in conflict, 2 not recorded."
    assert tally in done.stdout
    assert "line 2: refund:nobody: not recorded. " in done.stdout
    assert "line 4: not recorded. No call" in done.stdout
    records = {record.key: record for record in space.ledger().list()}
    assert {key: (each.state, each.attention) for key, each in records.items()} == {
        "refund:paid": ("COMMITTED", None),
        "refund:refused": ("FAILED", None),
        "refund:missing": ("AMBIGUOUS", "OutcomeUnknown"),
        "refund:other": ("AMBIGUOUS", "Conflict"),
        "refund:twice": ("COMMITTED", "Conflict"),
    }
    evidence(space, text)
    assert {record.key: record for record in space.ledger().list()} == records
    assert (refund("paid"), provider.count("paid")) == ("re_1", 1)
    shown = space.kubeffect("show", "refund:paid").stdout
    assert "evidence from bank found it at the provider" in shown
    assert f"pushed by {space.name}:settler" in shown


def test_a_refusal_never_frees_a_key_that_another_row_speaks_for(space, doubt):
    doubt("a"), doubt("b")
    text = """key,observed,finality_ref,arguments.amount
        refund:a,absent,no-1,
        refund:b,absent,no-2,
        refund:a,present,,4200
        refund:b,present,,4200 EUR
    """

    done = evidence(space, text)

    assert "line 3: refund:b: not recorded. Line 5 " in done.stdout
    for key in ("refund:a", "refund:b"):  # Even for a moment, in which a resumer would pay again.
        assert "FAILED" not in [entry["state"] for entry in space.status(key)["history"]]


def test_a_bad_row_or_a_missing_role_writes_nothing(space, doubt):
    doubt("a")
    good = "key,observed\nrefund:a,present\n"

    bad = evidence(space, f"{good}refund:b,paid\n")
    forbidden = evidence(space, good, "--dry-run", role="viewer")

    assert (bad.returncode, forbidden.returncode) == (1, 1)
    assert "line 3: observed must be one of" in bad.stderr
    assert "kubeffect-settler" in forbidden.stderr
    assert space.status("refund:a")["state"] == "AMBIGUOUS"


def test_a_title_in_capitals_is_compared_and_text_for_a_number_raises_no_conflict(space, doubt):
    for payment in "abc":
        doubt(payment)
    text = """KEY,OBSERVED,ARGUMENTS.AMOUNT,arguments.payment
        refund:a,PRESENT,4200,a
        refund:b,PRESENT,1,b
        refund:c,PRESENT,4200 EUR,c
    """

    done = evidence(space, text)

    assert "1 committed, 1 in conflict, 1 not recorded" in done.stdout
    assert "line 4: refund:c: not recorded. arguments.AMOUNT must be a number" in done.stdout


def test_a_row_under_a_live_lease_is_kept_and_shown(space):
    def pay():
        said.append(evidence(space, '{"key": "a", "observed": "present"}').stdout)
        said.append(space.kubeffect("show", "a").stdout)
        raise TimeoutError

    said = []
    space.policy()
    with pytest.raises(TimeoutError):
        space.ledger().call("pay", pay, key="a")

    assert "1 kept for a running call" in said[0]
    assert "The provider says that it happened" in said[1]
    assert space.status("a")["state"] == "COMMITTED"


def test_a_row_costs_one_read_and_one_write(space, proxy, doubt):
    lines = [
        json.dumps({"idempotency_key": doubt(str(n)), "observed": "present"}) for n in range(25)
    ]
    found = rows.read(io.BytesIO("\n".join(lines).encode()), space.name, "bank", None).rows
    target = Target(kubeconfig=str(proxy.kubeconfig(space.kubeconfig("settler"))))

    results = list(many.write(LedgerContext(target, space.name), found, dry_run=False))

    assert [result.outcome for result in results] == ["committed"] * 25
    assert sum(request.writes_effect for request in proxy.requests) == 25
    assert len(proxy.requests) <= 2 * 25 + 5


def test_the_references_two_spellings_of_a_row_agree():
    page = section(read("docs/reference/formats.md"), "Evidence files")
    (in_csv, refusal), (in_json,) = (pushes(blocks(page, kind)[0]) for kind in ("csv", "json"))

    assert vars(in_csv) == vars(in_json) | {"arguments": {"amount": "4200"}}
    assert refusal.finality_ref == "rejection-77"


@pytest.mark.parametrize(
    "filler", ["", " ", "-", "NULL", "n/a", "None", "pending", "TBD", "<none>", False, 0, None, {}]
)
def test_a_filler_is_no_refusal(filler):
    (push,) = pushes(json.dumps({"key": "a", "observed": "absent", "finalityRef": filler}))
    assert push.finality_ref is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('key,observed,arguments.amount\na,present,"4,200.75"', "line 2: .* formatted number"),
        ("key;observed;arguments.amount\na;present;42,50", "formatted number"),
        ("key,observed,arguments.amount\na,present,$42", "formatted number"),
        ("key,observed,finality_ref\na,absent,#REF!", "spreadsheet"),
        ("key,observed,arguments\na,present,42", "JSON object"),
        ("key,observed,arguments\na,present,{amount}", "not valid JSON"),
        ("key,observed,namespace\na,present,bank", "Pass -n"),
        ("key,observed,strength\na,present,high", "strength must be one of"),
        ("key,observed\n,present", "give a key"),
        ("key,observed,arguments.amount\nTotal,,99", "such as a total"),
        ("key,status\na,present", "header"),
        ('{"key": "a", "observed": "present", "amount": 1}', "the field 'amount'"),
        (
            '{"key": "a", "observed": "present", "arguments": {"n": 1}, "arguments.n": 2}',
            "Keep one",
        ),
    ],
)
def test_a_row_that_could_be_misread_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidTable, match=cause):
        pushes(text)


def test_a_settlement_file_settles_only_what_it_lists(space, provider, refund, doubt, tmp_path):
    paid, refused = doubt("pay_1"), doubt("pay_2", 1550)
    twice, queued, returned, _ = map(doubt, ("twice", "queued", "returned", "unlisted"))
    text = blocks(GUIDE, "csv")[0].replace("5f1c9a", paid).replace("b07e44", refused)
    (tmp_path / "day.csv").write_text(
        f"{text}re_3,refund,{twice},twice,42.00,settled\nre_4,refund,{twice},twice,42.00,settled\n"
        f"re_5,refund,{queued},queued,42.00,rejected\nre_6,refund,{queued},queued,42.00,pending\n"
        f"re_7,refund,{returned},returned,42.00,settled\n"
        f"re_7,refund,{returned},returned,42.00,rejected\n"
    )
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.defpath])
    environment = space.environment("settler") | {"PATH": path, "FILE": str(tmp_path / "day.csv")}

    for _ in range(2):
        script = ["bash", "-ec", blocks(GUIDE, "sh")[0]]
        subprocess.run(script, cwd=ROOT / "examples/recipes", env=environment, check=True)

    assert (refund("pay_1"), provider.count("pay_1")) == ("re_1", 1)
    assert space.status("refund:pay_2")["state"] == "FAILED"
    assert space.status("refund:twice")["attention"] == "Conflict"
    for payment in ("twice", "queued", "returned", "unlisted"):
        with pytest.raises(kubeffect.AmbiguousEffect):
            refund(payment)
        assert provider.count(payment) == 1
