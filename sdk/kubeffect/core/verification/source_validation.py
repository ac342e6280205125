"""Templates and settings of a verifier that no binding could turn into the intended read."""

import re
from collections.abc import Iterator

from kubeffect.api.verifier import (
    FileSource,
    HttpSource,
    KubernetesSource,
    PostgresSource,
    S3Source,
)
from kubeffect.core.messages.diagnostic import Code, Diagnostic
from kubeffect.core.verification.templates import template_errors, url_errors
from kubeffect.text import is_encoding

LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?")
_LABEL_NAME = re.compile(rf"([a-z0-9][-.a-z0-9]*/)?{LABEL_VALUE.pattern}")

_SQL_COMMENT = r"--[^\n]*|/\*.*?\*/"
_SQL_QUOTED = r"""'[^']*'|"[^"]*"|\$(?P<tag>[A-Za-z_]*)\$.*?\$(?P=tag)\$"""
# Quoted, a placeholder is valid SQL that finds nothing. '{a}' is also an array or a path.
_SQL_PLACEHOLDER = re.compile(
    r"(?<!#> ')(?<!#>> ')(?<!#>')(?<!#>>')\{[A-Za-z_][\w.]*\}(?!'::[\w ]+\[)"
)


def source_errors(path: str, source: object) -> Iterator[Diagnostic]:
    """`path` is where the source stands, such as `spec.http`."""
    for field, message in _errors(source):
        yield Diagnostic(Code.INVALID_TEMPLATE, f"{path}.{field}", message)
    if isinstance(source, FileSource):
        for field, message in _file_errors(source):
            yield Diagnostic(Code.INVALID_VALUE, f"{path}.{field}", message)


def _file_errors(source: FileSource) -> Iterator[tuple[str, str]]:
    if source.encoding and not is_encoding(source.encoding):
        yield "encoding", "that is no known encoding. Write one like windows-1252 or iso-8859-2."
    for field, value in (("numberFormat", source.number_format), ("footer", source.footer)):
        if value and source.format != "CSV":
            yield field, "it applies only to CSV. Remove it."


def _errors(source: object) -> Iterator[tuple[str, str]]:
    for field, template in templates_of(source).items():
        check = url_errors if field == "url" else template_errors
        yield from ((field, message) for message in check(template or ""))
    match source:
        case PostgresSource():
            yield from _query_errors(source)
        case KubernetesSource():
            for name in source.labels or ():
                if not _LABEL_NAME.fullmatch(name):
                    yield f"labels[{name}]", "that is not a valid name for a label."
        case S3Source():
            yield from (("endpoint", message) for message in url_errors(source.endpoint or ""))
        case FileSource():
            if source.path.startswith("/") or has_dot_segment(source.path):
                yield "path", "it must be relative to the volume, with no . or .. in it."


def has_dot_segment(path: str) -> bool:
    return bool({".", ".."} & set(path.split("/")))


def templates_of(source: object) -> dict[str, str | None]:
    """The fields that may hold placeholders."""
    match source:
        case HttpSource():
            return {"url": source.url}
        case PostgresSource():
            return {f"parameters[{n}]": text for n, text in enumerate(source.parameters or ())}
        case KubernetesSource():
            labels = {f"labels[{name}]": text for name, text in (source.labels or {}).items()}
            return {"namespace": source.namespace, "name": source.name, **labels}
        case S3Source():
            return {"key": source.key, "prefix": source.prefix}
        case FileSource():
            return {"path": source.path}
    return {}


def _query_errors(source: PostgresSource) -> Iterator[tuple[str, str]]:
    if source.query is None:
        return
    if source.match is None:
        yield "match", "a query needs it."
    code = re.sub(f"{_SQL_COMMENT}|{_SQL_QUOTED}", " ", source.query, flags=re.DOTALL)
    used = {int(number) for number in re.findall(r"(?<!\w)\$(\d{1,5})", code)}
    count = len(source.parameters or ())
    if found := _SQL_PLACEHOLDER.search(re.sub(r"(?m)^\s*--.*", "", source.query)):
        advice = (
            "Write $1, and list it in parameters. If it is an array, cast it, as with ::text[]."
        )
        yield "query", f"{found[0]} is not filled in SQL. {advice}"
    elif used != set(range(1, count + 1)):
        yield "parameters", f"it lists {count}, and the query must use each as $1, $2 and so on."
