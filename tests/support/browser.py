"""The system's Chromium, driven by Playwright."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import eventually

DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 360, "height": 640}

_FLAGS = ["--disable-gpu", "--disable-lcd-text"]  # Text has no coloured fringes in pictures.
_POLL_MS = 5000
_ERROR_STATUS = re.compile(
    r"Failed to load resource: the server responded with a status of (?!500)"
)
_NAMES = ("chromium", "chromium-browser", "google-chrome")
_PATIENCE_MS = 60_000


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    assert program, "Put Chromium on the PATH. On Debian: apt-get install chromium"
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


class Tabs:
    """Each page is a browser of its own. `complaints` is what went wrong in any of them."""

    def __init__(self, browser):
        self._browser, self._contexts = browser, []
        self.complaints = []

    def open(self, url, **options):
        context = self._browser.new_context(**{"viewport": DESKTOP} | options)
        self._contexts.append(context)
        context.set_default_timeout(_PATIENCE_MS)
        context.on("console", self._hear)
        context.on("weberror", lambda thrown: self.complaints.append(str(thrown.error)))
        context.on("dialog", self._refuse)
        if options.get("java_script_enabled", True):
            context.clock.install()
        page = context.new_page()
        page.goto(url)
        return page

    def _hear(self, message):
        """Chromium logs each breach of the content security policy here, as an error."""
        is_static = "/static/" in message.location.get("url", "")
        is_refusal = _ERROR_STATUS.match(message.text) and not is_static
        if message.type == "error" and not is_refusal:
            self.complaints.append(message.text)

    def _refuse(self, dialog):
        self.complaints.append(f"A dialog opened: {dialog.message}")
        dialog.dismiss()

    def close(self):
        for context in self._contexts:
            context.close()


def refresh_until(page, locator):
    """Moves the page's clock past one poll after another.

    It leaves none on its way, whose answer could replace a link between a press and its release.
    """

    def is_shown():
        expect(page.locator(".htmx-request")).to_have_count(0)
        return locator.is_visible() or page.clock.fast_forward(_POLL_MS)

    eventually(is_shown)


def follow(target):
    """A click returns before the next page's scripts have run."""
    with target.page.expect_navigation():
        target.click()


def violations(page, axe):
    """Under all of axe's default rules: WCAG A and AA, and its best practices."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(axe)
    found = page.evaluate(
        "axe.run({preload: false, resultTypes: ['violations']}).then(r => r.violations)"
    )
    return [(rule["id"], node["html"][:200]) for rule in found for node in rule["nodes"]]


def too_wide(page):
    """What reaches past the window's edge, whether the page scrolls to it or cuts it off."""
    return page.evaluate("""() => {
        const root = document.documentElement;
        const isOut = (e) => e.getBoundingClientRect().right > root.clientWidth + 0.5;
        const isCut = (e) => e.scrollWidth > e.clientWidth;
        const out = [...document.querySelectorAll("body *")].filter(isOut);
        const cut = [root, ...document.querySelectorAll(".card")].filter(isCut);
        return [...out, ...cut].map((e) => e.outerHTML.slice(0, 100));
    }""")
