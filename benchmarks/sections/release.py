"""A call beside one of the previous release."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import kubeffect
from benchmarks.findings import Findings, ratio, spreads
from benchmarks.peers import peer
from benchmarks.rig import rig
from benchmarks.timing import Subject, interleave
from tests.support import released

NOW, BEFORE = "a call", f"a call at commit {released.COMMIT}"

_ROUNDS = 2000


def measure(share: float) -> Findings:
    with ExitStack() as stack:
        old = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kubeffect-release-")))
        released.extract(old, "sdk", "crds")
        subjects: dict[str, Subject] = {}
        for label, root in ((NOW, Path(kubeffect.__file__).parents[2]), (BEFORE, old)):
            bench = stack.enter_context(rig())
            bench.kubectl(
                f"apply --server-side --force-conflicts --field-manager kubeffect -k {root}/crds"
            )
            program = peer("kubeffect_call", root / "sdk", bench.worker, python=sys.executable)
            subjects[label] = stack.enter_context(program)
        samples = interleave(subjects, max(5, round(share * _ROUNDS)))
    return Findings(spreads=spreads(samples), figures=[ratio(samples, NOW, BEFORE, at_most=1.05)])
