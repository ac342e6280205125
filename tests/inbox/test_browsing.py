"""What a person does in the page, in Chromium, and what the application then gets."""

import csv
import io
import re
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import httpx
import pytest
from playwright.sync_api import expect

from kubeffect.services.table import MAX_BYTES
from tests.support import inbox as inboxes
from tests.support.browser import follow, refresh_until
from tests.support.provider import Provider
from tests.support.refunds import Refunds
from tests.support.waiting import eventually

NOT_LINUX = "from kubeffect.inbox.signin import link; link.account_of = lambda *_: None"


@pytest.fixture(scope="module")
def refunds(served):
    with closing(Provider()) as provider:
        yield Refunds(served, provider)


@pytest.fixture(scope="module")
def inbox(served):
    served.kubeconfig("resolver")
    served.grant("resolver", "approver")
    with closing(inboxes.start(served, "resolver")) as inbox:
        yield inbox


@pytest.fixture
def page(tabs, inbox):
    return tabs.open(inbox.link)


def link(page, key):
    return page.get_by_role("link", name=key, exact=True)


def search(page, words, last_key):
    """Each test has a word of its own. The queue may learn of a call a moment late."""
    page.get_by_label("Search").fill(words)
    expect(page).to_have_url(re.compile(f"q={words}"))
    refresh_until(page, link(page, last_key))


def tab_to(page, target):
    for _ in range(30):
        page.keyboard.press("Tab")
        if target.and_(page.locator(":focus")).count():
            return
    pytest.fail(f"Tab does not reach {target}")


def test_a_whole_decision_by_keyboard_leads_on_to_the_next(page, refunds):
    skipped, first, _, last = map(refunds.doubt, ("keys_0", "keys_1", "other", "keys_2"))
    refresh_until(page, link(page, last))
    page.keyboard.type("/keys_")
    expect(page).to_have_url(re.compile("q=keys_"))
    expect(link(page, "refund:other")).to_be_hidden()
    tab_to(page, link(page, skipped))
    page.keyboard.press("ArrowDown")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(first)
    tab_to(page, page.get_by_label("It happened", exact=True))
    for keys in (" ", "re_77", "", "Seen in the dashboard"):
        page.keyboard.type(keys)
        page.keyboard.press("Tab")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_text("Recorded: It happened")).to_be_visible()
    assert refunds.refund("keys_1") == "re_77"
    assert refunds.provider.count("keys_1") == 1

    following = page.get_by_role("link", name="Next in the queue")
    tab_to(page, following)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(last)
    following.click()
    expect(page.get_by_text("That was the last one")).to_be_visible()
    expect(page.get_by_label("Search")).to_have_value("keys_")


def test_a_decision_with_scripts_off(page, tabs, inbox, refunds):
    key, other = refunds.doubt("plain_1"), refunds.doubt("plain_2")
    refresh_until(page, link(page, other))
    page = tabs.open(inbox.link, java_script_enabled=False)
    page.get_by_label("Search").fill("plain_1")
    follow(page.get_by_role("button", name="Filter"))
    expect(link(page, other)).to_be_hidden()
    link(page, key).click()
    page.get_by_label("It did not happen", exact=True).check()
    page.get_by_label("How do you know?").fill("The bank has nothing")
    page.get_by_role("button", name="Record the decision").click()
    expect(page.get_by_text("Recorded: It did not happen")).to_be_visible()
    refunds.refund("plain_1")
    assert refunds.provider.count("plain_1") == 2


def test_the_queue_refreshes_and_keeps_what_was_typed_ticked_and_focused(page, refunds, served):
    ticked, leaving = refunds.doubt("keep_1"), refunds.doubt("keep_2")
    search(page, "keep_", leaving)
    box, reason = page.get_by_label(f"Select {ticked}"), page.get_by_label("How do you know?")
    box.check()
    page.get_by_label(f"Select {leaving}").check()
    reason.fill("Half a")
    served.resolve(leaving, "FAILED")
    refunds.doubt("unsought")
    refresh_until(page, link(page, refunds.doubt("keep_3")))
    page.keyboard.type(" thought")
    expect(reason).to_have_value("Half a thought")
    expect(page.locator("tbody a")).to_have_text([ticked, "refund:keep_3"])
    expect(page.get_by_text("1 selected")).to_be_visible()

    for number, focused in enumerate((box, link(page, ticked)), 4):
        focused.focus()
        refresh_until(page, link(page, refunds.doubt(f"keep_{number}")))
        expect(focused).to_be_focused()
    expect(box).to_be_checked()
    expect(page.get_by_label("Search")).to_have_value("keep_")


@pytest.mark.parametrize("setup", ["", "delete Element.prototype.moveBefore"], ids=["new", "old"])
def test_an_effect_refreshes_keeps_the_form_and_still_refuses_it(
    page, inbox, refunds, served, setup
):
    """An older browser cannot move an element without a loss of focus."""
    key = refunds.doubt(f"stale_{len(setup)}")
    page.add_init_script(setup)
    page.goto(inbox.url + refunds.path(key))
    choice = page.get_by_label("It did not happen", exact=True)
    reason = page.get_by_label("How do you know?")
    choice.check()
    reason.fill("Nothing in")
    served.resolve(key, "AMBIGUOUS", role="resolver-2", reason="A refund is pending")
    refresh_until(page, page.get_by_text("This has changed since you opened the page"))
    page.keyboard.type(" the dashboard")
    page.get_by_role("button", name="Record the decision").click()

    expect(page.get_by_text("This changed while you were looking")).to_be_visible()
    new = page.get_by_role("listitem").filter(has=page.get_by_text("New", exact=True))
    expect(new).to_contain_text("A refund is pending")
    expect(reason).to_have_value("Nothing in the dashboard")
    expect(choice).to_be_checked()
    assert served.status(key)["state"] == "AMBIGUOUS"


@pytest.mark.parametrize("typed", ["", "Half a thought"])
def test_once_someone_else_settles_it_only_a_correction_is_offered(
    page, inbox, refunds, served, typed
):
    key = refunds.doubt(f"overtaken_{len(typed)}")
    page.goto(inbox.url + refunds.path(key))
    reason = page.get_by_label("How do you know?")
    reason.fill(typed)
    served.resolve(key, "FAILED", role="resolver-2")
    refresh_until(page, page.get_by_text("It was settled while you were looking"))
    expect(page.get_by_label("It did not happen", exact=True)).to_have_count(0)
    expect(page.get_by_label("It happened", exact=True)).to_be_visible(visible=bool(typed))
    expect(reason).to_have_value(typed)


def test_a_correction_stays_open_through_a_refresh(page, inbox, refunds, served):
    key = refunds.doubt("settled")
    served.resolve(key, "FAILED")
    page.goto(inbox.url + refunds.path(key))
    page.get_by_text("The record is wrong").click()
    page.get_by_label("How do you know?").fill("Half a")
    before = page.locator("#effect").get_attribute("hx-get")
    served.patch(key, {"metadata": {"labels": {"team": "returns"}}}, None)
    refresh_until(page, page.locator(f"#effect:not([hx-get='{before}'])"))
    page.keyboard.type(" thought")
    expect(page.get_by_label("How do you know?")).to_have_value("Half a thought")


def test_an_approval_by_someone_else_appears_and_counts(page, inbox, refunds, served):
    key = refunds.request("large")
    page.goto(inbox.url + refunds.path(key))
    page.get_by_label("Reason").fill("Agreed with the customer")
    served.kubeffect("approve", key, role="approver")
    refresh_until(page, page.get_by_text("Approved by 1 of 2"))
    expect(page.get_by_label("Reason")).to_have_value("Agreed with the customer")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("You approved it")).to_be_visible()
    refunds.refund("large", 90000)
    assert refunds.provider.count("large") == 1


def test_a_reason_outlives_its_form(page, inbox, refunds, served):
    key = refunds.request("denied")
    page.goto(inbox.url + refunds.path(key))
    page.get_by_label("Reason").fill("Half a thought")
    served.kubeffect("deny", key, "--reason", "Too much", role="approver")
    refresh_until(page, page.get_by_text("New in the timeline: Approval was denied"))
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    expect(page.get_by_role("textbox")).to_have_value("Half a thought")


def test_checking_again_keeps_the_reason_and_then_the_filters(page, refunds):
    key = refunds.doubt("checked")
    search(page, "checked", key)
    follow(link(page, key))
    page.get_by_label("How do you know?").fill("Half a thought")
    page.get_by_role("button", name="Check again").click()
    expect(page.locator("#notice")).to_contain_text("That is no proof")
    expect(page.get_by_label("How do you know?")).to_have_value("Half a thought")

    refunds.provider.hidden.discard("checked")
    page.get_by_role("main").get_by_role("link", name="Queue", exact=True).click()
    page.get_by_label(f"Select {key}").check()
    page.get_by_role("button", name="Check again").click()
    expect(page.locator("#notice")).to_contain_text("Happened: 1")
    expect(page.get_by_label("Search")).to_have_value("checked")
    assert refunds.provider.count("checked") == 1


def test_many_are_selected_previewed_and_recorded(page, refunds, served):
    *keys, spared = (refunds.doubt(f"many_{number}") for number in range(4))
    search(page, "many_", spared)
    page.get_by_label("Select every doubt").check()
    page.get_by_label(f"Select {spared}").uncheck()
    expect(page.get_by_text("3 selected")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_label("What happened")).to_be_focused()
    page.get_by_label("What happened").select_option("failed")
    page.get_by_label("How do you know?").fill("Not on the statement")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("tbody a")).to_have_text(keys)
    assert {served.status(key)["state"] for key in keys} == {"AMBIGUOUS"}
    page.get_by_role("button", name="Record 3 decisions").click()
    expect(page.get_by_text("3 recorded")).to_be_visible()
    assert [served.status(key)["state"] for key in (*keys, spared)] == [
        *["FAILED"] * 3,
        "AMBIGUOUS",
    ]
    page.get_by_role("link", name="Back to the queue").click()
    expect(page.get_by_label("Search")).to_have_value("many_")


def test_a_file_is_downloaded_filled_in_and_uploaded(page, refunds, served):
    _, blank = refunds.doubt("file_1"), refunds.doubt("file_2")
    search(page, "file_", blank)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download doubts as CSV").click()
    first, second = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    filled = io.StringIO()
    writer = csv.DictWriter(filled, list(first))
    writer.writeheader()
    writer.writerows([first | {"outcome": "committed", "result": "re_9", "reason": "Paid"}, second])

    follow(page.get_by_role("link", name="Upload"))
    file = {"name": "march.csv", "mimeType": "text/csv", "buffer": filled.getvalue().encode()}
    page.get_by_label("File").set_input_files(file)
    page.get_by_role("button", name="Preview").click()
    page.get_by_role("button", name="Record 1 decision").click()
    expect(page.get_by_text("1 recorded")).to_be_visible()
    assert refunds.refund("file_1") == "re_9"
    assert refunds.provider.count("file_1") == 1
    assert served.status(blank)["state"] == "AMBIGUOUS"


def test_a_file_over_the_limit_is_not_sent(page, inbox, tmp_path):
    with (path := tmp_path / "large.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    page.goto(f"{inbox.url}/bulk")
    page.get_by_label("File").set_input_files(path)
    assert "over the limit" in page.get_by_label("File").evaluate("f => f.validationMessage")


def test_hostile_text_stays_text(page, inbox, refunds, served):
    def markup(place):
        return f"""{place}"'></textarea><i data-injected hx-get=/ hx-trigger=load>{{{{7*7}}}}&lt;"""

    def shows(*texts):
        for text in texts:
            expect(page.get_by_role("main")).to_contain_text(text)
        expect(page.locator("[data-injected]")).to_have_count(0)

    payment = markup("key") + "/?a=b#c\u202e"
    shown = "refund:" + payment.replace("\u202e", "\\u202e")
    key = refunds.doubt(payment, {"who": markup("context")}, note=markup("note"))
    refresh_until(page, link(page, shown))
    shows(markup("note"))
    page.get_by_label("Search").fill(markup("key"))
    expect(page).to_have_url(re.compile("q=key"))
    expect(page.locator("tbody a")).to_have_text([shown])
    link(page, shown).click()
    shows(shown, markup("note"), markup("context"))
    assert page.title() == f"{shown} · kubeffect"
    url = urlsplit(page.get_by_role("link", name="Open at the provider").evaluate("a => a.href"))
    assert (url.netloc, url.query, url.fragment) == ("provider.example", "", "")
    assert [*map(unquote, url.path.split("/"))] == ["", "payments", payment]

    # A refusal gives back what was typed.
    page.get_by_label("It happened", exact=True).check()
    page.get_by_label("How do you know?").fill(markup("reason"))
    follow(page.get_by_role("button", name="Record the decision"))
    shows("Nothing was written")
    expect(page.get_by_label("How do you know?")).to_have_value(markup("reason"))

    refunds.provider.writes[-1]["id"] = markup("provider").replace('"', "")
    refunds.provider.hidden.discard(payment)
    page.get_by_role("button", name="Check again").click()
    shows(markup("provider").replace('"', ""))
    # The check settled it, and must not wipe what was typed.
    assert page.locator("#reason").input_value() == markup("reason")
    assert served.status(key)["state"] == "COMMITTED"
    page.get_by_role("link", name="Back to the queue").click()
    expect(page.get_by_label("Search")).to_have_value(markup("key"))
    shows("Queue")


def test_a_page_says_when_its_session_is_gone_and_recovers(page, inbox, refunds):
    page.goto(inbox.url + refunds.path(refunds.doubt("signed_out")))
    page.get_by_label("How do you know?").fill("Half a thought")
    page.context.clear_cookies()
    refresh_until(page, page.get_by_text("This page is not up to date"))
    expect(page.get_by_role("alert")).to_contain_text("kubeffect inbox")
    page.get_by_role("button", name="Check again").click()
    expect(page.locator("#notice")).to_contain_text("That did not work")
    page.context.new_page().goto(inbox.link)
    refresh_until(page, page.locator("main:not(:has([role=alert] *))"))
    expect(page.get_by_label("How do you know?")).to_have_value("Half a thought")


def test_another_page_in_place_of_a_refresh_does_not_empty_the_queue(page, refunds):
    key = refunds.doubt("proxied")
    refresh_until(page, link(page, key))
    page.route(re.compile("unless="), lambda route: route.fulfill(body="<h1>Sign in</h1>"))
    refresh_until(page, page.get_by_text("This page is not up to date"))
    expect(link(page, key)).to_be_visible()


def test_a_page_says_when_the_inbox_is_gone(tabs, served):
    with closing(inboxes.start(served, "viewer")) as inbox:
        page = tabs.open(inbox.link)
    refresh_until(page, page.get_by_text("The inbox does not answer"))
    page.close()
    tabs.complaints = [c for c in tabs.complaints if not re.search("net::ERR_|^htmx:", c)]


class Neighbour(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.heard.append(str(self.headers))
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()


def test_where_no_account_is_known_the_cookie_reaches_no_other_server(
    tabs, served, refunds, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(NOT_LINUX)
    key = refunds.doubt("neighbour")
    with (
        closing(inboxes.start(served, "resolver", PYTHONPATH=str(tmp_path))) as inbox,
        ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as neighbour,
    ):
        page = tabs.open(inbox.link)
        home = page.url
        search(page, "neighbour", key)
        follow(link(page, key))
        page.get_by_role("button", name="Check again").click()
        expect(page.get_by_text("The check has answered")).to_be_visible()
        page.get_by_label("It did not happen", exact=True).check()
        page.get_by_label("How do you know?").fill("The bank has nothing")
        with page.context.new_page() as second:  # The link must not make the first tab out of date.
            assert second.goto(inbox.link).url == home
        page.get_by_role("button", name="Record the decision").click()
        expect(page.get_by_text("Recorded: It did not happen")).to_be_visible()
        page.goto(f"{home}no/such/page")
        page.get_by_role("link", name="Go to the queue").click()
        expect(page.get_by_label("Search")).to_be_visible()

        neighbour.heard = []
        threading.Thread(target=neighbour.serve_forever, args=[0.02], daemon=True).start()
        page.evaluate(f"location = 'http://127.0.0.1:{neighbour.server_port}/'")
        eventually(lambda: neighbour.heard)
        (cookie,) = page.context.cookies()
        page.close()
        neighbour.shutdown()

        assert cookie["value"] not in neighbour.heard[0]
        refusal = httpx.get(inbox.url, trust_env=False, timeout=60)
        assert cookie["path"] not in neighbour.heard[0] + refusal.text
