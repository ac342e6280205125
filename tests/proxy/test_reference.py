"""The reference page agrees with the code."""

import json
import re

import click
import pytest
import yaml
from prometheus_client.metrics import MetricWrapperBase

from kubeffect.api.effect import MAX_CONTEXT_BYTES, MAX_IDEMPOTENCY_KEY_LENGTH, MAX_RESULT_BYTES
from kubeffect.cli import main
from kubeffect.core.effects.callers import Caller
from kubeffect.core.effects.status_codes import MAY_MEAN_REJECTED
from kubeffect.errors import PolicyDenied
from kubeffect.proxy import bodies, config, delivery, limits, metrics, replays, upstream
from kubeffect.proxy.messages import Reply, Request
from kubeffect.proxy.problems import Cause, Problem
from tests.docs import foreign
from tests.docs.pages import blocks, read, section
from tests.lint.repository import policy, run

PAGE = read("docs/reference/proxy.md")


def rows(title):
    """Those of the section's tables, by their first cell."""
    lines = re.findall(r"^\| (.*) \|$", section(PAGE, title), re.MULTILINE)
    return {first: rest for first, *rest in (line.split(" | ") for line in lines)}


def numbers(text):
    units = {"": 1, "KiB": 2**10, "MiB": 2**20}
    found = re.findall(r"(\d+(?:,\d{3})*) ?([KM]iB)?", text)
    return [int(number.replace(",", "")) * units[unit] for number, unit in found]


def test_the_table_of_problems_has_each_type_with_its_status():
    listed = re.findall(r"^\| (\d{3}) \| `([a-z-]+)` \|", PAGE, re.MULTILINE)

    assert sorted(listed) == sorted((str(cause.status), cause.slug) for cause in Cause)


def test_the_table_of_limits_has_the_numbers_of_the_code():
    _, *listed = rows("Limits").items()
    default = config.Limits()

    assert {name: numbers(limit) for name, (limit, _) in listed} == {
        "Routes": [config.MAX_ROUTES],
        "Path and query": [limits.MAX_TARGET_BYTES],
        "Headers": [limits.MAX_HEADERS, limits.MAX_HEADER_BYTES],
        "A body": [default.body_bytes, config.MAX_BODY_BYTES],
        "Time for the headers, and for the body": [*{limits.HEADER_SECONDS, limits.BODY_SECONDS}],
        "Fields of a form": [bodies.MAX_FIELDS],
        "`Idempotency-Key`": [MAX_IDEMPOTENCY_KEY_LENGTH],
        "`Kubeffect-Context`": [MAX_CONTEXT_BYTES],
        "Open requests": [default.open_requests, config.MAX_OPEN_REQUESTS],
        "Bodies of all open requests": [limits.MAX_HELD_BYTES],
        "JSON and form values in the bodies of all open protected requests": [
            limits.MAX_HELD_VALUES
        ],
        "Time to connect": [upstream.CONNECT_SECONDS],
        "A reply that is read before the report": [
            limits.READ_AHEAD_BYTES,
            limits.LEAST_READ_AHEAD_BYTES,
            limits.MAX_HELD_REPLY_BYTES,
        ],
        "A stored reply": [MAX_RESULT_BYTES],
        "A caller that reads nothing": [delivery.READER_SECONDS],
    }


def test_it_names_every_field_flag_and_metric():
    fields = rows("The file")
    models = (config.ProxyConfig, config.Route, config.Limits)
    options = main.get_command(click.Context(main), "proxy").params
    flags = {flag for option in options for flag in option.opts if flag.startswith("--")}
    connection = set(re.findall(r"--[a-z-]+", read("docs/reference/clusters.md")))
    families = [
        each.describe()[0] for each in vars(metrics).values() if isinstance(each, MetricWrapperBase)
    ]

    assert {word for name in fields if "`" in name for word in re.findall(r"\w+", name)} == {
        field.alias for model in models for field in model.model_fields.values()
    }
    assert numbers(fields["`rejected`"][0]) == list(MAY_MEAN_REJECTED)
    assert flags - connection <= set(re.findall(r"--[a-z-]+", section(PAGE, "Flags")))
    assert set(re.findall(r"`(kubeffect_proxy_\w+?)(?:_total)?`", PAGE)) == {
        family.name for family in families
    }


def test_the_file_and_the_rules_that_it_shows_fit_each_other():
    file, spec = blocks(PAGE, "yaml")
    stream = file + policy(actions=["payments.*"], **yaml.safe_load(spec))

    result = run("lint", "-", stdin=stream)

    assert result.stdout == "Checked 1 object and 1 proxy file: 0 errors, 0 warnings.\n"


def test_the_problem_and_the_stored_reply_are_those_that_the_proxy_writes():
    problem, stored = map(json.loads, blocks(PAGE, "json"))
    denial = PolicyDenied("", reason=problem["reason"])
    reply = Reply(201, [("content-type", "application/json")], b'{"id": "re_1"}')
    kept = re.findall(r"`([a-z-]+)`", PAGE.split("headers are kept:")[1].split("\n\n")[0])

    assert json.loads(Problem.of_refusal(denial, problem["effect"]).reply().body) == problem
    assert (
        json.loads(replays.to_result(reply, Request("POST", "/", "", [], b"", ""), None)) == stored
    )
    assert set(kept) == replays.STORED_HEADERS


@pytest.mark.parametrize("vector", foreign.marked("vectors: caller"))
def test_caller_vectors(vector):
    assert Caller(vector["message"].encode(), salt="another").matches(vector["caller"])
