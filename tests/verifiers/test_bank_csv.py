"""A bank's CSV is read as banks write it, and no tolerance makes a payout read as absent."""

import random
from decimal import Decimal

import pytest

from kubeffect.api.verifier import VerifierSpec
from kubeffect.core.verification.source_validation import source_errors
from kubeffect_verifiers.file_source import observe_each
from kubeffect_verifiers.number_formats import meanings
from tests.verifiers.harness import BINDING, PRIVATE
from tests.verifiers.kinds import file_spec

# By an argument, so that no search for the key covers for a row that was misread.
CRITERIA = {
    "select": "record.ref == args.ref",
    "match": "double(record.amount) == args.amount",
    "pending": None,
    "result": None,
}
PLAIN = "payee,ref,amount,memo\nAnn,P0,7.50,rent\nBob,P1,4200.75,fee\n"


def source(**fields):
    return VerifierSpec.model_validate(file_spec(form="CSV", **CRITERIA | fields)).file


@pytest.fixture
def ask(volume):
    def ask(content, ref="P1", amount=4200.75, **fields):
        (volume / "refunds").write_bytes(content.encode() if isinstance(content, str) else content)
        binding = BINDING.replace(arguments={"ref": ref, "amount": amount})
        [(_, answer)] = observe_each(source(**fields), [binding])
        assert PRIVATE not in answer.evidence
        return f"{answer.observed}: {answer.evidence}"

    return ask


SHAPES = {
    "account lines": f'"Account","XX00"\n\n"Balance","9"\n""\nFrom,1 May,to,2 May\n{PLAIN}',
    "title with a stray quote": f'"Statement" of 27" screens\n{PLAIN}',
    "sep=": "sep=;\n" + PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "comma after every line": PLAIN.replace("\n", ",\n"),
    "comma after the header": PLAIN.replace("\n", ",\n", 1),
    "comma after the rows": PLAIN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "unnamed columns": PLAIN.replace(",", ",,").replace("\n", ",,\n"),
    "another column twice": PLAIN.replace("payee", "memo"),
    "padded": PLAIN.replace(",", "  , "),
    "padded quotes": '"' + PLAIN.replace(",", '" , "').replace("\n", '"  \n"')[:-1],
    "header case": PLAIN.replace("ref,amount", "REF, Amount"),
    "empty rows": "\n" + PLAIN.replace("\n", "\n,,,\n \n"),
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "no last line break": PLAIN.rstrip(),
    "byte order mark": PLAIN.encode("utf-8-sig"),
    "UTF-16": PLAIN.encode("utf-16"),
    "total": f"{PLAIN}Total,,4208.25,\n",
    "total under ref": f"{PLAIN},TOTAL:,4208.25,EUR\n",
    "closing lines": f"{PLAIN}\nClosing balance,9.00\n*** End of statement ***",
    "payee named Total": PLAIN.replace("Bob", "Total"),
    "memo of two lines": PLAIN.replace("rent", '"rent\nfor May"'),
    "thousands": PLAIN.replace("4200.75", '"4,200.75"'),
    "decimal comma": PLAIN.replace(",", ";").replace("4200.75", "4.200,75").replace("7.50", "7,50"),
    "currency": PLAIN.replace("4200.75", "€ 4 200.75"),
    "currency code": PLAIN.replace("4200.75", "CHF 4'200.75").replace("7.50", "7.50 EUR"),
    "exponents": PLAIN.replace("4200.75", "4.20075E+03").replace("7.50", "7.5e0"),
    "another row's unclear amount": PLAIN.replace("7.50", "7.500"),
}


@pytest.mark.parametrize("content", SHAPES.values(), ids=SHAPES)
def test_each_shape_gives_the_answers_of_the_plain_file(ask, content):
    assert ask(content).startswith("present: pages=1 records=2 ")
    assert ask(content, amount=1).startswith("conflicting")
    assert ask(content, ref="P2").startswith("absent")
    assert "resembles" in ask(content, ref="p-1")


@pytest.mark.parametrize(
    "content",
    [
        f"{PLAIN}Printed by Example Bank\n",
        PLAIN.replace(",fee", ""),
        PLAIN.replace("Ann", "Café").encode("cp1252"),
        PLAIN.replace("payee", "Empfänger").encode("cp1252"),
        f"Gebühren\n{PLAIN}".encode("cp1252"),
        PLAIN + PLAIN.replace("P1", "P3"),
    ],
)
def test_a_file_that_is_not_all_understood_only_confirms(ask, content):
    assert ask(content).startswith("present")
    assert ask(content, ref="P2").startswith("unknown")


HEADER = "payee,ref,amount,memo\n"
OTHERS = f"{HEADER}Ann,P0,7.50,\nAnn,P3,7.50,\n"


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (f"{OTHERS}Bob,P", "line 4 ends before column 3"),
        (f"{OTHERS}Bob,P4,1", "line 4 ends before column 4"),
        ("amount,ref\n1,P0\n4200.75,P", "line 3, column ref has no line break after it"),
        ("ref,amount\nP0,7.50\nP3,42", "line 3, column amount has no line break after it"),
        ("ref,amount,me", "the header does not end with a line break"),
        (f'{OTHERS}Bob,P4,1,"two\n', "line 4 is not valid CSV"),
        (f'{OTHERS}Bob,P4,1,"open\nBob,P1,4200.75,\n', "line 4 is not valid CSV"),
        (f'{OTHERS}"Eve\nBob,P1,4200.75,27",P4,1,\n', "on line 5 resembles"),
        (f"{HEADER}The export failed\n", "line 2 ends before column 2"),
        (f"{OTHERS}Total rows exceed the limit\n", "line 4 ends before column 2"),
        ("ref,amount\nSorry, try again later\n", "line 2, column amount is not a number"),
        (f"{OTHERS}Bob, Ltd,P1,4200.75,{PRIVATE}\n", "line 4 has text in column 5"),
        (f"{OTHERS}Bob, Ltd,P1,4200.75,\n", "line 4 ends at column 5"),
        (f"{OTHERS}Bob, Ltd,P1,4200.75\n", "on line 4 resembles"),
        (f"{OTHERS}P1,4200.75,fee,\n", "on line 4 resembles"),
        (f"{OTHERS}Bob\nLtd,P4\nP1,4200.75,\n", "line 4 ends before"),
        (f"{HEADER}1,7,P1,4200.75,\n", "column amount is not a number"),
        (f"{HEADER}1,Bob,7,P1,,\n2,Ann,7,P0,,\n", "on line 2 resembles"),
        ("amount,payee,ref,\n4200.75,Bob, Ltd,P1\n", "on line 2 resembles"),
        (f"Bob,P1,4200.75,\n{OTHERS}", "on line 1 resembles"),
        (f"Pending\nP1,4200.75\n{OTHERS}", "on line 2 resembles"),
        ("ref,amount,P1,4200.75\n", "the header on line 1 has a number"),
        ("payee,ref,amount\nP1,4200.75,\n", "amount is blank in every row"),
        (f"{OTHERS}P1,,4200.75,\n", "on line 4 resembles"),
        (f"{OTHERS}Total,P1,4200.75,\n", "on line 4 resembles"),
        (f"{OTHERS}Bob;P1;4200.75;\n", "line 4 ends before"),
        ("Ref,7,Amount,9,x\na,b,c,amount,ref\n1,1,1,4200.75,P1\n", "line 2 is a second header"),
        (f"{HEADER}Bob,,4200.75,\n,Total,1,\n", "ref is blank"),
        ("amount,memo,ref,payee,\n4200.75,P1,Bob,\n7.50,P0,Ann,\n", "on line 2 resembles"),
        ("amount,,ref,payee\n4200.75,P1,Bob,\n7.50,P0,Ann,\n", "on line 2 resembles"),
        ("memo,ref,amount\nP1,4200.75,\n,P0,7.50,\n", "line 3 ends at column 4"),
        ("ref,amount,payee4200.75,P1,Bob\n", "on line 1 resembles"),
        ("memo,ref,fee,amount\nP1,3,4200.75,\n", "on line 2 resembles"),
        ("ref,amount\nThe export failed,\n", "amount is blank in every row"),
    ],
)
def test_a_payout_that_may_be_lost_or_misread_is_never_absent(ask, content, why):
    answer = ask(content)

    assert answer.startswith("unknown")
    assert why in answer


@pytest.mark.parametrize(
    "fields",
    [
        {"select": None},
        {"select": None, "records": "body.filter(r, r.ref == args.ref)"},
        {"records": "body.filter(r, r.amount != '')"},
        {"records": "body.map(r, {'ref': r.ref, 'amount': r.amount})"},
    ],
)
@pytest.mark.parametrize(
    "content",
    [
        f"{HEADER}Total,P1,4200.75,\n",
        f"Bob,P1,4200.75,\n{HEADER}",
        f"{HEADER}Bob,Ltd,P1,4200.75,\n",
    ],
)
def test_a_row_that_is_taken_for_something_else_is_a_doubt_however_it_is_selected(
    ask, content, fields
):
    assert ask(content, **fields).startswith("unknown")
    assert ask(f"Statement\n{HEADER}", **fields).startswith("absent")


def test_a_day_with_only_credits_shows_that_there_was_no_debit(ask):
    content = "ref,payee,amount,paid in\nP0,Ann,,7.50\nP3,Eve,,1.00\n"

    assert ask(content).startswith("absent")


def test_an_equal_number_in_the_next_column_of_an_aligned_table_is_no_doubt(ask):
    assert ask("id,ref,amount,memo\n17,5,7.50,\n18,6,7.50,\n", ref="17").startswith("absent")


def test_a_line_far_down_a_long_file_counts_as_much(ask):
    start = HEADER + "".join(f"Ann,Q{n},7.50,\n" for n in range(600))

    assert ask(f"{start}Bob,P1,4200.75,\n").startswith("present: pages=1 records=601 ")
    assert "on line 602 resembles" in ask(f"{start}Bob,p1,4200.75,\n{start[len(HEADER) :]}")
    assert "line 602 ends before" in ask(f"{start}Bob\n{start[len(HEADER) :]}")


def test_references_that_are_lost_are_noticed_beside_a_column_that_is_not(ask):
    select = "record.ref == args.ref && record.payee != 'Eve'"

    assert "ref is blank in every record" in ask(f"{HEADER}Bob,,4200.75,\n", select=select)


def test_a_file_cut_anywhere_is_never_absent_if_its_footer_is_known(ask):
    whole = f"{PLAIN}Printed on 1 May\nExample Bank\n"

    assert ask(whole, ref="P2", footer="printed").startswith("absent")
    for length in range(len(PLAIN) + len("Printed")):
        assert ask(whole[:length], ref="P2", footer="printed").startswith("unknown")
    assert "footer" in ask(f"{whole}Eve,P3,1,\n", ref="P2", footer="printed")


def test_a_row_cut_anywhere_is_neither_absent_nor_a_conflict(ask):
    start = "payee,ref,amount\nAnn,P0,7.50\n"
    for length in range(1, len(row := "Bob,P1,4200.75")):
        assert ask(start + row[:length]).startswith("unknown")


@pytest.mark.parametrize(
    "content",
    [
        f"{HEADER}Bob,P1,4,200.75,\n",
        f"{OTHERS}Bob,P1,4,200.75,\n",
        f"{OTHERS}Bob,P1,4\n",
    ],
)
def test_a_row_that_may_be_misread_is_no_conflict(ask, content):
    assert ask(content).startswith("unknown: match is false, but line")


def paid(amount):
    return f'ref,amount\nP1,"{amount}"\n'


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"match": "int(record.amount) == args.amount"},
        {"match": "double(record.ref != '' ? record.amount.trim() : '0') == args.amount"},
        {"match": "record.amount == string(args.amount)"},
        {"select": "double(record.amount) == args.amount", "match": "true"},
        {"records": "body.filter(r, double(r.amount) > 5)", "match": "true"},
        {
            "records": "body.map(r, {'ref': r.ref, 'paid': r.amount})",
            "match": "double(record.paid) == args.amount",
        },
    ],
)
@pytest.mark.parametrize(("text", "number_format"), [("4.200", "1.234,56"), ("4,200", "1,234.56")])
def test_a_number_is_never_guessed(ask, fields, text, number_format):
    answer = ask(paid(text), amount=4200, **fields)

    assert answer.startswith("unknown")
    assert "line 2, column amount" in answer
    assert "Set numberFormat" in answer
    assert ask(paid(text), amount=4200, numberFormat=number_format, **fields).startswith("present")


@pytest.mark.parametrize(
    ("text", "fields", "why"),
    [
        ("4200.75", {"numberFormat": "1.234,56"}, "is not a number in the numberFormat 1.234,56"),
        ("42,00,75", {}, "is not a number"),
        ("4200.75 DR", {}, "is not a number"),
        ("-4200.75-", {}, "is not a number"),
        ("INV-4200", {}, "is not a number"),
        (PRIVATE, {}, "is not a number"),
        ("-Infinity", {}, "is not a number"),
        ("4.2E+03", {"match": "int(record.amount) == 4200"}, "is not a number"),
        ("", {}, "is blank"),
        ("4.5", {"match": "int(record.amount) == 4"}, "is not a whole number"),
    ],
)
def test_a_cell_that_is_not_the_number_asked_for_is_named(ask, text, fields, why):
    expected = f"unknown: match failed: line 2, column amount {why}"

    assert ask(paid(text), **fields).startswith(expected)


def test_an_expression_that_respells_a_number_itself_gets_the_text(ask):
    match = "double(record.amount.replace('.', '').replace(',', '.')) == args.amount"

    assert ask(paid("4.200,75"), match=match).startswith("present")


def test_a_reference_is_no_number(ask):
    content = 'ref,amount\n1.234,"4.200,75"\n'

    assert ask(content, ref="1.234", numberFormat="1.234,56").startswith("present")


def test_a_number_means_itself_in_its_format_and_never_only_another():
    chance = random.Random(1)
    for _ in range(1000):
        number = Decimal(chance.randrange(10 ** chance.randint(1, 9))).scaleb(-chance.randint(0, 4))
        style = chance.choice(["1,234.56", "1.234,56", "1 234,56", "1 234.56", "1'234.56"])
        digits = format(number, chance.choice([",f", "f"]))
        digits = digits.translate({ord(","): style[1], ord("."): style[5]})
        positive = ["{}", "+{}", "{}+", "${}", "{} €", "{}\xa0EUR", "R$ {}"]
        negative = ["-{}", "{}-", "({})", "-£{}", "$-{}", "$({})", "{}- €", "USD -{}"]
        form = chance.choice(positive + negative)
        expected = f"{'-' if set(form) & set('-(') else ''}{number:f}"

        assert meanings(form.format(digits), style) == {expected}
        assert expected in meanings(form.format(digits), None)


def test_a_byte_that_is_not_utf8_matters_where_it_is_read(ask):
    content = PLAIN.replace("Bob", "Café").encode("cp1252")
    by_payee = {"match": "record.payee == 'Café'"}
    advice = "is not UTF-8 text. Set encoding"

    assert f"line 3, column 1 {advice}" in ask(content, ref="P2")
    assert f"line 3, column payee {advice}" in ask(content, **by_payee)
    assert f"line 3, column 1 {advice}" in ask(content, result="record")
    assert ask(content, encoding="Windows-1252", **by_payee).startswith("present")
    assert ask(content, encoding="cp1252", ref="P2").startswith("absent")


def test_an_encoding_that_is_no_longer_the_files_shows_no_absence(ask):
    content = PLAIN.replace("P1", "Pé")

    assert "looks like UTF-8" in ask(content, ref="Pé", encoding="windows-1252")
    assert ask(f"\ufeff{content}", ref="Pé", encoding="windows-1252").startswith("present")
    assert ask(content.encode("utf-16-le"), ref="Pé", encoding="utf-16le").startswith("present")


def test_a_setting_that_cannot_apply_is_refused():
    wrong = source(encoding="ansi", numberFormat="1.234,56", footer="End", format="JSON")

    fields = [error.field for error in source_errors("spec.file", wrong)]

    assert fields == ["spec.file.encoding", "spec.file.numberFormat", "spec.file.footer"]
