"""Every page and state passes axe, light on a desktop and dark on a phone, and fits the phone.

KUBEFFECT_TEST_SCREENSHOTS names a directory for a picture of each.
"""

import os
import threading
from contextlib import closing, suppress

import pytest
from playwright.sync_api import expect

from kubeffect.core.effects.history import Reason
from kubeffect.inbox.labels import HEADLINES
from tests.inbox.sites import keys_on
from tests.support import inbox as inboxes
from tests.support.browser import DESKTOP, PHONE, too_wide, violations
from tests.support.pages import Visitor
from tests.support.provider import Provider
from tests.support.refunds import Refunds
from tests.support.waiting import eventually

LONG = "pay_" + "0123456789abcdef" * 40
ODD = " <b>مرحبا</b> \u202egpj.exe\t🧾 é̈̃ "


@pytest.fixture(scope="module")
def refunds(served):
    with closing(Provider()) as provider:
        refunds = Refunds(served, provider)
        refunds.doubt("pay_1040", {"order": 1040, "ticket": "T-2291"})
        refunds.request("pay_1041")
        refunds.conflict("pay_1042")
        refunds.doubt(LONG, {"trail": "x" * 300}, note="y" * 400)
        refunds.doubt(ODD)
        refunds.silent("receipt:1043")
        yield refunds


@pytest.fixture(scope="module")
def inbox(served, refunds):
    served.kubeconfig("resolver")
    served.grant("resolver", "approver")
    with closing(inboxes.start(served, "resolver")) as inbox:
        with closing(Visitor(inbox)) as person:
            eventually(lambda: len(keys_on(person.open("/"))) == 6)
        yield inbox


@pytest.fixture
def visit(tabs):
    """The page takes itself for hidden, so that no refresh changes it under axe.

    One that shows progress does not: a busy machine may put it before any queue or preview.
    """

    def visit(link):
        page = tabs.open("about:blank")
        page.add_init_script("""Object.defineProperty(document, "hidden", {
            get: () => !(window.isWatched ?? document.querySelector("progress")),
        })""")
        page.goto(link)
        return page

    return visit


def refresh_once(page):
    """As when one comes back to its tab."""
    page.evaluate("""() => {
        window.isWatched = true;
        document.dispatchEvent(new Event("visibilitychange"));
        delete window.isWatched;
    }""")


@pytest.fixture
def page(visit, inbox):
    return visit(inbox.link)


@pytest.fixture
def audit(axe):
    def audit(page, name, words):
        """`words` show that the page is in the state that was meant."""
        expect(page.get_by_text(words).filter(visible=True).first).to_be_visible()
        page.wait_for_load_state()  # The words may come before the style sheet.
        for scheme, size in (("dark", PHONE), ("light", DESKTOP)):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size(size)
            if directory := os.environ.get("KUBEFFECT_TEST_SCREENSHOTS"):
                page.screenshot(path=f"{directory}/{name}-{scheme}.png", full_page=True)
            assert violations(page, axe) == [], (name, scheme)
            assert too_wide(page) == [], (name, scheme)

    return audit


def test_the_checks_can_fail(page, tabs, axe):
    page.set_viewport_size(PHONE)
    page.evaluate("""() => {
        document.querySelector("h1").style.cssText = "color: #eee; min-width: 500px";
        document.querySelector("main").append(document.createElement("input"));
        document.body.append(Object.assign(document.createElement("script"), {text: "1"}));
    }""")
    assert {"color-contrast", "label"} <= {rule for rule, _ in violations(page, axe)}
    assert any(each.startswith("<h1") for each in too_wide(page))
    assert "Content Security Policy" in tabs.complaints.pop()


def test_the_queue(page, inbox, audit):
    page.get_by_label("Select refund:pay_1040").check()
    page.get_by_label("What happened").select_option("permanent")
    audit(page, "queue", "1 selected")
    page.goto(f"{inbox.url}/?q=nothing")
    audit(page, "queue-filtered", "Nothing in the queue matches")


def test_on_a_phone_the_tabs_share_a_line_and_the_bar_stays_in_view(page):
    page.set_viewport_size(PHONE)
    kinds = page.get_by_role("navigation", name="Kinds").get_by_role("link")
    assert len({tab.bounding_box()["y"] for tab in kinds.all()}) == 1
    page.get_by_label("Select refund:pay_1040").check()
    expect(page.get_by_label("Select receipt:1043")).not_to_be_in_viewport()
    page.get_by_label("What happened").select_option("unknown")
    expect(page.get_by_role("button", name="Preview")).to_be_in_viewport(ratio=1)


def test_a_doubt_its_stale_refusal_and_its_end(page, inbox, refunds, served, audit):
    key = refunds.doubt("pay_1050", {"order": 1050})
    page.goto(inbox.url + refunds.path(key))
    page.get_by_role("button", name="Check again").click()
    page.get_by_label("It happened", exact=True).check()
    audit(page, "doubt", "Last check")
    served.resolve(key, "AMBIGUOUS", role="resolver-2", reason="Asked the bank.\nNo answer yet.")
    page.get_by_label("Result", exact=True).fill("re_1")
    page.get_by_label("How do you know?").fill("It is in the dashboard")
    page.get_by_role("button", name="Record the decision").click()
    audit(page, "stale", "This changed while you were looking")
    page.get_by_role("button", name="Record the decision").click()
    audit(page, "settled", "Recorded: It happened")


@pytest.mark.parametrize(
    ("name", "key", "words"),
    [
        ("silent", "receipt:1043", "The call may still be sent"),
        ("conflict", "refund:pay_1042", "Settle the conflict"),
        ("approval", "refund:pay_1041", "Approved by 0 of 2"),
        ("long", f"refund:{LONG}", "What happened?"),
    ],
    ids=lambda value: value[:12],
)
def test_an_effect(page, inbox, refunds, audit, name, key, words):
    page.goto(inbox.url + refunds.path(key))
    if name == "silent":
        page.get_by_label("It did not happen", exact=True).check()
    audit(page, name, words)


def test_one_that_failed_while_it_was_open(page, inbox, refunds, served, audit):
    key = refunds.doubt("pay_1051")
    page.goto(inbox.url + refunds.path(key))
    page.get_by_label("How do you know?").fill("Half a thought")
    served.resolve(key, "FAILED", role="resolver-2")
    refresh_once(page)
    audit(page, "failed", "It was settled while you were looking")


def test_upload_preview_and_results(page, inbox, refunds, audit):
    def upload(text):
        file = {"name": "march.csv", "mimeType": "text/csv", "buffer": text.encode()}
        page.get_by_label("File").set_input_files(file)
        page.get_by_role("button", name="Preview").click()

    page.goto(f"{inbox.url}/bulk")
    upload("key,attempt,outcome,reason\nrefund:a,1,maybe,x\nrefund:b,1,failed,\n")
    audit(page, "upload", "The file cannot be used")
    key = refunds.doubt("pay_1052")
    upload(f"key,attempt,outcome,reason\n{key},1,committed,Paid out\n{LONG},1,failed,No\n")
    audit(page, "preview", "Nothing has been written yet")
    page.get_by_label("I have read the warnings").check()
    page.get_by_role("button", name="Record 1 decision").click()
    audit(page, "results", "1 recorded")


def test_looking_up_and_a_run(page, inbox, refunds, audit):
    refunds.provider.lose_replies.add("pay_1061")
    with suppress(ConnectionError), refunds.ledger.run("refund:pay_1060", profile="Demo"):
        refunds.refund("pay_1060")
        refunds.refund("pay_1061")
    page.goto(f"{inbox.url}/lookup?key=refund:none")
    audit(page, "lookup", "No record has that key")
    page.goto(f"{inbox.url}/lookup?key=refund:pay_1060")
    audit(page, "lookup-found", "A run")
    page.get_by_role("row").filter(has_text="A run").get_by_role("link").click()
    audit(page, "run", "What to do next")


def test_a_problem(page, inbox, audit):
    assert page.goto(f"{inbox.url}/?next=refund&since=yesterday").status == 404
    audit(page, "problem", "There is no such page")


def test_each_entry_of_a_history_has_a_plain_headline():
    assert set(HEADLINES) == set(Reason)


@pytest.mark.slow
def test_a_long_queue_while_it_is_read_and_then(visit, space, provider, proxy, audit):
    refunds = Refunds(space, provider)
    for number in range(51):
        refunds.doubt(f"pay_{number}")
    may_list = threading.Event()

    def hold_lists(request):
        if "/effects" in request.path:
            may_list.wait()

    proxy.before = hold_lists
    kubeconfig = str(proxy.kubeconfig(space.kubeconfig("viewer")))
    with closing(inboxes.start(space, "viewer", KUBECONFIG=kubeconfig)) as inbox:
        try:
            page = visit(inbox.link)
            audit(page, "queue-reading", "Reading the queue")
        finally:
            may_list.set()
        eventually(lambda: page.get_by_text("Page 1 of 2").is_visible() or refresh_once(page))
        expect(page.get_by_label("Action").locator("option").last).to_have_text("stripe.refund")
        page.get_by_role("link", name="Next").click()
        audit(page, "queue-paged", "51 to 51 of 51")
        proxy.before = lambda _: 503
        page.goto(inbox.url + refunds.path("refund:pay_0"))
        audit(page, "unavailable", "The records are not available")


@pytest.mark.slow
def test_an_empty_queue_that_loses_its_session(visit, space, audit):
    with closing(inboxes.start(space, "viewer")) as inbox:
        page = visit(inbox.link)
        audit(page, "queue-empty", "Nothing needs a person")
        page.context.clear_cookies()
        refresh_once(page)
        audit(page, "queue-trouble", "This page is not up to date")
        page.reload()
        audit(page, "signed-out", "You are not signed in")


@pytest.mark.slow
def test_someone_with_no_role(visit, space, audit):
    with closing(inboxes.start(space, "nobody", "-A")) as inbox:
        page = visit(inbox.link)
        audit(page, "namespace", "Choose a namespace")
        page.get_by_label("Namespace").fill(space.name)
        page.get_by_role("button", name="Open").click()
        audit(page, "forbidden", "You do not have permission")


@pytest.mark.slow
def test_progress_while_no_operator_answers(visit, space, provider, audit):
    key = Refunds(space, provider).doubt("pay_1070")
    with closing(inboxes.start(space, "resolver")) as inbox:
        page = visit(inbox.link)
        page.get_by_label(f"Select {key}").check()
        page.get_by_label("What happened").select_option("unknown")
        page.get_by_label("How do you know?").fill("Looked")
        page.get_by_role("button", name="Preview").click()
        expect(page.get_by_text("Nothing has been written yet")).to_be_visible()
        page.add_init_script("window.isWatched = false")
        page.get_by_role("button", name="Record 1 decision").click()
        audit(page, "progress", "It goes on if you leave this page")
        page.goto(inbox.url)
        page.get_by_role("link", name=key).click()
        audit(page, "waiting", "A decision waits for the operator")


@pytest.mark.slow
def test_an_inbox_that_sees_only_mirrors(visit, rows, provider, audit):
    key = Refunds(rows, provider).doubt("pay_1080")
    rows.start_operator()
    rows.current_mirror(key)
    with closing(inboxes.start(rows, "viewer", KUBEFFECT_DATABASE_URL="")) as inbox:
        page = visit(inbox.link)
        audit(page, "queue-mirrors", "This inbox sees only a part")
        page.get_by_role("link", name=key).click()
        audit(page, "mirror", "you may not say what happened")
