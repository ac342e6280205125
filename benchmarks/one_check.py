"""A built-in verifier's read, under the contract of a `pod` verifier. Its argument is the spec."""

import os
import sys
from pathlib import Path

from kubeffect.api.observation import BINDING_VARIABLE, OUTPUT_VARIABLE, Binding
from kubeffect.api.verifier import VerifierSpec
from kubeffect_verifiers.sources import observe

if __name__ == "__main__":
    binding = Binding.model_validate_json(Path(os.environ[BINDING_VARIABLE]).read_bytes())
    answer = observe(VerifierSpec.model_validate_json(sys.argv[1]), [binding]).answers[0]
    Path(os.environ[OUTPUT_VARIABLE]).write_text(answer.model_dump_json(exclude_unset=True))
    os._exit(0)  # As the program itself does.
