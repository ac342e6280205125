import math
import operator
from decimal import Decimal, localcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubeffect.core.cel.program import CelError, Program

quick = settings(derandomize=True, database=None, deadline=None, max_examples=60)

OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
COMPARISONS = [
    *(f"a {symbol} b" for symbol in OPERATORS),
    "a in [b]",
    "!(a in [b])",
    "[a] == [b]",
    "{'k': a} != {'k': b}",
    "[a].exists(x, x == b)",
    "{'k': [a == b]}.k[0]",
    "string(a == b).startsWith('t')",
    "(a == b ? 1 : 2) > 0",
]
numbers = st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False, allow_infinity=False)
text = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"))
documents = st.recursive(
    st.none() | st.booleans() | numbers | text,
    lambda inner: st.lists(inner) | st.dictionaries(text, inner),
    max_leaves=8,
)


def evaluate(source, a=None, b=None):
    return Program("when", source, ["a", "b"]).evaluate({"a": a, "b": b})


@pytest.mark.parametrize("source", COMPARISONS)
@pytest.mark.parametrize(
    ("a", "b"), [("5000", 5000), (5000.0, "5000"), ("true", True), (math.nan, 1), (1, math.nan)]
)
def test_mixed_types_and_nan_are_errors_wherever_they_are_compared(source, a, b):
    with pytest.raises(CelError, match=r"^when (compares|meets NaN)"):
        evaluate(source, a, b)


@pytest.mark.parametrize("source", ["double(a) > 1.0", "0.0 / 0.0 != 1.0", "1 in {a: 1}"])
def test_computed_values_are_held_to_the_same_rules(source):
    with pytest.raises(CelError):
        evaluate(source, "NaN")


@quick
@given(numbers, numbers, st.sampled_from(list(OPERATORS)))
def test_numbers_compare_by_value(a, b, symbol):
    assert evaluate(f"a {symbol} b", a, b) is OPERATORS[symbol](a, b)


amounts = st.integers(-(10**40), 10**40) | st.decimals(allow_nan=False, allow_infinity=False)


@quick
@given(amounts, amounts | st.sampled_from([0, 1]), st.sampled_from(list(OPERATORS)))
def test_decimals_and_integers_of_any_size_compare_exactly(a, b, symbol):
    with localcontext(prec=200):
        near = a + Decimal(b).scaleb(-30)
    for other in (b, near):
        assert evaluate(f"a {symbol} b", a, other) is OPERATORS[symbol](a, other)


@pytest.mark.parametrize("source", ["a + b > 0", "a * 2 > 0", "double(a) > 0", "int(a) > 0"])
def test_arithmetic_never_rounds_a_number_that_cel_cannot_hold(source):
    with pytest.raises(CelError):
        evaluate(source, 2**70, 2**70)


@pytest.mark.parametrize(
    ("source", "a"),
    [
        ("a == 5000u && a == 5000.0 && a in [5000.0]", 5000),
        ("a != 9007199254740992.0", 2**53 + 1),
        ("a > 100 && a < 100.01 && a != null", Decimal("100.000000000000000000001")),
        ("a == 1e23 && a in [1e23]", 10**23),
        ("a == 19.99", Decimal("19.99")),
        ("a == 9007199254740993", Decimal("9007199254740993.00")),
        ("a == null && a != 'text' && a != 0", None),
        ("size(a) < 1.5 && (size(a) == 1 ? 'more' : null) != null", "x"),
        ("type(a) == string && a.lowerAscii() == 'x'", "X"),
        ("timestamp(a) < timestamp('2030-01-01T00:00:00Z')", "2020-01-01T00:00:00Z"),
        ("a == '' && [] == [] && {} == {} && b'x' != b'' && 0 == 0.0 && !false", ""),
        ("has(a.k) && !has(a.other) && 'k' in a", {"k": None}),
    ],
)
def test_ordinary_comparisons_hold(source, a):
    assert evaluate(source, a) is True


@quick
@given(documents)
def test_a_document_comes_back_as_it_went_in(document):
    assert evaluate("[a, a == b]", document, document) == [document, True]


@pytest.mark.parametrize(
    "odd",
    [Decimal(1) / 3, Decimal("sNaN"), 2**70, "a\0b", "\ud800", {"a\0": 1}, object],
    ids=ascii,
)
def test_a_value_that_cel_cannot_hold_fails_only_what_uses_it(odd):
    a = {"odd": odd, "amount": 1}
    assert evaluate("a.amount == 1", a) is True
    for source in [
        "a.odd",
        "a.odd == 'a'",
        "string(a.odd)",
        "int(a.odd) == 1",
        "uint(a.odd) == 1u",
        "double(a.odd) == 1.0",
        "bool(a.odd)",
        "timestamp(a.odd) > timestamp(0)",
        "'%s'.format([a.odd])",
        "has(a.odd.a)",
    ]:
        with pytest.raises(CelError):
            evaluate(source, a)


@pytest.mark.parametrize("source", ["b[a]", "int(a)", "timestamp(a)", "'x'.matches(a + '(')"])
def test_an_error_never_quotes_the_data(source):
    with pytest.raises(CelError) as raised:
        evaluate(source, "s3cr3t", {})
    assert "s3cr3t" not in str(raised.value)


def test_an_error_names_a_missing_key_that_the_author_wrote():
    with pytest.raises(CelError, match="when reads the key amount, which is missing"):
        evaluate("a.amount > 1", {})


@pytest.mark.parametrize(
    "source",
    ["a ==", "c == 1", "a.nothing()", "1 < 1.5 && c", "\ud800", "string(" * 20 + "a" + ")" * 20],
    ids=ascii,
)
def test_a_mistake_is_found_before_anything_is_evaluated(source):
    with pytest.raises(CelError, match=r"^when does not compile"):
        Program("when", source, ["a"])
