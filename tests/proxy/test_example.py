"""`make proxy`, and what the example's Node program does with the replies that the story lacks."""

import os
import re
import subprocess
import sys

import psutil
import pytest

from examples.proxy.local.billing import Billing, order, secret
from examples.proxy.local.fake_stripe import DECLINED_CARD
from tests.docs.pages import ROOT, blocks, read
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(400)


@pytest.mark.parametrize(
    "url", ["", pytest.param("postgresql://127.0.0.1:1/not-ours", marks=pytest.mark.slow)]
)
def test_each_charge_is_made_once_through_the_proxy_and_twice_without_it(tmp_path, url):
    done = subprocess.run(
        [sys.executable, "-m", "examples.proxy"],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(tmp_path), "KUBEFFECT_DATABASE_URL": url},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert ("The records are rows" in done.stdout) is bool(url)
    charges = [int(n) for n in re.findall(r"^  \d+ .*? (\d)   ", done.stdout, re.MULTILINE)]
    assert (charges[:7], charges[7:]) == ([1, 2, 2, 0, 1, 2, 2], [1, 1, 1, 0, 1, 1, 1])
    (quoted,) = blocks(read("examples/proxy/README.md"), "text")
    assert quoted in done.stdout
    folders = (each.info["cwd"] or "" for each in psutil.process_iter(["cwd"]))
    assert not [folder for folder in folders if folder.startswith(str(tmp_path))]
    assert not list(tmp_path.glob("kubeffect-*"))


@pytest.fixture(scope="module")
def billing(served):
    with Billing(served.directory / "billing") as billing:
        billing.open()
        served.kubectl(*secret())
        served.kubectl("apply", "--filename", billing.directory / "policy.yaml")
        billing.use({k: v for k, v in served.environment().items() if k.startswith("KUBE")})
        billing.start_proxy()
        yield billing


def run(billing, *orders):
    billing.place(*orders)
    billing.finish(billing.start_program())
    return list(billing.states().values())


@pytest.mark.slow
def test_a_rate_limit_is_retried_and_an_invalid_or_changed_order_is_left_for_review(billing):
    billing.stripe.faults |= {"limited": 429, "invalid": 400}

    assert run(billing, order("limited"), order("invalid")) == ["paid", "review"]
    assert run(billing, order("limited", cents=1)) == ["review"]

    assert "422 mismatch" in billing.output()
    assert [billing.stripe.requests.count(each) for each in ("limited", "invalid")] == [2, 1]


@pytest.mark.slow
def test_a_second_card_is_found_beside_the_declined_one_and_no_client_secret_is_stored(
    billing, served
):
    assert run(billing, order("twice", card=DECLINED_CARD)) == ["declined"]
    billing.stripe.faults["twice"] = "lose reply"
    later = [order(f"later{number}") for number in range(3)]  # They push it off the first page.

    assert run(billing, order("twice"), *later) == ["paid"] * 4

    assert billing.stripe.charges("twice") == 1
    assert "_secret_" not in served.kubeffect("export").stdout


@pytest.mark.slow
@pytest.mark.parametrize("status", [500, 424])
def test_a_charge_that_is_not_found_waits_until_a_person_frees_it(billing, served, status):
    number = f"unfound{status}"
    billing.stripe.faults[number] = status
    billing.place(order(number))
    program = billing.start_program()
    eventually(lambda: "wait (424 outcome-unknown)" in billing.output())

    assert served.reconcile(f"charge:{number}")["reason"] == "AbsentSoFar"
    assert billing.stripe.requests.count(number) == 1

    served.resolve(f"charge:{number}", "FAILED")
    billing.finish(program)
    assert (billing.states(), billing.stripe.charges(number)) == ({number: "paid"}, 1)


@pytest.mark.slow
def test_a_denied_order_is_closed_and_never_sent(billing, served):
    billing.place(order("large", cents=90000))
    program = billing.start_program()
    eventually(lambda: "wait (423 awaiting-approval)" in billing.output())

    served.kubeffect("deny", "charge:large", "--attempt=1", "--reason=too much", role="approver")

    billing.finish(program)
    assert billing.states() == {"large": "declined"}
    assert "large" not in billing.stripe.requests


@pytest.mark.slow
def test_an_order_whose_doubt_is_given_up_is_left_for_review(billing, served):
    billing.stripe.faults["lost"] = 500
    billing.place(order("lost"))
    program = billing.start_program()
    eventually(lambda: "wait (424 outcome-unknown)" in billing.output())

    served.kubeffect("resolve", "charge:lost", "--unknown", "--reason=no trace", role="resolver")

    eventually(lambda: billing.output().count("order lost:") == 2)
    assert "order lost: review" in billing.output()
    billing.finish(program)
    assert billing.stripe.requests.count("lost") == 1


@pytest.mark.slow
def test_the_curl_script_succeeds_only_for_a_charge_that_was_made(billing):
    billing.place()
    billing.stripe.faults |= {"refused": 402, "unknown": 500}

    numbers = ("made", "made", "refused", "unknown")
    assert [billing.start_curl(number).wait() for number in numbers] == [0, 0, 1, 1]
    assert billing.output().split() == ["200", "208", "402", "424"]
