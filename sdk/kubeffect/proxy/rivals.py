"""Fields for which the upstream may find another value than we do.

Each becomes a `Secret`, which still counts in the request's identity, but makes no key and fails a
rule that reads it. To refuse the request would lose a webhook over a field that nobody reads.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from kubeffect.api.base import Json
from kubeffect.core.effects.secrets import Secret


def in_object(data: Json, read_as: Callable[[str], str] = str.casefold) -> Json:
    """Go and .NET match names in any letter case, and either of two such fields may win."""
    if len(data) < 2 or len(set(map(read_as, data))) == len(data):
        return data
    counts = Counter(map(read_as, data))
    return {name: Secret(it) if counts[read_as(name)] > 1 else it for name, it in data.items()}


def in_form(data: Json) -> Json:
    inner = {name: in_form(it) for name, it in data.items() if isinstance(it, dict)}
    return in_object(data | inner, _form_name)


def in_readings(ours: Any, theirs: Any) -> Any:
    """Two readings of one text."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {name: in_readings(ours.get(name), theirs.get(name)) for name in ours | theirs}
    return ours if ours == theirs else Secret(ours)


def in_query_and_body(query: Json, body: Any, ignored: Iterable[str]) -> Json:
    """Both, by name. Many servers merge them."""
    content = {"query": query, "body": body}
    if not (query and isinstance(body, dict)):
        return content
    skipped = set(ignored)
    in_query, in_body = (
        {_form_name(name): name for name in data if f"{source}.{name}" not in skipped}
        for source, data in content.items()
    )
    for shared in in_query.keys() & in_body.keys():
        first, second = query[in_query[shared]], body[in_body[shared]]
        if first != second and not (type(second) is int and first == str(second)):
            query[in_query[shared]], body[in_body[shared]] = Secret(first), Secret(second)
    return content


def _form_name(name: str) -> str:
    """As PHP reads it, and in any letter case."""
    return name.partition("\0")[0].strip().replace(" ", "_").replace(".", "_").casefold()
