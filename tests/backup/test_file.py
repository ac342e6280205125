import gzip
import io
import json
from datetime import UTC, datetime

import pytest

from kubeffect.services.backup import file


def read(content):
    return [record.saved for record in file.read(io.BytesIO(content))]


def refusal(content):
    with pytest.raises(file.InvalidBackup) as raised:
        read(content)
    return str(raised.value)


def written(*objects):
    return "".join(file.write(objects, None, datetime(2030, 1, 1, tzinfo=UTC))).encode()


@pytest.fixture
def record(sample):
    record = json.loads(sample.read_bytes().splitlines()[1])
    del record["checksum"]
    return record


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: ("\n" + text.replace("\n", "\r\n \r\n")).encode(),
        lambda text: text.rstrip().encode(),
        lambda text: "\n".join(
            json.dumps(json.loads(line), sort_keys=True, ensure_ascii=False)
            for line in text.splitlines()
        ).encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(sample, save):
    assert read(save(sample.read_text())) == read(sample.read_bytes())


def test_a_file_that_is_cut_anywhere_is_refused_by_line(sample):
    whole = sample.read_bytes().rstrip()
    ends = [at for at, byte in enumerate(whole) if byte == ord("\n")]
    for size in (*range(ends[0], len(whole), 37), *ends, *(at + 1 for at in ends)):
        line = len(whole[:size].splitlines())
        assert refusal(whole[:size]).startswith(f"line {line}: the file is truncated"), size


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ([0] * file.MAX_VALUES, "more than 50,000 values"),
        (json.loads("[" * 300 + "]" * 300), "nested more than 200 levels"),
        ([{}] * 1000, "cannot read its fields"),
    ],
    ids=["wide", "deep", "many errors"],
)
def test_a_record_that_would_be_costly_to_check_is_refused(record, conditions, cause):
    assert cause in refusal(written(record | {"status": {"conditions": conditions}}))


def test_damage_is_named_by_line(sample):
    whole = sample.read_bytes()
    lines = whole.splitlines(keepends=True)
    last = len(lines)

    def with_third(line):
        return b"".join([*lines[:2], line, *lines[3:]])

    for content, expected in (
        (b"", "line 1: the file is empty"),
        (gzip.compress(whole), "line 1: the file is compressed"),
        (b"apiVersion: v1\n", "line 1: this is not a backup's header"),
        (b"".join(lines[1:]), "line 1: this is not a backup's header"),
        (whole.replace(b'"formatVersion":1', b'"formatVersion":2'), "line 1: its format is 2"),
        (with_third(lines[2].replace(b'"number":1', b'"number":2')), "line 3: the record does not"),
        (with_third(lines[2].replace(b"refund", b"r\xfffund")), "line 3: it is not UTF-8"),
        (with_third(b"[]\n"), "line 3: it is not a JSON object"),
        (with_third(b"[" * 100_000 + b"\n"), "line 3: it is not a JSON object"),
        (with_third(b"x" * (file.MAX_LINE_LENGTH + 1)), "line 3: it has more than"),
        (with_third(b"\n"), f"line {last}: the trailer counts {last - 2} records, but {last - 3}"),
        (whole + whole, f"line {last + 1}: this follows the trailer"),
    ):
        assert refusal(content).startswith(expected)


def test_what_a_newer_release_wrote_is_kept_or_refused_but_never_skipped(record):
    record["status"]["history"][0]["region"] = {"name": "north"}
    assert read(written(record))[0].to_dict() == record
    assert "does not know the kind" in refusal(written(record | {"kind": "EffectSomething"}))
    record["status"]["state"] = "SOMETHING"
    assert "line 2: this release cannot read its status.state. Upgrade" in refusal(written(record))


def test_a_record_must_say_where_it_belongs(record):
    for metadata in ({"name": "a"}, {"name": "../a", "namespace": "shop"}):
        assert "is not a name" in refusal(written(record | {"metadata": metadata}))
