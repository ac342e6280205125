"""Files of seeds, as people, databases and spreadsheets save them."""

import io
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubeffect.core.effects.keys import KeyTemplate
from kubeffect.core.policy.key_shapes import key_shape
from kubeffect.services import table
from kubeffect.services.seed import rows
from tests.core.test_decisions import a_policy

HEADER = "action,key,result\n"
PLAIN = HEADER + 'refund,café:1,re_1\nmail,007,\nrefund,a\\nb,"{""id"": 1.10}"\n'


def read(content, spec=None, **options):
    data = content if isinstance(content, bytes) else content.encode()
    policies = [a_policy(actions=["refund", "mail"], **spec or {})]
    return rows.read(io.BytesIO(data), "shop", policies, **options)


def seeds(content, **options):
    return [(seed.action, seed.key, seed.result) for _, seed in read(content, **options).rows]


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n").replace(",", "\t").encode("utf-16"),
        "sep=;\n" + PLAIN.replace(",", ";"),
        "Charges\n\n" + PLAIN.replace(HEADER, "Action , KEY,Result\n,,\n"),
        PLAIN.replace("mail,007", " mail , 007 "),
        PLAIN.encode("utf-8-sig") * 2,
        '{"action":"refund","key":"café:1","result":"re_1"}\n{"action":"mail","key":"007"}\n'
        r'{"action":"refund","key":"a\\nb","result":{"id":1.10}}',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    found = [(*named, result and result.replace(" ", "")) for *named, result in seeds(saved)]

    assert found == [
        ("refund", "café:1", '"re_1"'),
        ("mail", "007", None),
        ("refund", "a\\nb", '{"id":1.10}'),
    ]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        *((text, text) for text in ("ch_123", "007", "NaN", "12e45", "é")),
        ("42", 42),
        ('"""42"""', "42"),
        ("TRUE", True),
        ("null", None),
        ('"[1, 2]"', [1, 2]),
    ],
)
def test_a_result_is_json_where_it_is_spelled_so_and_else_text(cell, value):
    [(_, _, result)] = seeds(f"{HEADER}refund,a,{cell}")

    assert json.loads(result) == value


@pytest.mark.parametrize("cell", ["", " ", "NULL", r"\N"])
def test_an_empty_cell_is_no_result(cell):
    assert seeds(f"{HEADER}refund,a,{cell}") == [("refund", "a", None)]


@pytest.mark.parametrize(
    "key",
    [
        *("1.23457E+11", "1234.0", "1,234", "4111111111111110000", "#NAME?", "'007", '="007"'),
        *("1-Mar", "Mar-01", "1/2/2030", "cafÃ©", "a\u200b", "a\nb"),
        *("refund:1.23457E+11", "refund:#N/A:2", "cafe\u0301"),
    ],
)
def test_a_key_that_looks_rewritten_is_refused_in_csv_until_it_is_called_exact(key):
    cell = key.replace('"', '""')
    as_csv, as_json = f'{HEADER}refund,"{cell}"', json.dumps({"action": "refund", "key": key})
    with pytest.raises(table.InvalidTable, match=r"line 2: the key .* --exact-keys"):
        read(as_csv)

    assert seeds(as_csv, exact_keys=True) == seeds(as_json) == [("refund", key, None)]
    assert read(as_csv, exact_keys=True).warnings == []
    assert "line 1: the key " in read(as_json).warnings[0]


def test_a_key_with_a_date_or_a_decimal_in_it_is_taken():
    keys = ["report:1/2/2030", "release:1.0", "rent:Mar-01", "5.5", "2030-01-02", "12e45"]

    assert [key for _, key, _ in seeds(HEADER + "".join(f"mail,{k}\n" for k in keys))] == keys


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("refund,a,re_1\n", "a header with the columns action and key"),
        (b"\x1f\x8b\x08", "it is compressed"),
        (PLAIN + "refund,,re_2", "line 5: the key is missing"),
        (PLAIN + ",b", "line 5: the action is missing"),
        (PLAIN + "a refund,b", "line 5: 'a refund' is not an action"),
        (PLAIN + f"refund,{'k' * 1025}", "line 5: The key has 1,025 characters"),
        (PLAIN + "refund,b,{'id': 1}", "line 5: the result must be"),
        (PLAIN + f"refund,b,{'é' * 8192}", "line 5: the result must be"),
        (PLAIN + "refund,b,1.23457E+11", "line 5: the result .* a spreadsheet"),
        (PLAIN + "refund,007", "line 5: line 3 gives this key to the action mail"),
        (PLAIN + "refund,café:1,re_2", "line 5: line 2 has this key with another result"),
        (PLAIN + 'refund,b,"\nrefund,c,"\n', "line 5 runs on over line 6"),
        ("action,key,state\nrefund,a,FAILED", "line 2: its state is FAILED"),
        ("action,key,namespace\nrefund,a,test", "line 2: it is for the namespace 'test'"),
        ('{"action": "refund", "key": 1.5}', "line 1 has a key that is not text"),
        ('{"action": "refund", "key": "a", "result": NaN}', "line 1: the result must be"),
        (PLAIN + 'refund,b,"[NaN]"', "line 5: the result must be"),
        ('{"action": "refund", "key": "\\ud800"}', "line 1: The key holds a lone surrogate"),
        ('[\n  {"action": "refund", "key": "a"}\n]', "it is a JSON array.*jq"),
        ('{"action": "refund", "key": "a",}', "line 1 is not one JSON object .Expecting property"),
        (PLAIN + "ship,b", "line 5: No EffectPolicy .* shop. .* --without-policy"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_row_that_could_be_misread_is_refused_with_its_line(content, cause):
    with pytest.raises(table.InvalidTable, match=cause):
        read(content)


def test_a_key_that_comes_twice_is_seeded_once():
    twice = HEADER + "refund,a\nrefund,a,re_1\nrefund,a,re_1\nrefund,a\n"

    assert seeds(twice) == [("refund", "a", '"re_1"')]
    assert seeds(twice + "refund,a,re_2", keep_first=True) == seeds(twice)


@pytest.mark.parametrize(
    "content",
    ["key,reslt,action\na,re_1,refund", '{"key": "a", "reslt": "re_1", "action": "refund"}\n'],
)
def test_a_column_that_means_nothing_is_named(content):
    assert seeds(content) == [("refund", "a", None)]
    assert read(content).warnings == ["Ignored columns: reslt"]


def test_only_the_lack_of_a_policy_can_be_waived():
    assert seeds(HEADER + "ship,a,p_1", without_policy=True) == [("ship", "a", '"p_1"')]
    with pytest.raises(table.InvalidTable, match="does not understand `secret`"):
        read(HEADER + "refund,a,re_1", {"secret": True}, without_policy=True)


@pytest.mark.parametrize("key", ["42", "refund:", "Refund:42", "refund:a:b", "refund:5%"])
def test_a_key_that_the_policys_template_cannot_give_is_refused(key):
    with pytest.raises(table.InvalidTable, match="line 3: no call can have the key"):
        read(f"{HEADER}refund,refund:a%3Ab\nrefund,{key}", {"key": "refund:{order.id}"})


@given(
    st.sampled_from(["{a}", "r:{a}", "{a}-{b}.", "{{x}}:{a}]{b}:{a}", "{a}é{b}", "fixed"]),
    st.text("a4%:-].é\n", min_size=1),
    st.text("a4%:-].é\n", min_size=1),
)
def test_every_key_that_a_template_gives_fits_it(template, a, b):
    assert key_shape(template)(KeyTemplate(template).fill({"a": a, "b": b}))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: HEADER + "\n" * 31_000_000, "more than 2,000,000 lines"),
        (lambda: HEADER + "," * 2**21, "a row may have 1,048,576 characters"),
        (lambda: HEADER + '"\n",' * 2**19, "a row may have 1,048,576 characters"),
        (lambda: '{"result":[' + "[]," * 2**20, "more than 1,048,576 characters"),
    ],
)
def test_a_file_beyond_a_limit_is_refused(content, cause):
    with pytest.raises(table.InvalidTable, match=cause):
        read(content())


def test_more_keys_than_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 2)
    with pytest.raises(table.InvalidTable, match="more than 2 keys"):
        read(PLAIN)


def test_blank_lines_take_no_more_memory_than_their_text():
    content = (PLAIN + "\r\n" * 30_000).encode()
    tracemalloc.start()
    try:
        assert len(read(content).rows) == 3
        assert tracemalloc.get_traced_memory()[1] < 10 * len(content)
    finally:
        tracemalloc.stop()
