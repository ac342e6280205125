"""The program of a verifier Job: reads a binding and a spec, and writes one observation."""

import os
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import NoReturn, TypeVar

from pydantic import TypeAdapter

from kubeffect.api.base import Model
from kubeffect.api.observation import (
    BINDING_VARIABLE,
    BINDINGS_VARIABLE,
    DEFAULT_OUTPUT,
    OUTPUT_VARIABLE,
    VERIFIER_VARIABLE,
    Binding,
    Observation,
)
from kubeffect.api.verifier import VerifierSpec
from kubeffect.core.verification.judge import ReadError, judge, termination_message, unknown
from kubeffect.core.verification.verdicts import Verdicts, pack
from kubeffect_verifiers.sources import source_of

# The Job's deadline also counts the time that its pod took to start.
_START_ALLOWANCE = timedelta(seconds=30)
_POLL_SECONDS = 0.1

_M = TypeVar("_M", bound=Model)


def main() -> NoReturn:
    is_shared = BINDINGS_VARIABLE in os.environ
    message = _answers() if is_shared else termination_message(_answer())
    Path(os.environ.get(OUTPUT_VARIABLE, DEFAULT_OUTPUT)).write_bytes(message)
    # A read that ran out of time may still be inside native code, which a clean exit could crash.
    os._exit(0)


def observe(spec: VerifierSpec, binding: Binding) -> Observation:
    def read() -> Observation:
        criteria, pages = source_of(spec, binding)
        return judge(criteria, binding, pages)

    return observe_in_time(read, binding, spec.timeout)


def _guarded(read: Callable[[], Observation], binding: Binding) -> Observation:
    try:
        return read()
    except ReadError as error:
        return unknown(binding.attempt_id, str(error))
    except Exception as error:
        # Only the type: a library's message may quote a URL, a header or a record.
        return unknown(binding.attempt_id, f"the verifier failed with {type(error).__name__}")


def _answers() -> bytes:
    listed = Path(os.environ[BINDINGS_VARIABLE]).read_bytes()
    bindings = TypeAdapter(list[Binding]).validate_json(listed)
    try:
        spec = _load(VerifierSpec, VERIFIER_VARIABLE)
        answers = [observe(spec, binding) for binding in bindings]
    except ReadError as error:
        answers = [unknown(binding.attempt_id, str(error)) for binding in bindings]
    return pack(Verdicts(dict(enumerate(answers))), is_alone=len(bindings) == 1)


def _answer() -> Observation:
    attempt_id = ""
    try:
        binding = _load(Binding, BINDING_VARIABLE)
        attempt_id = binding.attempt_id
        return observe(_load(VerifierSpec, VERIFIER_VARIABLE), binding)
    except ReadError as error:
        return unknown(attempt_id, str(error))


def _load(model: type[_M], variable: str) -> _M:
    try:
        return model.model_validate_json(Path(os.environ[variable]).read_bytes())
    except (KeyError, OSError, ValueError):
        raise ReadError(f"{variable} does not name a file with a valid {model.__name__}") from None


def observe_in_time(
    read: Callable[[], Observation], binding: Binding, timeout: timedelta
) -> Observation:
    seconds = max(timeout / 2, timeout - _START_ALLOWANCE).total_seconds()
    answers: list[Observation] = []
    # A thread, because socket time-outs bound neither a name look-up nor a reply that trickles.
    reader = threading.Thread(target=lambda: answers.append(_guarded(read, binding)), daemon=True)
    reader.start()
    deadline = time.monotonic() + seconds
    # In short waits: a Ctrl-C that lands on another thread does not wake this one.
    while reader.is_alive() and (left := deadline - time.monotonic()) > 0:
        reader.join(min(left, _POLL_SECONDS))
    if not answers:
        return unknown(binding.attempt_id, f"the read did not finish in {seconds:g}s")
    return answers[0]
