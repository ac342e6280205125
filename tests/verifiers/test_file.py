import json
import os
import tracemalloc

import pytest

from kubeffect_verifiers.tables import read_table
from tests.verifiers.harness import BINDING, refund, run_here
from tests.verifiers.kinds import file_spec

TEXTS = {
    "JSON": json.dumps([refund(key="other"), refund(id="ré")], indent=1, ensure_ascii=False),
    "JSONLines": f"{json.dumps(refund(key='other'))}\n\n{json.dumps(refund(id='ré'))}",
    "CSV": 'id, key ,amount,status\n"a,\nb",other,1,done\n,,,\n\nré, "idem-1",5000 ,done',
}


def seen(spec, **binding):
    answer = run_here(spec, BINDING.replace(**binding))
    return f"{answer['observed']}: {answer['evidence']}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("form", TEXTS)
def test_a_file_is_read_as_people_save_it(volume, form, newline, encoding):
    (volume / "refunds").write_text(TEXTS[form], encoding, newline=newline)

    assert run_here(file_spec(form=form))["result"] == {"id": "ré"}


def test_the_delimiter_and_the_place_of_the_records_can_be_chosen(volume):
    (volume / "a").write_text(TEXTS["CSV"].replace(",", ";"))
    (volume / "b").write_text(json.dumps({"refunds": [refund()]}))

    assert seen(file_spec("a", "CSV", delimiter=";")).startswith("present")
    assert seen(file_spec("b", "JSON", records="body.refunds")).startswith("present")
    assert seen(file_spec("b", "JSON")) == "unknown: records must give a list"


@pytest.mark.parametrize(
    ("form", "content", "why"),
    [
        ("JSON", b"", "not valid JSON"),
        ("CSV", b"", "first row"),
        ("CSV", b"id;key\n", "set delimiter"),
        ("CSV", b"key,key\n", "first row"),
        ("CSV", b"id,key\n1,a\n2", "line 3 does not have 2 columns"),
        ("CSV", b'id,key\n1,"idem', "line 2 is not valid CSV"),
        ("CSV", b"id,key\n1,\xe9\n", "not UTF-8"),
    ],
)
def test_a_file_that_is_not_whole_is_unknown(volume, form, content, why):
    (volume / "refunds").write_bytes(content)

    outcome = seen(file_spec(form=form))

    assert outcome.startswith("unknown")
    assert why in outcome


def test_a_long_header_allows_fewer_rows(volume):
    (volume / "refunds").write_text(f"key,{'k' * 131_069}\n" + "a,\n" * 20_000)

    assert seen(file_spec(form="CSV")).startswith("unknown: with this header, the file may have")


def test_blank_lines_take_no_more_memory_than_their_text():
    text = "key\n" + "\r\n" * 30_000 + "a\n"
    tracemalloc.start()
    try:
        assert read_table(text, ",").rows == [{"key": "a"}]
        assert tracemalloc.get_traced_memory()[1] < len(text)
    finally:
        tracemalloc.stop()


def test_only_a_file_missing_from_its_directory_can_be_absent(volume):
    (volume / "dangling").symlink_to("nowhere")
    os.mkfifo(volume / "pipe")

    assert seen(file_spec("refunds", missingIsAbsent=True)).startswith("absent")
    for path in ("unmounted/refunds", "dangling", "pipe"):
        assert seen(file_spec(path, missingIsAbsent=True)).startswith("unknown")


def test_a_value_cannot_lead_out_of_the_volume(volume):
    (outside := volume.with_name("outside")).write_text(json.dumps(refund()))

    for value in ("../outside", str(outside)):
        assert "out of the volume" in seen(file_spec("{name}"), arguments={"name": value})


BY_PAYMENT = {"select": "record.payment == args.payment_id", "pending": None, "result": None}
IF_ANY = "has(record.payment) && record.payment == args.payment_id"


@pytest.mark.parametrize(
    ("form", "content", "why"),
    [
        ("CSV", "Report is not ready yet\n", "not a header with the column amount"),
        ("CSV", "<html><body>Session expired</body></html>", "not a header"),
        ("CSV", "txn_1,5000\n", "not a header"),
        ("CSV", "txn_0,1\ntxn_1,5000\n", "not a header"),
        ("CSV", "Payment,amount\ntxn_1,5000\n", "not a header with the column payment"),
        ("CSV", 'payment,amount,memo\ntxn_0,1,"\ntxn_1,5000,"\n', "quote on line 2 runs on"),
        ("CSV", 'memo,payment,amount\n"a,x,1\nb,txn_1,5000\n27",y,1\n', "quote on line 2"),
        ("CSV", 'payment,memo,amount\ntxn_1,",1\ntxn_2,",5000\n', "quote on line 2 runs on"),
        ("CSV", 'payment,amount,"memo\ntxn_1,5000,x"\n', "quote on line 1"),
        ("CSV", "payment,amount\ntxn_0,1\namount,payment\n5000,txn_1\n", "line 3 is a second"),
        ("CSV", "payment,amount\n\ufeffAmount,Payment\n5000,txn_1\n", "line 2 is a second"),
        ("CSV", "payment,amount\ntxn_0,1\n\ufefftxn_1,5000\n", "resembles"),
        ("CSV", 'payment,amount\n="txn_1",5000\n', "resembles"),
        ("CSV", "payment,amount\n\x1b[32mtxn_1\x1b[0m,5000\n", "resembles"),
        ("CSV", "payment,amount\n,1\n,5000\n", "payment is blank in every record"),
        ("CSV", "Statement\n\npayment,amount\ntxn_1,5000\n", "as the header on line 1 does"),
        ("CSV", 'payment,amount\ntxn_1,"5,000"\n', "match cannot convert"),
        ("JSON", '[{"payment": null, "amount": 5000}]', "payment is blank in every record"),
        ("JSON", '[\n{"payment": "txn_1"},\n]', "not valid JSON at line 3"),
        ("JSONLines", "", "empty"),
        ("JSONLines", "\ufeff\r\n", "empty"),
        ("JSONLines", '{"error": "not ready"}\n', "no record in the file has payment"),
        ("JSONLines", '{"payment": "txn_0"}\nnot ready\n', "line 2: "),
    ],
)
def test_a_file_that_is_not_what_it_seems_is_unknown(volume, form, content, why):
    (volume / "refunds").write_text(content)

    outcome = seen(file_spec(form=form, **BY_PAYMENT | {"select": IF_ANY}))

    assert outcome.startswith("unknown")
    assert why in outcome


@pytest.mark.parametrize(
    ("content", "fields", "expected"),
    [
        ("payment,amount\n", {}, "absent"),
        ("payment,amount\n,1\ntxn_0,1\n", {}, "absent"),
        ('payment,amount,memo\ntxn_0,1,"Dear Ann,\nthanks"\n', {}, "absent"),
        ('payment,amount,memo\ntxn_1,5000,"Ann,\nRoad, Town, Land"\n', {}, "present"),
        ("payment,amount\ntxn_0,1\npayment,amount\ntxn_1,5000\n", {}, "present"),
        ("Ref no.,amount\n", {"select": "record['Ref no.'] == key"}, "absent"),
        ("payment,amount,refund:req_1\n", {"select": "record.payment == key"}, "unknown"),
        ("Ref,amount\n", {"select": "record['Ref no.'] == key"}, "unknown"),
        ("id\n", {"records": "body.map(r, {'payment': r.id, 'amount': 1})"}, "absent"),
        ("Wait\n", {"records": "body.map(r, {'payment': r.id, 'amount': 1})"}, "unknown"),
        ("Wait\n", {"select": None, "match": "true"}, "unknown"),
    ],
)
def test_a_header_is_known_by_the_columns_that_are_used(volume, content, fields, expected):
    (volume / "refunds").write_text(content)

    assert seen(file_spec(form="CSV", **BY_PAYMENT | fields)).startswith(expected)


@pytest.mark.parametrize("memo", ["\x1b[1;32midem-1\x1b[0m", "paid\\tidem-1", "a\\u00a0idem-1"])
def test_a_key_is_noticed_after_an_escape_that_ends_in_a_letter(volume, memo):
    (volume / "refunds").write_text(json.dumps([refund(key="other", memo=memo)]))

    assert "resembles" in seen(file_spec(form="JSON"))


def test_rows_reach_cel_one_at_a_time(volume):
    beyond_cel = {"key": "other", "serial": 10**30}
    (volume / "refunds").write_text(json.dumps([beyond_cel, refund()]))

    assert seen(file_spec(form="JSON")).startswith("present")
