"""Numbers as banks write them, respelled for CEL's `int` and `double`."""

import re

from kubeffect.api.verifier import NumberFormat

_LONGEST = 64
_AROUND_DIGITS = re.compile(r"([^0-9.,]*)(.*[0-9])(.*)")
# Not any three letters: they may be part of a reference, or say that it is a debit.
_CURRENCY = re.compile(
    r"[€£¥₹]|(?:US|[ACR])?\$|AUD|BRL|CAD|CHF|CZK|DKK|EUR|GBP|HUF|INR|JPY|NOK|NZD|PLN|SEK|USD|ZAR"
)
# By what stands around the digits, which the 0 replaces.
_SIGNS = {"0": "", "+0": "", "0+": "", "-0": "-", "0-": "-", "(0)": "-"}


def _format(group: str, point: str, other_grouping: str = "") -> re.Pattern[str]:
    grouped = rf"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+{other_grouping}"
    return re.compile(rf"([0-9]*|{grouped})(?:[{point}]([0-9]+))?")


_SPACE = "[ \xa0\u2009\u202f]"
_FORMATS: dict[NumberFormat, re.Pattern[str]] = {
    "1,234.56": _format(",", ".", r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"),  # India's 1,23,456
    "1.234,56": _format(r"\.", ","),
    "1 234,56": _format(_SPACE, ","),
    "1 234.56": _format(_SPACE, "."),
    "1'234.56": _format("['\u2019]", "."),
}


def meanings(cell: str, number_format: NumberFormat | None) -> set[str]:
    """What it says in that format, or else in each. With two, nobody can tell which is meant."""
    if cell.isascii() and cell.isdigit():
        return {cell}
    if len(cell) > _LONGEST or not (parts := _AROUND_DIGITS.fullmatch(cell)):
        return set()
    before, digits, after = parts.groups()
    marks = _CURRENCY.sub("", f"{before}0{after}", count=1).replace("\N{MINUS SIGN}", "-")
    if (sign := _SIGNS.get("".join(marks.split()))) is None:
        return set()
    formats = [_FORMATS[number_format]] if number_format else _FORMATS.values()
    numbers = {found.groups() for each in formats if (found := each.fullmatch(digits))}
    return {
        sign + ("".join(filter(str.isdigit, whole)) or "0") + (f".{fraction}" if fraction else "")
        for whole, fraction in numbers
    }
