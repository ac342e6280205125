"""Numbers as banks write them, respelled for CEL's `int` and `double`."""

import re

from kubeffect.api.verifier import NumberFormat

_LONGEST = 64
_CURRENCY = r"\s?[$€£¥₹]?\s?"
_MINUS = r"\-\u2212"
# Accountants put a minus before the number or after it, or the number in brackets.
_SIGNED = re.compile(
    rf"(\()?([+{_MINUS}]?){_CURRENCY}([{_MINUS}]?)(.*[0-9]){_CURRENCY}([{_MINUS}]?)(?(1)\))"
)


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
    if len(cell) > _LONGEST or not (signed := _SIGNED.fullmatch(cell)):
        return set()
    signs = "".join(signed.group(2, 3, 5)) + (signed[1] or "")
    if len(signs) > 1:
        return set()
    formats = [_FORMATS[number_format]] if number_format else _FORMATS.values()
    numbers = {found.groups() for each in formats if (found := each.fullmatch(signed[4]))}
    sign = "" if signs in ("", "+") else "-"
    return {
        sign + ("".join(filter(str.isdigit, whole)) or "0") + (f".{fraction}" if fraction else "")
        for whole, fraction in numbers
    }
