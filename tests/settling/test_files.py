"""Files of resolutions, as people and spreadsheets save them."""

import io
import json

import pytest

from kubeffect.core.effects.keys import effect_name
from kubeffect.services import table
from kubeffect.services.resolve import rows
from kubeffect.services.resolve.inputs import ResolutionInput

HEADER = "namespace,name,key,attempt,outcome,reason\n"
PLAIN = HEADER + 'shop,a-1,a,1,committed,"re_1, café"\nshop,b-2,b,2,failed,absent\nshop,c-3,c,1,,\n'


def read(content, **options):
    data = content if isinstance(content, bytes) else content.encode()
    return rows.read(io.BytesIO(data), "default", **options)


def delimited(mark):
    return PLAIN.replace(",", mark).replace(f"{mark} café", ", café")


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        delimited(";"),
        "sep=;\n" + delimited(";"),
        delimited("\t").encode("utf-16"),
        PLAIN.replace(HEADER, HEADER.title()).replace("failed", " FAILED "),
        'The "outage; by name, key\n\n' + PLAIN.replace("\n", ",,\n,,,,,\n\n"),
        PLAIN.replace(",1,", ",1.0,"),
        PLAIN + PLAIN.rpartition("shop,c")[0],
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved):
    sheet = read(saved)

    assert [(row.namespace, row.name, row.attempt, row.given) for row in sheet.rows] == [
        ("shop", "a-1", 1, ResolutionInput("COMMITTED", "re_1, café")),
        ("shop", "b-2", 2, ResolutionInput("FAILED", "absent")),
    ]
    assert sheet.undecided == 1


def test_json_lines_give_a_result_as_a_value_and_may_leave_out_what_has_a_default():
    lines = [
        {"key": " a\u2028", "attempt": 1, "outcome": "COMMITTED", "result": {"id": "re_1"}},
        {"key": "b", "attempt": 3, "outcome": "failed", "newIdempotencyKey": True, "reason": "no"},
        {"key": "c", "attempt": 1, "outcome": "committed", "result": None},
    ]
    text = "\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in lines)

    a, b, c = read(text, reason="ticket 7").rows

    assert (a.namespace, a.name) == ("default", effect_name(" a\u2028"))
    assert a.given == ResolutionInput("COMMITTED", "ticket 7", '{"id":"re_1"}')
    assert (b.line, b.given) == (3, ResolutionInput("FAILED", "no", new_idempotency_key=True))
    assert c.given.result == "null"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n", "it is empty"),
        (b"PK\x03\x04", "it is a workbook"),
        (PLAIN.encode("cp1252"), "line 2 is not UTF-8"),
        (PLAIN.encode("utf-16-le").replace(b"\xe9", b"e"), "line 1 is not UTF-8"),
        (PLAIN.replace("outcome", "verdict"), "is a header with the columns outcome"),
        (PLAIN.replace("key", "Reason"), "line 1 has reason 2 times"),
        (PLAIN.replace('"', ""), "line 2 has more cells"),
        (PLAIN.replace("absent", '"absent'), "line 3 is not valid CSV"),
        (PLAIN.replace("failed", "faild"), "line 3: the outcome 'faild'"),
        (PLAIN.replace("absent", " "), "line 3: the reason is missing"),
        (PLAIN.replace("absent", "x" * 1025), "line 3: the reason is longer"),
        (PLAIN.replace(",2,", ",,"), "line 3: the attempt is missing"),
        (PLAIN.replace(",2,", ",1.000,"), "line 3: attempt is '1.000'"),
        (PLAIN.replace("b-2", "a-1"), "line 3: line 2 says something else"),
        (PLAIN.replace("b-2,b", ","), "line 3: it gives an outcome, but no"),
        (PLAIN.replace("b-2", "refund:2"), "is not an Effect's name"),
        (PLAIN.replace("shop", "my shop"), "is not a namespace"),
        (HEADER + "shop,c-3,c,1,,\n", "no row has an outcome"),
        ('[{"key": "a"}]', "it is a JSON array"),
        ('{"key":' * 100_000, "line 1 is not one JSON object"),
        ('{"key": "a", "namspace": "shop"}', "line 1 has the field 'namspace'"),
        ('{"outcome": "committed", "outcome": "failed"}', "line 1 has outcome 2 times"),
        ('{"outcome": "committed", "Outcome": "failed"}', "line 1 has outcome 2 times"),
        ('{"outcome": "committed", "result": [{"id": 1, "id": 2}]}', "line 1 has id 2 times"),
        ('{"key":"a","attempt":1,"outcome":"failed","reason":"x","result":1}', "goes only with"),
    ],
    ids=lambda value: repr(value[-30:]),
)
def test_a_file_that_could_be_misread_is_refused_with_its_cause(content, cause):
    with pytest.raises(table.InvalidTable, match=cause):
        read(content)


def test_a_file_beyond_the_limits_is_refused():
    many = "".join(f"shop,a-{n},,1,failed,x\n" for n in range(rows.MAX_ROWS + 1))
    with pytest.raises(table.InvalidTable, match="more than 50,000 rows"):
        read(HEADER + many)
    with pytest.raises(table.InvalidTable, match="larger than 32 MiB"):
        read(b" " * (table.MAX_BYTES + 1))


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ('shop,d,d,1,failed,"\nshop,e,e,1,committed,"\n', "line 5 runs on over line 6"),
        ('shop,d,d,1,failed,"No\nshop,e,e,1,comitted,x\nshop,f,f,1,,27"\n', "over line 6"),
        ('shop,d,d,1,,"\nshop,e,e,,committed\nshop,f,f,1,,"\n', "over line 6"),
        ("outcome,name,attempt,reason\nfailed,d,1,x\n", "line 5 is a second header"),
    ],
)
def test_a_row_is_never_swallowed_or_passed_over(more, why):
    with pytest.raises(table.InvalidTable, match=why):
        read(PLAIN + more)


def test_a_sheet_gives_a_result_or_a_permanent_refusal():
    sheet = read(
        "name,attempt,result,permanent,outcome\n"
        'a,1,re_1,,committed\nb,1,"{""id"": 1}",no,committed\nc,1,,TRUE,failed\n',
        reason="seen",
    )

    assert [row.given for row in sheet.rows] == [
        ResolutionInput("COMMITTED", "seen", '"re_1"'),
        ResolutionInput("COMMITTED", "seen", '{"id": 1}'),
        ResolutionInput("FAILED", "seen", permanent=True),
    ]


def test_a_reason_may_take_several_lines():
    reason = "Looked in:\nthe bank, the mail, the log, the shop, the rest\nfailed"

    assert read(f'{HEADER}shop,a,a,1,failed,"{reason}"\n').rows[0].given.reason == reason


@pytest.mark.parametrize(
    "result", ["12345678901234567.89", '{"a":[0.10,1e-400,1234567890123456789012]}']
)
def test_a_result_in_json_lines_keeps_its_digits(result):
    line = f'{{"key": "a", "attempt": 1, "outcome": "committed", "result": {result}}}'

    assert read(line, reason="seen").rows[0].given.result == result
