"""How the answers of many checks fit into one termination message.

They are JSON Lines, compressed and spelled in Base85. Any start of that can be read, so a message
that was cut, here or by the kubelet, loses only its last answers and never changes one.
"""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pydantic import Field

from kubeffect.api.base import Json, Model
from kubeffect.api.observation import MAX_OBSERVATION_BYTES, Binding, Observation
from kubeffect.core.verification.judge import compact_json, without_result

_MAX_EXPANDED_BYTES = 1 << 20
_BASE85_GROUP = 5


@dataclass(frozen=True)
class Verdicts:
    answers: Mapping[int, Observation]
    """By the place of the check's binding. A check with none must run again."""
    retry_after: float = 0
    """For how many seconds after the Job's end the provider wants no request."""
    was_cut: bool = False
    """Some answers did not fit."""


class _Header(Model):
    retry_after: float = Field(ge=0, allow_inf_nan=False)


class _Line(Model):
    check: int = Field(ge=0)
    answer: Json


def pack(verdicts: Verdicts, *, is_alone: bool) -> bytes:
    """A check that `is_alone` has no smaller Job to run in, so its result gives way."""
    lines = [_line(check, answer) for check, answer in verdicts.answers.items()]
    lines.sort(key=len)  # One large result must not push out the rest.
    if is_alone:
        lines[:0] = (_line(n, without_result(answer)) for n, answer in verdicts.answers.items())
    header = compact_json(_Header(retry_after=verdicts.retry_after).to_dict())
    text = b"".join(line + b"\n" for line in (header, *lines))
    # The kubelet would keep the end of a longer file.
    return base64.b85encode(zlib.compress(text, 9), pad=True)[:MAX_OBSERVATION_BYTES]


def unpack(message: str, bindings: Sequence[Binding]) -> Verdicts | None:
    """`None` if `pack` did not write it."""
    stream = zlib.decompressobj()
    try:
        data = base64.b85decode(message[: len(message) - len(message) % _BASE85_GROUP])
        header, *lines = stream.decompress(data, _MAX_EXPANDED_BYTES).split(b"\n")[:-1]
        retry_after = _Header.model_validate_json(header).retry_after
        answers = {
            line.check: Observation(**line.answer, attempt_id=bindings[line.check].attempt_id)
            for line in map(_Line.model_validate_json, lines)
        }
    except (ValueError, LookupError, zlib.error):
        return None
    return Verdicts(answers, retry_after, was_cut=not stream.eof)


def _line(check: int, answer: Observation) -> bytes:
    fields = answer.to_dict()
    del fields["attemptId"]  # Random, so it would take a third of the room.
    return compact_json({"check": check, "answer": fields})
