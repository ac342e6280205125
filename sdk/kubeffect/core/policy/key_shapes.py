"""Whether any arguments could fill a policy's `key` template to a given key."""

import re
import string
from collections.abc import Callable
from functools import lru_cache
from urllib.parse import unquote

from kubeffect.core.effects.keys import KeyTemplate


@lru_cache(maxsize=256)
def key_shape(template: str) -> Callable[[str], bool]:
    """The test takes the key apart, and fills the template again with the parts."""
    KeyTemplate(template)  # A bad one is refused under its own spelling.
    literals, names, flat = [""], dict[str, str](), ""
    order: list[str] = []
    for literal, field, _, _ in string.Formatter().parse(template):
        literals[-1] += literal
        flat += literal.replace("{", "{{").replace("}", "}}")
        if field is not None:
            order.append(names.setdefault(field, f"value{len(names)}"))
            flat += f"{{{order[-1]}}}"
            literals.append("")
    # Each value but the last escapes the character that follows it, so nothing backtracks.
    values = [f"([^{re.escape(then[0])}]+)" for then in literals[1:-1]] + ["(.+)"] * bool(order)
    ends = map(re.escape, literals[1:])
    parts = "".join(value + end for value, end in zip(values, ends, strict=True))
    pattern, refill = re.compile(re.escape(literals[0]) + parts, re.S), KeyTemplate(flat).fill

    def fits(key: str) -> bool:
        found = pattern.fullmatch(key)
        return found is not None and any(
            refill(dict(zip(order, map(decode, found.groups()), strict=True))) == key
            for decode in (str, unquote)
        )

    return fits
