"""Pages of any size and shape stay within a pod's memory, or are refused."""

import gzip
import random
import sys

import pytest

from kubeffect.core.cel.program import CelError, Program
from kubeffect_verifiers import excerpts, memory
from kubeffect_verifiers.excerpts import excerpt
from tests.support.s3 import READER, SECRET_KEY
from tests.verifiers.harness import (
    FAST,
    Reply,
    bindings_for,
    found,
    http_spec,
    json_reply,
    number,
    observed,
    page,
    refund,
    run_here,
    run_job,
    run_job_here,
    spec_for,
)
from tests.verifiers.kinds import postgres_spec, s3_spec

OTHERS = [refund(id=f"re_{n}", key=f"other-{n}") for n in range(700)]
STRIPE = {
    "complete": "has(body.has_more) && size(body.data) >= 0",
    "cursor": "body.has_more ? body.data[size(body.data) - 1].id : null",
    "cursorParameter": "after",
}
PEAK = """
import pathlib, resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True)
pathlib.Path(sys.argv[1]).write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""


def some_value(chance, depth):
    kind = chance.random() if depth else 1
    if kind < 0.55:
        return {name: some_value(chance, depth - 1) for name in "abc" if chance.random() < 0.85}
    if kind < 0.8:
        return [some_value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return chance.choice([None, 0, 1, "a", "b", True])


def outcome(program, body):
    try:
        return program.evaluate({"body": body})
    except CelError:
        return CelError


@pytest.mark.parametrize(
    "source",
    [
        *("body", "body.a.b", "body['a'][0].c", "body[body.a]", "body.a[body.b].c"),
        *("has(body.a.b)", "has(body.a) ? body.a.b : body.c", "[size(body.a), body.a.b]"),
        *("body.a.size()", "size(body)", "body.a[size(body.a) - 1].b", "'b' in body.a"),
        *("body.a.map(x, x.b)", "body.a.map(body, body.b)", "{'k': body.a}.k.b", "[body.b][0].a"),
        *("body.a == body.b", "size(body.a.b) + size(body.c)", "[has(body.a), body[0].a]"),
    ],
)
def test_an_expression_cannot_tell_a_body_from_its_excerpt(source):
    program, chance = Program("next", source, ["body"]), random.Random(source)
    paths = program.syntax.paths_read("body")

    for body in (some_value(chance, 3) for _ in range(150)):
        assert outcome(program, excerpt(body, paths)) == outcome(program, body), body


@pytest.mark.parametrize(
    ("extra", "expected"),
    [(refund(), "present"), (refund(key="IDEM 1"), "unknown"), (refund(key="x"), "absent")],
)
def test_heavy_pages_are_judged_as_light_ones_are(serve, extra, expected):
    provider = serve(page(extra, *OTHERS, has_more=True, n=1), page(*OTHERS, has_more=False, n=2))

    answer = run_here(http_spec(provider.url + "/", **STRIPE, result="[record.id, body.n]"))

    assert answer["observed"] == expected
    assert answer.get("result") == (["re_1", 1] if expected == "present" else None)
    assert provider.targets == ["/", "/?after=re_699"]


@pytest.mark.parametrize("padding", [[], OTHERS], ids=["light", "heavy"])
@pytest.mark.parametrize(
    ("records", "body", "expected"),
    [
        ("body.data", {"data": [{"key": "IDEM-1"}], "no": {"key": "IDEM-1", "at": 1}}, "unknown"),
        ("[body.no]", {"no": {"key": "IDEM-1", "at": 1}}, "absent"),
        ("[body]", {"key": "x", "no": {"key": "IDEM-1", "at": 1}}, "absent"),
    ],
)
def test_a_lookalike_is_excused_only_if_it_is_the_refusal(serve, padding, records, body, expected):
    provider = serve(json_reply(body | {"padding": padding}))

    answer = run_here(http_spec(provider.url, records=records, finalityRef="body.no.key"))

    assert answer["observed"] == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"match": "size(body.data) > 0 && body.n == 1"}, "present: "),
        ({"complete": "body.data.all(r, has(r.id))"}, "present: "),
        ({"records": "body.data.filter(r, true)"}, "unknown: records would be given more than"),
        ({"match": "record in body.data"}, "unknown: match would be given more than 2,000 values"),
        ({"records": "[body]"}, "unknown: records would be given more than"),
    ],
)
def test_an_expression_is_refused_only_for_what_it_reads(serve, monkeypatch, fields, expected):
    monkeypatch.setattr(excerpts, "MAX_EXPRESSION_WEIGHT", 2000)

    answer = run_here(http_spec(serve(page(refund(), *OTHERS, n=1)).url, **fields))

    assert f"{answer['observed']}: {answer['evidence']}".startswith(expected)


def test_a_page_that_would_take_too_much_is_refused_and_spoils_no_other(serve):
    crowd = Reply(b'{"data": [' + b"{}," * 700_000 + b"{}]}")
    text = page(note='\\",{[' * 50_000, more=["{[" * 200_000] * 2)
    costly = page(note="%41" * 500_000)
    pages = {0: crowd, 1: text, 2: costly}
    provider = serve(lambda request: pages.get(number(request)) or found(request))

    verdicts = run_job_here(spec_for(provider), bindings_for(4))

    assert observed(verdicts) == {0: "unknown", 1: "absent", 2: "unknown", 3: "present"}
    assert f"more than {memory.MAX_PAGE_WEIGHT:,} values" in verdicts.answers[0].evidence
    assert f"more than {memory.MAX_MARKS:,} characters" in verdicts.answers[2].evidence


def test_a_listing_that_declares_entities_is_refused(serve, set_secrets):
    set_secrets(id=READER, secret=SECRET_KEY)
    listing = b"<ListBucketResult><IsTruncated>&no;</IsTruncated></ListBucketResult>"
    provider = serve(Reply(b'<!DOCTYPE x [<!ENTITY no "false">]>' + listing))

    assert "not valid XML" in run_here(s3_spec(provider.url, "reports", prefix="a"))["evidence"]


def listed(item, count, more=b"false"):
    items = b",".join(item.replace(b"#", b"%d" % n) for n in range(count))
    return b'{"has_more":%s,"data":[%s]}' % (more, items)


def peak_of(directory, spec, count):
    """The verdicts, and the most memory that the program had, in MiB."""
    wrapper = [sys.executable, "-c", PEAK, directory / "peak"]
    verdicts = run_job(directory, spec | {"timeout": "1h"}, bindings_for(count), wrapper)
    return observed(verdicts), int((directory / "peak").read_text()) >> 10


@pytest.mark.slow
def test_a_page_of_400_000_records_takes_half_of_a_pods_memory(serve, tmp_path):
    content = listed(b'{"key":"k#"}', 400_000).replace(b'"k7"', b'"idem-0","amount":5000')
    spec = spec_for(serve(lambda _: Reply(content)), **STRIPE, pending=None, result=None)
    spec["http"] |= {"cursor": "body.has_more ? 'more' : null"}

    answers, peak = peak_of(tmp_path, spec, 2)

    assert answers == {0: "present", 1: "absent"}
    assert peak < 300


@pytest.mark.slow
@pytest.mark.parametrize(
    ("item", "count"),
    [
        (b"[" * 50 + b"]" * 50, 14_000),
        (b'{"":' * 50 + b"0" + b"}" * 50, 14_000),
        ('"😀'.encode() + b"%41" * 10_000 + b'#"', 270),
    ],
    ids=["lists", "objects", "wide text"],
)
def test_many_checks_of_the_costliest_pages_fit_together(serve, tmp_path, item, count):
    reply = Reply(gzip.compress(listed(item, count)), headers={"Content-Encoding": "gzip"})
    spec = spec_for(serve(lambda _: reply), select="idempotencyKey == ''")

    answers, peak = peak_of(tmp_path, spec, 4)

    assert answers == dict.fromkeys(range(4), "absent")
    assert peak < 400


@pytest.mark.slow
def test_many_checks_of_many_rows_fit_together(postgres, set_secrets, tmp_path):
    set_secrets(dsn=postgres.dsn("reader"))
    rows = "SELECT repeat('x', 60) || n AS key FROM generate_series(1, 100000) n"

    answers, peak = peak_of(tmp_path, postgres_spec(rows) | FAST, 2)

    assert answers == dict.fromkeys(range(2), "absent")
    assert peak < 300
