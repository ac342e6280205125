"""A webhook that comes while the command runs."""

import pytest

from tests.exec.runner import HOLD


@pytest.mark.parametrize(
    ("code", "said", "repeat"), [(1, "it took effect", 0), (8, "evidence disagrees", 4)]
)
def test_a_command_that_then_fails_is_told_what_the_record_holds(runner, code, said, repeat):
    process = runner.start(f"{HOLD}; exit {code}", "--not-executed-exit-codes=8")
    runner.space.ledger("settler").record_evidence(runner.key, observed="present", source="webhook")
    runner.release()

    ended = runner.finish(process)

    assert ended.returncode == 4
    assert said in ended.stderr
    assert (runner.run("true").returncode, runner.runs) == (repeat, 1)
