import json
import os
import shutil
import tracemalloc
from pathlib import Path

import pytest

from kubeffect.api.verifier import VerifierSpec
from kubeffect.core.verification.judge import unwatched
from kubeffect_verifiers.documents import MAX_BYTES
from kubeffect_verifiers.file_source import observe_each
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
        ("JSONLines", b'{"key": "\xe9"}', "line 1 is not UTF-8 text. Set encoding"),
        ("CSV", b"", "the file is empty"),
        ("CSV", b"PK\x03\x04", "is a workbook"),
        ("CSV", b"id,key,amount,status\n\0\0", "line 2 has a NUL"),
        ("CSV", b"id;key\n", "has no column amount"),
        ("CSV", b"key,key\n", "has the column key twice"),
        ("CSV", b"id,key,amount,status\n1,a,1,done\n2", "line 3 ends before column 2"),
        ("CSV", b'id,key\n1,"idem', "line 2 is not valid CSV"),
        ("CSV", b"id,key\n1,\xe9\n", "line 2, column key is not UTF-8"),
    ],
)
def test_a_file_that_is_not_whole_is_unknown(volume, form, content, why):
    (volume / "refunds").write_bytes(content)

    outcome = seen(file_spec(form=form))

    assert outcome.startswith("unknown")
    assert why in outcome


def test_a_long_header_allows_fewer_rows_in_body(volume):
    (volume / "refunds").write_text(f"key,{'k' * 131_069}\n" + "a,\n" * 2_000)

    assert "too many rows" in seen(file_spec(form="CSV", records="body + []"))


@pytest.mark.parametrize(
    ("form", "header", "line"),
    [
        ("CSV", "key,amount,memo\n", f"other,1,{'x' * 8000}\n"),
        ("CSV", "key,amount,memo\n", f"{' ' * 8000},,\r\n\r\n"),
        ("JSONLines", "", json.dumps(refund(key="other", memo="x" * 8000)) + "\n"),
    ],
    ids=["rows", "blank lines", "JSON Lines"],
)
def test_a_file_is_not_held_in_memory(volume, form, header, line):
    size = (volume / "refunds").write_text(header + line * (MAX_BYTES // len(line) + 1))
    spec = file_spec(form=form, pending=None, result=None)
    tracemalloc.start()
    try:
        assert seen(spec).startswith("absent")
        assert tracemalloc.get_traced_memory()[1] < size / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("form", "fields", "size", "why"),
    [
        ("CSV", {}, 2**30 + 1, "larger than 1 GiB"),
        ("JSON", {}, MAX_BYTES + 1, "larger than 8 MiB"),
        ("CSV", {"match": "size(body) == 1"}, MAX_BYTES + 1, "if no expression needs all of body"),
    ],
)
def test_a_file_past_its_limit_is_refused_unread(volume, form, fields, size, why):
    (volume / "refunds").touch()
    os.truncate(volume / "refunds", size)

    assert why in seen(file_spec(form=form, **fields))


def test_a_loop_over_too_many_records_says_so(volume):
    (volume / "refunds").write_text(json.dumps([0] * 10_001))

    assert "records loops over" in seen(file_spec(form="JSON", records="body.filter(r, true)"))


@pytest.mark.parametrize(
    "records",
    [
        "body.filter(r, r.amount != '0')",
        "body.filter(r, r.amount != '0').map(r, {'key': r.key, 'amount': r.amount})",
    ],
)
def test_records_that_takes_each_row_alone_has_no_limit_on_rows(volume, records):
    rows = "other,1\n" * 10_001
    (volume / "refunds").write_text(f"key,amount\n{rows}a,5000\nb,0\nc,many\n")
    spec = file_spec(form="CSV", records=records, pending=None, result=None)

    assert observed(spec, "a", "b", "c", "d") == ["present", "unknown", "unknown", "absent"]


@pytest.mark.parametrize("records", ["body.filter(r, size(body) == 300)", "[body[299]]"])
def test_records_that_needs_the_other_rows_gets_them_all(volume, records):
    rows = [*[refund(key="other")] * 299, refund()]
    (volume / "refunds").write_text("\n".join(map(json.dumps, rows)))

    assert seen(file_spec(records=records)).startswith("present")


def test_a_key_is_noticed_in_a_row_that_records_left_out(volume):
    (volume / "refunds").write_text(json.dumps(refund(key="é-1")))

    assert observed(file_spec(records="body.filter(r, false)"), "é-1") == ["unknown"]


def test_a_line_without_end_is_refused(volume):
    (volume / "refunds").write_text("key\n" + "," * (2**20 + 1))

    assert seen(file_spec(form="CSV")) == "unknown: line 2 has more than 1,048,576 characters"


def observed(spec, *keys, watch=unwatched):
    source = VerifierSpec.model_validate(spec).file
    bindings = [BINDING.replace(idempotency_key=key, key=key.split("/")[0]) for key in keys]
    answers = dict(observe_each(source, bindings, watch))
    return [answers[place].observed for place in range(len(keys))]


@pytest.fixture
def opened(volume, monkeypatch):
    names, real = [], Path.open

    def spy(path, mode="r", *args, **options):
        if path.parent == volume and mode == "rb":
            names.append(path.name)
        return real(path, mode, *args, **options)

    monkeypatch.setattr(Path, "open", spy)
    return names


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"records": "body.filter(r, r.status == 'done')"},
        {"records": "body.filter(r, r.key == idempotencyKey)", "select": None},
        {"select": "record.key.matches('^' + idempotencyKey + '$')"},
    ],
)
def test_each_file_is_read_once_for_all_the_checks_that_name_it(volume, opened, fields):
    (volume / "a").write_text("id,key,amount,status\n1,a/1,5000,done\n2,a/2,1,done\n")
    (volume / "b").write_text("id,key,amount,status\n1,b/1,5000,done\n2,B/2,5000,done\n")
    keys = ("a/1", "b/1", "../1", "a/2", "b/2", "c/1", "a/3")

    answers = observed(file_spec("{key}", "CSV", **fields), *keys)

    assert " ".join(answers) == "present present unknown conflicting unknown unknown absent"
    assert opened == ["a", "b"]


def append(path):
    with path.open("a") as file:
        file.write("\n")


def rewrite_and_keep_the_time(path):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text(path.read_text().replace("other", "again"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    Path(shutil.copy2(path, path.with_name("new"))).rename(path)


@pytest.mark.parametrize("change", [append, rewrite_and_keep_the_time, replace])
def test_a_file_that_changes_while_it_is_read_is_unknown(volume, change):
    records = [refund(), *[refund(key="other")] * 1500]
    (path := volume / "refunds").write_text("".join(f"{json.dumps(each)}\n" for each in records))
    changes = [change]

    def watch(*_):
        while changes:
            changes.pop()(path)

    assert observed(file_spec(), "idem-1", "idem-2", watch=watch) == ["unknown", "unknown"]
    assert observed(file_spec(), "idem-1", "idem-2") == ["present", "absent"]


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
        ("CSV", "Report is not ready yet\n", "is a header with the column amount"),
        ("CSV", "<html><body>Session expired</body></html>", "is a header"),
        ("CSV", "txn_1,5000\n", "is a header"),
        ("CSV", "txn_0,1\ntxn_1,5000\n", "is a header"),
        ("CSV", "Paid,amount\ntxn_1,5000\n", "has no column payment"),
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
        ("CSV", 'payment,amount\ntxn_1,"5,000"\n', "line 2, column amount is a number that can"),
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
