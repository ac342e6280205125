"""The inbox's guide and reference. `tests/chart` takes the steps for a cluster."""

import csv
import io
import re
from contextlib import closing

import click
import pytest
import yaml

from kubeffect.cli import main
from kubeffect.inbox import config
from kubeffect.inbox.choices import CHOICES
from tests.docs.pages import blocks, read, section
from tests.support import inbox
from tests.support.pages import Visitor
from tests.support.waiting import eventually

GUIDE, REFERENCE = read("docs/guides/inbox.md"), read("docs/reference/inbox.md")


def test_the_reference_names_every_flag_and_every_field():
    command = main.get_command(click.Context(main), "inbox")
    flags = {flag for param in command.params for flag in param.opts if flag.startswith("--")}
    named = re.findall(r"--[a-z-]+", REFERENCE + read("docs/reference/clusters.md"))
    assert flags <= set(named)
    models = {"": config.InboxConfig, "oidc.": config.Oidc, "impersonate.": config.Impersonation}
    fields = {
        at + field.alias for at, model in models.items() for field in model.model_fields.values()
    }
    rows = re.findall(r"(?m)^\| (`.*?) \|", section(REFERENCE, "The file"))
    assert set(re.findall(r"`(.+?)`", "".join(rows))) == fields - {"oidc"}


def test_the_guide_has_the_pages_own_words_for_each_choice():
    rows = re.findall(r"(?m)^\| (.*?) \|", section(GUIDE, "For support and finance"))
    assert rows[1:] == [choice.label for choice in CHOICES.values()]


def filled_in(downloaded):
    (example,) = blocks(GUIDE, "csv")
    rows = sorted(csv.DictReader(io.StringIO(downloaded)), key=lambda row: row["key"])
    writer = csv.DictWriter(file := io.StringIO(), rows[0])
    writer.writeheader()
    for row, answer in zip(rows, csv.DictReader(io.StringIO(example)), strict=True):
        writer.writerow(row | answer)
    return file.getvalue()


def test_the_guides_command_policy_and_spreadsheet_settle_doubts(served):
    for page in (read("README.md"), GUIDE):
        assert blocks(page, "console")[0].startswith("$ kubeffect inbox\n")
    (policy,) = blocks(section(GUIDE, "Link to the provider"), "yaml")
    served.policy(**yaml.safe_load(policy)["spec"])

    @served.ledger().protect("payments.refund", key="refund:{payment_id}")
    def refund(payment_id, amount):
        raise TimeoutError

    for number in range(4):
        with pytest.raises(TimeoutError):
            refund(f"pi_{number}", 4200)

    with (
        closing(inbox.start(served, "resolver")) as process,
        closing(Visitor(process)) as visitor,
    ):
        person = visitor.client
        name = served.effect("refund:pi_0")["metadata"]["name"]
        page = person.get(f"/effects/{served.name}/{name}").text
        assert 'href="https://dashboard.stripe.com/payments/pi_0"' in page

        eventually(lambda: person.get("/doubts.csv").text.count("refund:pi_") == 4)
        file = filled_in(person.get("/doubts.csv").content.decode("utf-8-sig"))
        form = {"csrf": re.search(r'name="csrf"[^>]* value="([^"]+)"', page)[1]}
        preview = person.post("/bulk", data=form, files={"file": ("doubts.csv", file)}).url
        eventually(lambda: "refund:pi_3" in person.get(preview).text)
        person.post(preview, data=form).raise_for_status()

        def entries():
            return [served.status(f"refund:pi_{number}")["history"][-1] for number in range(4)]

        eventually(lambda: {entry["source"] for entry in entries()} == {"Resolution"})

    assert [(entry["state"], entry.get("permanent", False)) for entry in entries()] == [
        ("COMMITTED", False),
        ("FAILED", False),
        ("FAILED", True),
        ("AMBIGUOUS", False),
    ]
    assert refund("pi_0", 4200) == "re_123"
