"""People sign in with Chromium, and the orders of `examples/shop` then finish."""

from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
import yaml
from playwright.sync_api import expect

from examples.shop.local.faults import Fault
from examples.shop.local.shop import Shop
from kubeffect.api.effect import Effect
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.effects.proposals import Stamp
from tests.support.oidc.cluster import SERVER_NAMES
from tests.support.oidc.people import start_shared
from tests.support.rows import LedgerDatabase, RowSpace
from tests.support.space import Space

ROLES = {
    "resolver@shop.example": "resolver",
    "viewer@shop.example": "viewer",
    "approver-1@shop.example": "approver",
    "approver-2@shop.example": "approver",
}
RESOLVER, VIEWER, FIRST_APPROVER, SECOND_APPROVER = ROLES

_POST = """async ([path, fields]) => {
    const csrf = document.querySelector("[name=csrf]").value;
    const reply = await fetch(path, {method: "POST", body: new URLSearchParams({csrf, ...fields})});
    return [reply.status, await reply.text()];
}"""


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("postgres", {}), id="rows, tokens passed on"),
        pytest.param(
            ("cluster", {"impersonate": {"users": list(ROLES)}}),
            id="cluster, impersonation",
            marks=pytest.mark.slow,
        ),
    ],
)
def site(request, oidc_cluster, tmp_path_factory):
    (store, settings), directory = request.param, tmp_path_factory.mktemp("shop")
    with ExitStack() as stack:
        if store == "postgres":
            database = LedgerDatabase(request.getfixturevalue("postgres"))
            space = RowSpace(oidc_cluster, directory, stack.enter_context(closing(database)))
            variables = {"KUBEFFECT_DATABASE_URL": space.url("viewer")}
        else:
            space, variables = Space(oidc_cluster, directory), {}
        stack.enter_context(closing(space))
        for name, role in ROLES.items():
            oidc_cluster.bind(oidc_cluster.provider.account(name), f"kubeffect-{role}", space.name)
        shop = stack.enter_context(Shop(directory / "shop", space.environment()))
        shop.open()
        for policy in yaml.safe_load_all((shop.directory / "policies.yaml").read_text()):
            # With no verifier, every doubt is left to a person.
            spec = policy["spec"] | {"mode": "Enforce", "approvals": {"required": 2}}
            spec.pop("verification", None)
            space.apply("EffectPolicy", policy["metadata"]["name"], spec | {"lease": "5m"})
        requests = oidc_cluster.audit()
        shop.start_resumer()
        shop.start_worker("examples.shop.protected")
        space.start_operator()
        flags = {"url": None, "variables": variables, **settings}
        inbox = start_shared(oidc_cluster, directory, "-n", space.name, **flags)
        stack.enter_context(closing(inbox))

        yield SimpleNamespace(space=space, shop=shop, inbox=inbox)

        acted = {each["as"] for each in requests()}
        assert acted & ROLES.keys()
        assert acted.isdisjoint(SERVER_NAMES)


@pytest.fixture
def sign_in(browser, site):
    with ExitStack() as contexts:

        def sign_in(name, path="/"):
            # The provider's authority is the tests' own.
            context = browser.new_context(base_url=site.inbox.url, ignore_https_errors=True)
            contexts.enter_context(closing(context)).set_default_timeout(60_000)
            (page := context.new_page()).goto(path)
            page.get_by_label("Account").fill(name)
            page.get_by_role("button", name="Sign in").click()
            expect(page.get_by_role("banner")).to_contain_text(name)
            return page

        yield sign_in


def path_of(site, key):
    return f"/effects/{site.space.name}/{effect_name(key)}"


def resolutions(site, key):
    history = site.space.status(key)["history"]
    return [(each["by"], each["message"]) for each in history if each["source"] == "Resolution"]


def post_by_hand(page, site, key, **fields):
    stamp = str(Stamp.of(Effect.model_validate(site.space.effect(key))))
    return page.evaluate(_POST, [path_of(site, key), {"stamp": stamp, **fields}])


def test_a_resolver_clears_doubts_that_a_viewer_cannot_and_the_orders_finish(site, sign_in):
    shop, lost = site.shop, {2}

    def loses_request(order, fault):
        return fault is Fault.REQUEST_LOST and order in lost and not lost.remove(order)

    shop.stripe.lose_reply(1)
    shop.carrier.strikes = loses_request
    for order, key in ((1, "charge:1"), (2, "ship:2")):
        shop.place(order)
        assert shop.returned(order) == f"waits for {key} (OutcomeUnknown)"
    (payment,) = (each["id"] for each in shop.stripe.entries() if each["order"] == 1)

    page = sign_in(VIEWER)
    expect(page.get_by_role("link", name="ship:2")).to_be_visible()
    expect(page.get_by_label("Select ship:2")).to_have_count(0)
    page.get_by_role("link", name="ship:2").click()
    expect(page.get_by_role("link", name="Find it at the carrier")).to_be_visible()
    expect(page.get_by_role("button", name="Record the decision")).to_have_count(0)
    guess = {"do": "resolve", "outcome": "failed", "reason": "A guess.", "worker_stopped": "on"}
    status, text = post_by_hand(page, site, "ship:2", **guess)
    assert status == 403
    assert f"{VIEWER} may not resolve" in text

    page = sign_in(RESOLVER)
    page.get_by_role("link", name="charge:1").click()
    expect(page.get_by_role("link", name="Find it in Stripe")).to_have_attribute(
        "href", "https://dashboard.stripe.example/search?query=1"
    )
    page.get_by_label("It happened", exact=True).check()
    page.get_by_label("Result", exact=True).fill(payment)
    page.get_by_label("How do you know?").fill("Stripe shows it.")
    page.get_by_role("button", name="Record the decision").click()
    expect(page.get_by_text("Recorded: It happened")).to_be_visible()
    assert shop.outcome(1) == "done"
    assert 2 not in shop.outcomes()

    page.goto("/")
    page.get_by_role("link", name="ship:2").click()
    page.get_by_label("It did not happen", exact=True).check()
    page.get_by_label("How do you know?").fill("The carrier has none.")
    page.get_by_role("button", name="Record the decision").click()
    expect(page.get_by_text("Recorded: It did not happen")).to_be_visible()
    assert shop.outcome(2) == "done"

    for provider in (shop.stripe, shop.mail, shop.carrier):
        assert [provider.count()[order] for order in (1, 2)] == [1, 1]
        assert not provider.count("replayed")
    assert resolutions(site, "charge:1") == [(RESOLVER, "Stripe shows it.")]
    assert resolutions(site, "ship:2") == [(RESOLVER, "The carrier has none.")]


def test_two_people_approve_and_one_cannot_do_so_twice(site, sign_in):
    shop, key = site.shop, "charge:3"
    shop.place(3, cents=90_000)
    assert shop.returned(3) == f"waits for {key} (AwaitingApproval)"

    page = sign_in(FIRST_APPROVER, path_of(site, key))
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Approved by 1 of 2")).to_be_visible()

    # Not from another browser either.
    page = sign_in(FIRST_APPROVER, path_of(site, key))
    expect(page.get_by_text("nobody counts twice")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    status, text = post_by_hand(page, site, key, do="approve")
    assert status == 422
    assert "already approved" in text
    assert site.space.status(key)["state"] == "PENDING_APPROVAL"
    assert shop.stripe.count()[3] == 0

    page = sign_in(SECOND_APPROVER, path_of(site, key))
    page.get_by_role("button", name="Approve").click()

    assert shop.outcome(3) == "done"
    assert [each["amount"] for each in shop.stripe.entries() if each["order"] == 3] == [90_000]
    (claim,) = (each for each in site.space.status(key)["history"] if "approved" in each)
    assert claim["approved"]["approvals"].keys() == {FIRST_APPROVER, SECOND_APPROVER}


def test_a_search_after_the_session_has_ended_signs_in_again_but_not_after_signing_out(sign_in):
    page = sign_in(VIEWER, "/lookup")
    (cookie,) = (each for each in page.context.cookies() if each["name"] == "kubeffect-inbox")
    page.context.add_cookies([cookie | {"value": "from-before-a-restart"}])

    page.locator("[name=key]").fill("charge:404")
    page.keyboard.press("Enter")

    expect(page).to_have_url("/lookup?key=charge%3A404")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="You have signed out")).to_be_visible()
    page.goto("/")
    expect(page.get_by_label("Account")).to_be_visible()
