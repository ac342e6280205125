"""Draws docs/inbox.png: one doubt on a desktop, beside the queue on a phone."""

from base64 import b64encode
from collections.abc import Callable
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser

import kubeffect
from tests.support.browser import chromium
from tests.support.inbox import InboxProcess
from tests.support.provider import Provider

PICTURE = Path(__file__).parents[1] / "docs" / "inbox.png"

_RESOURCES = """
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata: {name: stripe}
spec:
  strength: IndependentSystem
  http:
    url: "PROVIDER/refunds?payment={payment}"
    records: body.data
    complete: status == 200
    match: record.amount == args.amount
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata: {name: refunds}
spec:
  actions: [stripe.refund]
  record: [order, payment, amount]
  verification: {verifier: stripe}
  links: [{title: Open in Stripe, url: "https://dashboard.stripe.com/payments/{payment}"}]
"""
_HEIGHT = 1050
_FRAME = """
<body style="margin: 0; display: flex; gap: 20px; width: max-content">
<style>img {{ border: 1px solid #8b93a3; border-radius: 12px }}</style>
<img src="data:image/png;base64,{}"><img src="data:image/png;base64,{}">
"""


def draw(
    ledger: kubeffect.Ledger, kubectl: Callable[..., None], environment: dict[str, str], home: Path
) -> None:
    """The shop's other calls fill the queue."""
    for role in ("resolver", "approver"):
        kubectl(f"create rolebinding {role} --clusterrole=kubeffect-{role} --user=support")
    with closing(Provider()) as provider:
        kubectl("apply -f -", _RESOURCES.replace("PROVIDER", provider.url))

        @ledger.protect("stripe.refund", key="refund:{order}")
        def refund(order: int, payment: str, amount: int) -> None:
            provider.lose_replies.add(payment)
            provider.hidden.add(payment)
            provider.send(payment, amount=amount)

        with suppress(ConnectionError), kubeffect.context(ticket="RET-2291"):
            refund(1044, "pi_3QfT8xLkdIwHu7ix", 6450)
        inbox = InboxProcess(environment, home / "inbox.log", "--as", "support", "-n", "shop")
        with closing(inbox), chromium() as browser:
            _save(_photograph(browser, inbox.link))


def _save(png: bytes) -> None:
    """With a palette it is a third of the size. The last colour is the transparent one."""
    picture = Image.open(BytesIO(png))
    small = picture.convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=50)
    small.paste(255, mask=picture.getchannel("A").point(lambda alpha: 255 * (alpha < 128)))
    small.save(PICTURE, optimize=True, transparency=255)


def _photograph(browser: Browser, link: str) -> bytes:
    page = browser.new_page(viewport={"width": 1120, "height": _HEIGHT}, locale="en-GB")
    page.goto(link)
    page.get_by_role("link", name="refund:1044").click()
    page.get_by_role("button", name="Check again").click()
    page.get_by_text("The check has answered").wait_for()
    page.reload()
    desktop = page.screenshot()

    page.set_viewport_size({"width": 375, "height": _HEIGHT})
    page.emulate_media(color_scheme="dark")
    page.goto(link)
    phone = page.screenshot()

    frame = browser.new_page()
    frame.set_content(_FRAME.format(b64encode(desktop).decode(), b64encode(phone).decode()))
    return frame.locator("body").screenshot(omit_background=True)
