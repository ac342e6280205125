"""Seeding many keys."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.bare import Send, with_http_client
from benchmarks.findings import Findings, ratio, spreads
from benchmarks.rig import rig
from benchmarks.timing import Own, interleave
from kubeffect.api.base import API_VERSION, Json
from kubeffect.core.seeds import Seed, decide_seed
from kubeffect.engine.context import LedgerContext
from kubeffect.services.bulk import AT_ONCE
from kubeffect.store.target import Target

SEEDED, BARE = "kubeffect seed", "bare creates"

_KEYS, _ROUNDS = 10_000, 3
_POLICY = f"""
apiVersion: {API_VERSION}
kind: EffectPolicy
metadata: {{name: charges}}
spec: {{actions: [charge], key: "charge:{{order}}"}}
"""


def measure(share: float) -> Findings:
    count = max(AT_ONCE, round(share * _KEYS))
    with rig() as bench, ThreadPoolExecutor(AT_ONCE) as pool:
        bench.kubectl("apply -f -", _POLICY)
        role = "--clusterrole kubeffect-restorer --serviceaccount default:worker"
        bench.kubectl(f"create rolebinding restorer {role}")
        ledger = LedgerContext(Target(bench.worker), "default")

        def seeded(batch: str) -> Own:
            rows = "".join(f"charge,charge:{batch}-{n},ch_{n}\n" for n in range(count))
            command = [sys.executable, "-m", "kubeffect", "seed", "-f", "-", "-n", "default"]
            start = time.perf_counter()
            subprocess.run(
                [*command, f"--kubeconfig={bench.worker}"],
                input=f"action,key,result\n{rows}".encode(),
                stdout=subprocess.DEVNULL,
                check=True,
            )
            return Own(count / (time.perf_counter() - start))

        def bare(batch: str) -> Own:
            objects = [_record(ledger, f"charge:{batch}-{n}", f'"ch_{n}"') for n in range(count)]
            connections = [with_http_client(bench.worker) for _ in range(AT_ONCE)]
            start = time.perf_counter()
            list(pool.map(_create, connections, (objects[n::AT_ONCE] for n in range(AT_ONCE))))
            return Own(count / (time.perf_counter() - start))

        samples = interleave({SEEDED: seeded, BARE: bare}, _ROUNDS)
    return Findings(
        spreads=spreads(samples, "keys/s"), figures=[ratio(samples, SEEDED, BARE, at_least=0.8)]
    )


def _record(ledger: LedgerContext, key: str, result: str) -> Json:
    seed = Seed("charge", key, result, "charges")
    _, created = decide_seed(seed, "default", None, ledger.user(), ledger.now())
    assert created is not None
    return created.to_dict()


def _create(send: Send, objects: list[Json]) -> None:
    for each in objects:
        send("POST", f"/apis/{API_VERSION}/namespaces/default/effects", each)
