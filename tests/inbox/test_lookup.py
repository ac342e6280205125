"""Finding any key or run, and a policy's links."""

import json
from contextlib import suppress

import pytest
from click.testing import CliRunner

from kubeffect.cli import main
from kubeffect.core.effects.keys import effect_name
from kubeffect.store.kubernetes.errors import ApiError
from tests.inbox.sites import desk, everywhere, sites, slowly_everywhere

__all__ = ["desk", "sites"]


def look_up(desk, text):
    return desk.person.open("/lookup").submit("Look up", key=text)


def command(desk, *arguments):
    done = CliRunner().invoke(main, arguments, env=desk.space.environment("resolver"))
    assert done.exit_code == 0, done.output
    return done.output


@slowly_everywhere
def test_a_key_or_a_name_leads_to_its_record(desk):
    key = desk.doubt(f"a/b?c=<i>&{desk.key()}")
    desk.catch_up(key)

    for text in (key, effect_name(key), f"effect/{effect_name(key)}"):
        assert look_up(desk, text).response.url.path == desk.path(key)
    assert effect_name(key) in look_up(desk, f" {key} ").response.text
    for text in ("\0", " ", "x" * 2000, "../..", "a,b=c"):
        assert look_up(desk, text).status == 200


@everywhere
def test_a_record_that_cannot_be_seen_is_not_said_to_be_missing(desk):
    settled, unused = look_up(desk, desk.committed()), look_up(desk, desk.key())

    if desk.sees == "mirrors":
        assert all("cannot be seen from here" in page for page in (settled, unused))
    else:
        assert ("It happened" in settled, "No record has that key" in unused) == (True, True)


@slowly_everywhere
def test_a_runs_report_is_the_one_that_the_command_writes(desk, tmp_path):
    key = desk.key()
    with suppress(TimeoutError), desk.ledger.run(key):
        step = desk.doubt()
        raise TimeoutError

    page = look_up(desk, key)

    if desk.sees == "mirrors":
        assert "cannot be seen" in page.follow(key)
        return
    command(desk, "report", key, "--run-dir", str(tmp_path))
    report = desk.person.open(f"{page.response.url.path}/report.json").response
    written = (tmp_path / "report.json").read_text()
    assert desk.path(step) in page.links("")
    assert report.json()["next_steps"]
    made_at = [json.loads(text)["generated_at"] for text in (report.text, written)]
    assert report.text.replace(*made_at) == written


def test_a_link_is_filled_in_with_text_that_cannot_change_its_meaning(desk):
    urls = {
        "Search": "https://pay.example.com/find?q={payment}&sum={amount}#{idempotencyKey}",
        "Path": "https://pay.example.com/p/{payment}",
        "Order": "https://shop.example.com/{order}",
    }
    desk.policy(links=[{"title": title, "url": url} for title, url in urls.items()])
    key = desk.doubt('../a&b="c"#é')
    search = "https://pay.example.com/find?q=..%2Fa%26b%3D%22c%22%23%C3%A9&sum=5"
    search += f"#{desk.ledger.get(key).idempotency_key}"

    page, shown = desk.open(key), " ".join(command(desk, "show", key).split())

    assert (page.links("Search"), page.links("Path"), page.links("Order")) == ([search], [], [])
    assert "Order is not available: {order} has no value" in page
    assert f"Search: {search}" in shown
    assert "Path: none, since the value of {payment} would change" in shown


def test_the_api_server_refuses_a_link_that_is_no_fixed_site(desk):
    urls = [
        *("javascript:alert(1)", "//pay.example.com", "https://{payment}.example.com/"),
        *("https://pay.example.com{payment}", "https://a@pay.example.com/", "https://a.com/{a b}"),
        *("https://pay.example.com/{", "https://pay.example.com/\n"),
    ]
    good = {"title": "Open", "url": "https://pay.example.com/#/{key}"}

    for links in (*([good | {"url": url}] for url in urls), [good | {"title": ""}], [good] * 9):
        with pytest.raises(ApiError, match="links"):
            desk.policy(links=links)
    assert "links" not in desk.space.policy(desk.name, actions=[desk.name])["spec"]
    desk.policy(links=[good] * 8)
