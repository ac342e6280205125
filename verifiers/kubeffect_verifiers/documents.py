"""Turns bytes from outside into JSON values, within bounds, or refuses them."""

import json
import zlib
from collections.abc import Iterable, Iterator
from typing import NoReturn

from pydantic import JsonValue

from kubeffect.core.verification.judge import ReadError
from kubeffect.text import NotText, decode

MAX_BYTES = 8 << 20
MAX_DEPTH = 64

_CHUNK_BYTES = 64 << 10
_TOO_LARGE = f"the data is larger than {MAX_BYTES >> 20} MiB"
_TOO_DEEP = f"the data is nested more than {MAX_DEPTH} levels deep"


def bounded(chunks: Iterable[bytes]) -> Iterator[bytes]:
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > MAX_BYTES:
            raise ReadError(_TOO_LARGE)
        yield chunk


def gunzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        for chunk in bounded(chunks):
            yield stream.decompress(chunk, _CHUNK_BYTES)
            while not stream.eof and (
                plain := stream.decompress(stream.unconsumed_tail, _CHUNK_BYTES)
            ):
                yield plain
            if stream.unused_data:
                break
    except zlib.error:
        raise ReadError("the reply is not valid gzip") from None
    if not stream.eof or stream.unused_data:
        raise ReadError("the reply is not one whole gzip stream")


def read_text(data: bytes) -> str:
    try:
        return decode(data)
    except NotText as error:
        raise ReadError(str(error).rstrip(".")) from None


def parse_json(text: str) -> JsonValue:
    text = text.removeprefix("\ufeff")  # Files that were joined have a mark where each began.
    try:
        document: JsonValue = json.loads(text, object_pairs_hook=_object, parse_constant=_refuse)
    except RecursionError:
        raise ReadError(_TOO_DEEP) from None
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.strip() else ""
        raise ReadError(f"the data is not valid JSON at {line}column {error.colno}") from None
    except ValueError:
        raise ReadError("the data is not valid JSON: a number is NaN, or too large") from None
    _check_depth(document, MAX_DEPTH)
    return document


def _object(pairs: list[tuple[str, JsonValue]]) -> JsonValue:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ReadError("the data has an object with the same key twice")
    return members


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


def _check_depth(value: JsonValue, allowed: int) -> None:
    if isinstance(value, list | dict):
        if allowed == 0:
            raise ReadError(_TOO_DEEP)
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, allowed - 1)
