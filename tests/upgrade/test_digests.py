"""A digest that an earlier library stored still matches its call."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kubeffect.api.effect import Digests
from kubeffect.client.executor import Executor
from kubeffect.core.effects.identity import is_same_call
from tests.support import released
from tests.upgrade import digests


@pytest.mark.parametrize("commit", [released.COMMIT, "11536ec"])
def test_each_stored_digest_matches_its_own_call_and_not_the_next(commit, tmp_path):
    sdk = released.extract(tmp_path, "sdk", commit=commit) / "sdk"
    command = [sys.executable, digests.__file__, commit]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(sdk)})
    library, stored = json.loads(output)
    assert Path(library).is_relative_to(sdk)

    records = [Digests.model_validate(each) for each in stored]
    for at, (function, args) in enumerate(digests.calls()):
        call = Executor("pay", function).prepare("key", args, {}).intent.identity
        assert call.digest == records[at].arguments_digest
        assert is_same_call(call, records[at]), at
        assert not is_same_call(call, records[at - 3]), at
