"""Checks that share a read get the plain judge's answers, for far fewer questions."""

import random
import re
import sys

import pytest

from kubeffect.api.verifier import Criteria
from kubeffect.core.cel.index import Index
from kubeffect.core.cel.program import CelError, Program
from kubeffect.core.verification import shared_read
from kubeffect.core.verification.expressions import expression
from kubeffect.core.verification.judge import Page, ReadError, judge
from kubeffect.core.verification.shared_read import judge_together
from kubeffect.core.verification.words import Word, WordIndex, spellings
from tests.verifiers.harness import BINDING

UUID = "b8c7c08a-8811-4059-b0f7-1a5b3f20ee66"
KEYS = ["k1", "INV-7/a", "17", "#5.", "--", "é-1", "заказ", "41B", UUID, f"#{UUID}=", "ski:1"]
ODD = [None, True, False, 17, 17.0, 1, 2**70, "", " ", "a\0", "\udce9", [], {}, {"a\0": 1}]
OF_RECORD = [
    *["record.a", "record.b", "record['a']"] * 3,
    "record.c.d",
    "record",
    "int(record.a)",
    "string(record.b)",
    "record.a.lowerAscii()",
    "record.b.split(' ')",
    "[record.a, record.b]",
    "bytes(record.a)",
    "(record.a == 'k1' ? record.b : 'no')",
]
OF_ATTEMPT = [
    *["key", "idempotencyKey", "args.x"] * 3,
    "'k1'",
    "int(key)",
    "string(args.x)",
    "('%' + key)",
    "[key, args.x]",
    "bytes(key)",
    "args.missing",
]
ATOMS = [
    *["{r} == {a}", "{a} == {r}"] * 3,
    "{r} in {a}",
    "{a} in {r}",
    *(
        f"{x}.{f}({y})"
        for f in ("contains", "startsWith", "endsWith")
        for x, y in [("{r}", "{a}"), ("{a}", "{r}")]
    ),
    "record.b.exists(t, t == {a})",
    "record.b.exists(key, key == {a})",
    "record.b.exists(t, t.contains({a}) && {r} != t)",
    "args.x.exists(t, t == {r})",
    "(has(record.a) ? record.a == {a} : false)",
    "(dyn({r}) ? true : {r} == {a})",
    "{r} != {a}",
    *["{r}.matches({a})", r"{r}.matches('(?i)\\b' + {a} + '$')", "{r}.matches('.*' + {a})"] * 2,
    "{r}.matches({a} + '?')",
    "{r}.split(' ').exists(t, t == {a})",
    "[record.a, record.b].exists(t, t.contains({a}))",
    "{r} != 'k1'",
    "{a} == 'k1'",
    "has(record.a)",
    "dyn({r})",
    "{{'k1': 1, record.a: 2}}[key] == 2",
]


def respelled(chance, key):
    return chance.choice(
        [
            key,
            key,
            key.upper(),
            f"'{key}",
            f"paid {key}, thanks",
            f"x{key}",
            f"{key}0",
            f"%{key}",
            key[:-1],
            re.sub(r"\W", "", key),
            " ".join(key),
            "".join(f"%{byte:02X}" for byte in key.encode()),
            f"\x1b[1m{key}",
            f"a\\t{key}",
            key.translate(str.maketrans("ski", "\u017f\u212a\u0131")),
        ]
    )


def value(chance, oddness):
    if chance.random() >= oddness:
        return respelled(chance, chance.choice(KEYS))
    inner = value(chance, oddness / 2)
    return chance.choice([*ODD, *[[inner], [inner, "k1"], {"d": inner}, {str(inner): 1}] * 3])


def record(chance, oddness):
    members = {name: value(chance, oddness) for name in "abc" if chance.random() >= oddness / 4}
    return members if chance.random() >= oddness / 8 else value(chance, oddness)


def bindings(chance, oddness):
    return {
        place: BINDING.replace(
            attempt_id=f"attempt-{place}",
            key=key,
            idempotency_key=chance.choice(KEYS),
            arguments={"x": value(chance, oddness)},
        )
        for place, key in enumerate(chance.sample(KEYS, 5))
    }


def condition(chance, depth=2):
    if depth and chance.random() < 0.45:
        left, right = condition(chance, depth - 1), condition(chance, depth - 1)
        return chance.choice([f"({left} && {right})", f"({left} || {right})"] * 4 + [f"!({left})"])
    while True:
        atom = chance.choice(ATOMS).format(r=chance.choice(OF_RECORD), a=chance.choice(OF_ATTEMPT))
        try:
            expression("select", atom)
        except CelError:
            continue
        return atom


def is_false(program, variables):
    try:
        return program.evaluate(variables) is False
    except CelError:
        return False


ROUNDS = [150, pytest.param(5000, marks=pytest.mark.slow)]


@pytest.mark.parametrize("rounds", ROUNDS)
def test_the_index_rules_out_only_what_is_false(rounds):
    chance, ruled_out = random.Random(rounds), 0
    for _ in range(rounds):
        select = condition(chance)
        program = expression("select", select, loose=chance.random() < 0.5)
        attempts = [each.variables() for each in bindings(chance, 0.5).values()]
        index = Index(program, "record", attempts)
        for each in (record(chance, chance.choice([0, 0.6])) for _ in range(20)):
            mask = index.candidates(each)
            for attempt in (a for place, a in enumerate(attempts) if not mask >> place & 1):
                ruled_out += 1
                assert is_false(program, {**attempt, "record": each}), (select, each, attempt)
    assert ruled_out > 10 * rounds


@pytest.mark.parametrize("items", ["record.l", "(record.l + [])"])
def test_the_index_leaves_a_loop_that_is_too_long_to_fail(items):
    program = expression("select", f"{items}.exists(n, n < 0) && record.a == key")
    index = Index(program, "record", [BINDING.variables()])

    for length, is_ruled_out in ((9_000, True), (10_001, False)):
        each = {"a": "other", "l": [0] * length}
        assert is_false(program, {**BINDING.variables(), "record": each}) == is_ruled_out
        assert (index.candidates(each) == 0) == is_ruled_out


def test_the_word_index_misses_no_word():
    chance, words = random.Random(1), list(map(Word, KEYS))
    index = WordIndex([word] for word in words)
    found = set()
    for each in (record(chance, 0.3) for _ in range(1000)):
        mask = index.candidates(each)
        for place, word in enumerate(words):
            if any(map(word.stands_in, spellings(each))):
                found.add(word)
                assert mask >> place & 1, (word.text, each)
    assert found == set(words)


def test_the_word_index_knows_every_letter_that_passes_for_an_ascii_one():
    everything = "".join(map(chr, range(128, sys.maxunicode + 1)))
    for letter in re.findall("[a-z0-9]", everything, re.IGNORECASE):
        [plain] = (each for each in "iks" if Word(each).stands_in(letter))
        assert WordIndex([[Word(plain)]]).candidates(letter) == 1


def pages(chance, oddness):
    for number in range(chance.randint(1, 3)):
        records = [record(chance, oddness) for _ in range(chance.randint(0, 2))]
        yield Page(
            records,
            body=chance.choice([None, records, {"data": records, "no": [value(chance, 0)]}]),
            partial=chance.choice([None] * 15 + ["cut"]),
            text=chance.choice([None, f"title\n{value(chance, 0)}\n"]),
            rereadings=[record(chance, oddness)] * chance.choice([0, 0, 1]),
            continues=number > 0,
        )


@pytest.mark.parametrize("rounds", ROUNDS)
def test_each_check_gets_the_answer_of_the_plain_judge(rounds, monkeypatch):
    chance, seen = random.Random(rounds), set()
    monkeypatch.setattr(shared_read, "_SHARED_QUESTIONS", 0)
    for _ in range(rounds):
        monkeypatch.setattr(shared_read, "_FEW_QUESTIONS", chance.choice([2, 100, 100]))
        oddness = chance.choice([0, 0, 0.3])
        criteria = Criteria(
            select=chance.choice([None, *[condition(chance)] * 20]),
            match=chance.choice(["true", "true", "size(record.c) > 4"]),
            pending=chance.choice([None, None, "record.b == 'k1'"]),
            result=chance.choice([None, "record.b", "[body]"]),
            finality_ref=chance.choice([None, None, "'no'", "size(body.no) > 0 ? 'no' : null"]),
        )
        checks, listing = bindings(chance, oddness), list(pages(chance, oddness))

        def read(listing=listing, breaks=chance.random() < 0.05):  # noqa: B008
            yield from listing
            if breaks:
                raise ReadError("cut short")

        answers = dict(judge_together(criteria, checks, read))

        assert answers == {n: judge(criteria, each, read()) for n, each in checks.items()}, criteria
        seen |= {"alike" if "resembles" in a.evidence else a.observed for a in answers.values()}
    assert seen == {"present", "absent", "conflicting", "unknown", "alike"}


ROWS = [{"n": str(n), "ref": f"r{n:04}", "memo": f"for r{n:04}.", "tags": [n]} for n in range(1000)]


def numbered(*numbers):
    return {n: BINDING.replace(key=f"r{n:04}", arguments={"n": n}) for n in numbers}


@pytest.mark.parametrize(
    "select",
    [
        "record.ref == key",
        "has(record.ref) && record.memo != '' && key == record.ref.lowerAscii()",
        "record.ref == idempotencyKey || int(record.n) == args.n",
        "record.memo.contains(key) && double(record.n) >= args.n",
        "record.memo.startsWith('for ' + key) || record.ref.endsWith(key)",
        "key.startsWith(record.ref)",
        "record.ref in [key, idempotencyKey]",
        "args.n in record.tags",
        "record.tags.exists(tag, tag == args.n)",
        "has(record.ref) ? record.ref == key : false",
        r"record.memo.matches('(?i)\\b' + key + '\\b')",
        "record.memo.matches('^for ' + key + '.*')",
        "record.memo.split(' ').exists(word, word == key + '.')",
        "[record.n, record.memo].exists(text, text.contains(key))",
    ],
)
def test_the_questions_grow_with_rows_plus_checks(select, monkeypatch):
    asked, evaluate = [], Program.evaluate
    monkeypatch.setattr(Program, "evaluate", lambda *args: asked.append(0) or evaluate(*args))
    rows, checks = ROWS[:300], numbered(*range(250, 350))

    answers = dict(
        judge_together(Criteria(select=select, match="true"), checks, lambda: [Page(rows)])
    )

    assert [answers[n].observed for n in checks] == ["present"] * 50 + ["absent"] * 50
    assert len(asked) < 5 * (len(rows) + len(checks))


def test_a_costly_check_waits_for_the_others_to_be_answered(monkeypatch):
    monkeypatch.setattr(shared_read, "_SHARED_QUESTIONS", 0)
    criteria = Criteria(select="record.ref == key || (args.n == 1 && record.n < key)", match="true")
    events = []

    def read():
        events.append("read")
        return [Page(ROWS)]

    for number, answer in judge_together(criteria, numbered(1, 2, 3), read):
        events.append(f"{number} {answer.observed}")

    assert events == ["read", "3 present", "2 present", "read", "1 conflicting"]
