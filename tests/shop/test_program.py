"""`make shop`, and what the pages quote of the example."""

import difflib
import os
import re
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress

import psutil
import pytest
import yaml

from tests.docs.pages import ROOT, blocks, read
from tests.shop.guide import PAGE, RESUME_PAGE
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)


@contextmanager
def program(tmp_path, *arguments, **variables):
    """When the block ends, it must have left no process and no file."""
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "examples.shop", *arguments],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(scratch)} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
    folders = (each.info["cwd"] or "" for each in psutil.process_iter(["cwd"]))
    assert not [folder for folder in folders if folder.startswith(str(scratch))]
    assert not list(scratch.iterdir())


@pytest.mark.slow  # The tests of adopting and of resuming take the same steps.
@pytest.mark.parametrize("url", ["", "postgresql://127.0.0.1:1/not-the-shops"])
def test_it_tells_what_the_providers_did_and_cleans_up(tmp_path, url):
    with program(tmp_path, "--orders", "30", KUBEFFECT_DATABASE_URL=url) as process:
        printed = process.communicate()[0]

    assert process.returncode == 0, printed
    # Three steps of six orders, a charge for each of the 30, and two more steps for 25 of them.
    assert ("PostgreSQL holds 98 records. The cluster holds 0," in printed) is bool(url)
    rows = re.findall(r"Order (\d):.* (\d) +(\d) +(\d)$", printed, re.MULTILINE)
    assert [" ".join(row) for row in rows] == [
        *("1 1 2 1", "2 2 2 2"),
        "4 1 2 1",
        *("5 1 1 1", "3 1 1 1", "6 1 1 1"),
    ]
    (quoted,) = blocks(read(PAGE), "text")
    assert quoted in printed
    ending = dict(re.findall(r"  (\w.*?) +(\d+)\n", printed.partition("How it ended")[2]))
    (quoted,) = blocks(read(RESUME_PAGE), "text")
    assert list(ending) == re.findall(r"  (\w.*?) +\d+\n", quoted)
    assert list(map(int, ending.values())) == [25, 5, 25, 23, 25, 0, 0]


def test_the_readme_places_an_order_in_a_shop_that_stays_until_ctrl_c(tmp_path):
    with program(tmp_path, "--stay") as process:
        line = next(line for line in process.stdout if "source" in line)
        steps = line.partition("run: ")[2] + blocks(read("examples/shop/README.md"), "sh")[1]
        (log,) = tmp_path.glob("scratch/*/shop/providers/carrier.jsonl")
        reader = subprocess.Popen(["bash", "-ec", f"{steps}wait"], start_new_session=True)
        try:
            eventually(log.read_text)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(reader.pid, signal.SIGKILL)
            reader.wait()

        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.communicate()[0]


def test_ctrl_c_cleans_up_while_it_starts(tmp_path):
    with program(tmp_path) as process:
        eventually(lambda: list(tmp_path.glob("scratch/*/cluster/run/*.json")))
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate()[0].endswith("Aborted!\n")


def test_the_guide_quotes_the_example():
    page, old, new = map(read, (PAGE, "examples/shop/unprotected.py", "examples/shop/protected.py"))
    (change,), (logger,), (policy,) = (blocks(page, each) for each in ("diff", "python", "yaml"))

    assert change in "".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True)))
    assert logger in new
    assert yaml.safe_load(policy) in yaml.safe_load_all(read("examples/shop/policies.yaml"))


def test_the_code_of_the_guide_to_resuming_is_the_shops_own():
    source = "".join(
        read(f"examples/shop/{name}.py") for name in ("protected", "resumer", "webhook")
    )
    quoted = blocks(read(RESUME_PAGE), "python")

    assert len(quoted) == 4
    for block in quoted:
        assert any(textwrap.indent(block, " " * depth) in source for depth in (0, 12)), block
