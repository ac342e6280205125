"""Other people's text made safe to show, and times as people read them."""

import json
from collections.abc import Iterator
from datetime import timedelta


def visible(text: str) -> str:
    """One line, with each control character spelled as its escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def flattened(values: object, path: str = "") -> Iterator[tuple[str, str]]:
    """Each member of nested objects, under a path such as `order.id`."""
    if isinstance(values, dict) and (values or not path):
        for name, value in values.items():
            yield from flattened(value, f"{path}.{name}" if path else name)
    elif path:
        is_text = isinstance(values, str) and values.strip()
        yield path, str(values) if is_text else json.dumps(values, ensure_ascii=False)


def age(elapsed: timedelta) -> str:
    seconds = max(int(elapsed.total_seconds()), 0)
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"
