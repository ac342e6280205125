"""The benchmark's verdicts and its page. Nothing here depends on how long anything takes."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import chart, page
from benchmarks.findings import Findings, Section, ratio, spreads
from benchmarks.timing import Own, interleave
from tests.docs.pages import ROOT, read

SAMPLES = {"a <b>": [12.0] * 95 + [40.0] * 5, "base": [10.0] * 100}


def section(**target):
    findings = Findings(spreads=spreads(SAMPLES), figures=[ratio(SAMPLES, *SAMPLES, **target)])
    return Section(title="Title", conditions="Here.", findings=findings)


@pytest.mark.parametrize(
    ("target", "figure", "verdict"),
    [
        ({"at_most": 1.3}, "1.20 times", "met"),
        ({"at_most": 1.1}, "1.20 times", "MISSED"),
        ({"at_least": 1.3}, "1.20 times", "MISSED"),
        ({"at_most": 1.5, "percent": 99}, "4.00 times", "MISSED"),
        ({}, "1.20 times", ""),
    ],
)
def test_a_figure_is_judged_against_its_target(target, figure, verdict):
    (row,) = (line for line in page.markdown(section(**target)).splitlines() if "/ base" in line)
    cells = [cell.strip() for cell in row.split("|")]
    assert (cells[2], cells[5]) == (figure, verdict)


def test_a_run_replaces_the_figures_on_the_page_and_nothing_else():
    before = read("docs/reference/performance.md")
    first = page.rewritten(before, [section(at_most=1.1)], "chart.svg")
    second = page.rewritten(first, [section(at_most=1.3)], "chart.svg")
    assert "| MISSED" in first
    assert "| MISSED" not in second
    assert second.split(page.BEGIN)[0] == before.split(page.BEGIN)[0]
    assert second.split(page.END)[1] == before.split(page.END)[1]


def test_the_chart_draws_each_median_to_scale():
    drawn = ElementTree.fromstring(chart.svg([section()]))
    _, slow, base = (float(bar.get("width")) for bar in drawn.iterfind("{*}rect"))
    assert slow / base == pytest.approx(1.2)
    assert "a <b>" in drawn.itertext()


def test_every_call_has_a_new_name_and_the_warm_up_is_left_out():
    names = []

    def subject(name):
        names.append(name)
        return Own(len(names))

    samples = interleave({"a": subject, "b": subject}, 20)
    assert len(set(names)) == 44
    assert sorted(samples["a"] + samples["b"]) == list(range(5, 45))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_command_saves_each_section(tmp_path):
    names = ["call", "callers", "peers"]
    command = [sys.executable, "-m", "benchmarks", *names, "--share", "0.02", "--into", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    assert list(json.loads((tmp_path / "performance.json").read_text())) == names
    assert "Temporal activity" in (tmp_path / "performance.svg").read_text()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "name",
    [
        *(f"postgres_{name}" for name in ("call", "callers", "inbox", "mirror", "size")),
        "postgres_stored",
        "inbox",
        "proxy_callers",
        "proxy_request",
    ],
)
def test_each_section_judges_its_target(tmp_path, name):
    command = [sys.executable, "-m", "benchmarks", name, "--share", "0.002"]
    subprocess.run([*command, "--into", tmp_path], cwd=ROOT, check=True)
    (saved,) = json.loads((tmp_path / "performance.json").read_text()).values()
    figures = saved["findings"]["figures"]
    assert all(figure["value"] > 0 for figure in figures)
    assert any(figure.keys() & {"at_most", "at_least"} for figure in figures)
