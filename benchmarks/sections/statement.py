"""Many checks against one bank statement."""

import json
import os
import random
import subprocess
import sys
import uuid
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.findings import Figure, Findings
from kubeffect.api.observation import BINDINGS_VARIABLE, VERIFIER_VARIABLE, Binding
from kubeffect.api.verifier import VOLUME_VARIABLE

_ROWS, _CHECKS = 200_000, 1_000
_SPEC = {
    "strength": "IndependentSystem",
    "timeout": "10m",
    "file": {
        "volume": {"persistentVolumeClaim": {"claimName": "bank"}},
        "path": "statement.csv",
        "format": "CSV",
        "select": "record.reference == idempotencyKey",
        "match": "double(record.amount) == args.amount",
    },
}
# What a Job's program runs. It reports every answer, where a termination message may not hold all.
_PROGRAM = f"""
import json, os, pathlib, sys, time
from kubeffect.api.observation import Binding
from kubeffect.api.verifier import VerifierSpec
from kubeffect_verifiers.sources import observe

opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
read = lambda variable: json.loads(pathlib.Path(os.environ[variable]).read_text())
spec = VerifierSpec.model_validate(read("{VERIFIER_VARIABLE}"))
answers = observe(spec, [Binding(**each) for each in read("{BINDINGS_VARIABLE}")]).answers
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
json.dump({{
    "observed": [answers[check].observed for check in sorted(answers)],
    "passes": sum(name.endswith(spec.file.path) for name in opened),
    "megabytes": int(status["VmHWM"].split()[0]) * 1024 / 1e6,
    "seconds": time.process_time(),
}}, sys.stdout)
"""


def measure(share: float) -> Findings:
    rows, checks = max(2, round(share * _ROWS)), max(2, round(share * _CHECKS))
    chance = random.Random(1)
    keys = [uuid.UUID(int=chance.getrandbits(128)).hex for _ in range(rows + checks)]
    # Every other check is of a payout that the bank never made.
    asked = [rows + n if n % 2 else n * (rows // checks) for n in range(checks)]
    with TemporaryDirectory() as name:
        directory = Path(name)
        with (directory / "statement.csv").open("w", newline="\r\n") as file:
            file.write('"Account","XX00 1234"\n\nDate,Reference,Payee,Amount,Currency,Memo,\n')
            for n, key in enumerate(keys[:rows]):
                file.write(f'2026-05-{n % 28 + 1:02},{key},Payee {n},"{n:,}.25",EUR,Order {n},\n')
        many, one = (_run(directory, keys, each, rows) for each in (asked, asked[1:2]))
    label = f"{checks:,} checks, {rows:,} rows"
    return Findings(
        figures=[
            Figure(
                label=f"{label}: passes over the file", value=many["passes"], unit="", at_most=1
            ),
            Figure(label=f"{label}: peak memory", value=many["megabytes"], unit="MB", at_most=150),
            Figure(label=f"{label}: processor time", value=many["seconds"], unit="s"),
            Figure(label=f"{label} / one check", value=many["seconds"] / one["seconds"]),
        ]
    )


def _run(directory: Path, keys: list[str], asked: list[int], rows: int) -> dict[str, float]:
    bindings = [
        Binding(
            action="payout",
            key=f"payout:{n}",
            attempt_id=f"attempt-{n}",
            idempotency_key=keys[n],
            arguments={"amount": n + 0.25},
        ).to_dict()
        for n in asked
    ]
    environment = {**os.environ, VOLUME_VARIABLE: str(directory)}
    for variable, content in ((VERIFIER_VARIABLE, _SPEC), (BINDINGS_VARIABLE, bindings)):
        (directory / variable).write_text(json.dumps(content))
        environment[variable] = str(directory / variable)
    report = json.loads(subprocess.check_output([sys.executable, "-c", _PROGRAM], env=environment))
    assert report.pop("observed") == ["present" if n < rows else "absent" for n in asked]
    return dict(report)
