"""A user's program passes strict mypy, and its mistakes do not."""

import subprocess
import sys

import pytest

PROGRAM = """
import kubeffect

def find(binding: kubeffect.Binding) -> kubeffect.Found:
    return kubeffect.Found([{"id": 1}], match=lambda record: record["id"] == 1)

def find_ids(binding: kubeffect.Binding) -> kubeffect.Found[int]:
    return kubeffect.Found(["1"], match=bool)  # type: ignore[list-item]

@kubeffect.protect("pay", key="pay:{order}", reconcile=find, idempotency_key="pay-{order}")
def pay(order: int) -> str:
    raise kubeffect.NotExecuted("declined", permanent=True)

with kubeffect.context(agent="refunds"):
    receipt: str = pay(1)
    pay("1")  # type: ignore[arg-type]
if record := kubeffect.Ledger().get("pay:1"):
    sent: str = record.idempotency_key
"""


@pytest.mark.slow  # mypy reads pydantic and the whole library.
def test_found_needs_no_type_argument_and_keeps_one_that_is_given(tmp_path):
    (tmp_path / "shop.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--python-version=3.11", "shop.py"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout
