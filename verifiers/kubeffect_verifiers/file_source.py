"""The `file` kind: records in a JSON, JSON Lines or CSV file on a volume."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from kubeffect.api.observation import Binding, Observation
from kubeffect.api.verifier import VOLUME_VARIABLE, FileSource
from kubeffect.core.verification.judge import Page, ReadError, Watch, judge, unwatched
from kubeffect.core.verification.shared_read import failed, judge_together
from kubeffect.core.verification.source_validation import has_dot_segment
from kubeffect.core.verification.templates import fill
from kubeffect.text import other_format
from kubeffect_verifiers.columns import Columns
from kubeffect_verifiers.documents import MAX_BYTES
from kubeffect_verifiers.file_pages import WholeFile, streamed

MAX_STREAMED_BYTES = 1 << 30
_CHUNK_BYTES = 64 << 10
_CHANGED = "the file changed while it was read"


def observe_each(
    source: FileSource, bindings: Sequence[Binding], watch: Watch = unwatched
) -> Iterator[tuple[int, Observation]]:
    """Each answer as soon as it is known, with its binding's place. A deadline keeps those."""
    by_path: dict[Path, dict[int, Binding]] = defaultdict(dict)
    for place, binding in enumerate(bindings):
        try:
            by_path[_locate(fill(source.path, binding))][place] = binding
        except Exception as error:
            yield place, failed(binding, error)
    for path, waiting in by_path.items():
        try:
            for place, answer in _observe_file(source, path, dict(waiting), watch):
                del waiting[place]
                yield place, answer
        except Exception as error:
            for place, binding in waiting.items():
                yield place, failed(binding, error)


def _observe_file(
    source: FileSource, path: Path, bindings: dict[int, Binding], watch: Watch
) -> Iterator[tuple[int, Observation]]:
    columns = Columns(source)
    read = _reader(source, columns, path)
    if columns.differ_by_attempt:
        for place, binding in bindings.items():
            try:
                answer = judge(source, binding, read(binding), watch)
            except Exception as error:
                answer = failed(binding, error)
            yield place, answer
        return
    shared = partial(read, next(iter(bindings.values())))
    yield from judge_together(
        source, bindings, cache(shared) if _is_held(source, columns) else shared, watch
    )


def _is_held(source: FileSource, columns: Columns) -> bool:
    return source.format == "JSON" or columns.needs_whole_body


def _reader(
    source: FileSource, columns: Columns, path: Path
) -> Callable[[Binding], Iterable[Page]]:
    try:
        if source.missing_is_absent and path.name not in (e.name for e in path.parent.iterdir()):
            return lambda _: [Page([])]
    except OSError as error:
        raise _unreadable(error) from None
    if not _is_held(source, columns):
        limit = MAX_STREAMED_BYTES, f"{MAX_STREAMED_BYTES >> 30} GiB. Split it"
        return lambda _: streamed(_chunks(path, *limit), source, columns)
    advice = "Only CSV and JSON Lines may be larger, if no expression needs all of body"
    file = WholeFile(_chunks(path, MAX_BYTES, f"{MAX_BYTES >> 20} MiB. {advice}"), source, columns)
    return lambda binding: [file.page(binding)]


def _locate(relative: str) -> Path:
    if not os.environ.get(VOLUME_VARIABLE):
        raise ReadError(f"{VOLUME_VARIABLE} does not name the volume's directory")
    volume = Path(os.environ[VOLUME_VARIABLE]).resolve()
    if has_dot_segment(relative) or not (volume / relative).resolve().is_relative_to(volume):
        raise ReadError("the path has a . or .. segment, or leads out of the volume")
    return volume / relative


def _chunks(path: Path, most: int, limit: str) -> Iterator[bytes]:
    """It ends without an error only if they were all of one version of the file."""
    try:
        before = path.stat()
        if not path.is_file():
            raise ReadError("the path is not that of a regular file")
        if before.st_size > most:
            raise ReadError(f"the file is larger than {limit}")
        size = 0
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                if not size and (what := other_format(chunk)):
                    raise ReadError(f"the file {what}")
                if (size := size + len(chunk)) > before.st_size:
                    raise ReadError(_CHANGED)
                yield chunk
        if size != before.st_size or _version(path.stat()) != _version(before):
            raise ReadError(_CHANGED)
    except OSError as error:
        raise _unreadable(error) from None


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _unreadable(error: OSError) -> ReadError:
    return ReadError(f"the file cannot be read: {error.strerror}")
