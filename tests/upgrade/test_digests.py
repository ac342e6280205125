"""A digest that the released library stored still matches its call."""

import json
import os
import subprocess
import sys
from pathlib import Path

from kubeffect.api.effect import Digests
from kubeffect.client.executor import Executor
from kubeffect.core.effects.identity import is_same_call
from tests.support import released
from tests.upgrade import digests


def test_each_stored_digest_matches_its_own_call_and_not_the_next(tmp_path):
    sdk = released.extract(tmp_path, "sdk") / "sdk"
    command = [sys.executable, digests.__file__]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(sdk)})
    library, stored = json.loads(output)
    assert Path(library).is_relative_to(sdk)

    records = [Digests(arguments_digest=each) for each in stored]
    for at, (function, args) in enumerate(digests.calls()):
        call = Executor("pay", function).prepare("key", args, {}).intent.identity
        assert call.digest == records[at].arguments_digest
        assert is_same_call(call, records[at]), at
        assert not is_same_call(call, records[at - 3]), at
