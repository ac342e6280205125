"""The program of a verifier Job: reads a spec and the bindings, and writes their verdicts."""

import os
from pathlib import Path
from typing import NoReturn

from pydantic import TypeAdapter

from kubeffect.api.observation import (
    BINDINGS_VARIABLE,
    DEFAULT_OUTPUT,
    OUTPUT_VARIABLE,
    VERIFIER_VARIABLE,
    Binding,
)
from kubeffect.api.verifier import VerifierSpec
from kubeffect.core.verification.verdicts import Verdicts, pack
from kubeffect_verifiers.memory import give_back_freed_memory
from kubeffect_verifiers.sources import all_unknown, observe


def main() -> NoReturn:
    give_back_freed_memory()
    bindings = TypeAdapter(list[Binding]).validate_json(_content(BINDINGS_VARIABLE))
    message = pack(_verdicts(bindings), is_alone=len(bindings) == 1)
    Path(os.environ.get(OUTPUT_VARIABLE, DEFAULT_OUTPUT)).write_bytes(message)
    # A read that ran out of time may still be inside native code, which a clean exit could crash.
    os._exit(0)


def _verdicts(bindings: list[Binding]) -> Verdicts:
    try:
        spec = VerifierSpec.model_validate_json(_content(VERIFIER_VARIABLE))
    except (KeyError, OSError, ValueError):
        return all_unknown(bindings, f"{VERIFIER_VARIABLE} does not name a file with a valid spec")
    return observe(spec, bindings)


def _content(variable: str) -> bytes:
    return Path(os.environ[variable]).read_bytes()
