"""Writes the fixtures of the release that runs it. See README.md."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import worker

import kubeffect
from kubeffect.local.cluster import LocalCluster
from tests.support.provider import Provider
from tests.support.space import Space
from tests.support.waiting import eventually

KINDS = "effectverifiers,effectpolicies,effects,effectruns"


def settings(space, provider):
    space.verifier(provider, absenceIsFinalAfter="1s")
    space.verifier(provider, "broken", http={"match": "1 +"})
    rules = [{"when": "args.amount > 100", "decision": "RequireApproval"}, {"decision": "Allow"}]
    spec = {"record": ["payment", "amount"], "verification": {"verifier": "refunds"}}
    space.policy("refunds", actions=["refund"], rules=rules, lease="2s", **spec)
    space.policy("private", actions=["private"], storeResult=False)
    space.policy("paused", actions=["paused"], paused=True)
    space.policy("not-ready", actions=["other"], verification={"verifier": "broken"})


def effects(space, provider):
    call = partial(worker.answer, url=provider.url)
    call(key="committed")
    call(key="no-result", action="private")
    for key in ("failed", "retried", "conflict"):
        call(key=key, how="refuse")
    call(key="retried")
    space.resolve("conflict", "COMMITTED")
    for key in ("doubt", "confirmed", "resolved"):
        call(key=key, how="raise")
    call(key="doubt-unsent", how="raise unsent")
    space.reconcile("confirmed")
    space.resolve("resolved", "COMMITTED", result='{"id":"by-hand"}')
    for key in ("pending", "approved", "denied"):
        call(key=key, amount=500)
    space.kubeffect("approve", "approved", "--attempt=1", role="approver")
    space.kubeffect("deny", "denied", "--attempt=1", "--reason=too much", role="approver")
    call(key="approved", amount=500)
    deaths = {"silent": "die", "silent-unsent": "die unsent", "refuted": "die unsent"}
    for key, how in deaths.items():
        line = json.dumps({"url": provider.url, "key": key, "how": how})
        subprocess.run([sys.executable, worker.__file__], input=line, text=True, check=True)
        eventually(lambda key=key: space.status(key).get("attention"))
    eventually(lambda: space.reconcile("refuted")["verdict"] == "refuted")


def runs(space, provider):
    call = partial(worker.call, provider.url)

    def stop(error):
        raise error

    def undo():
        call("undone")
        with suppress(kubeffect.Halt):
            raise kubeffect.Halt("address_rejected")
        call("undo", compensates="undone")

    jobs = {
        "verified": ("Standard", lambda: call("step-verified")),
        "unverified": ("Demo", lambda: call("step-unverified")),
        "in-doubt": ("Demo", lambda: call("step-in-doubt", how="raise")),
        "rolled-back": ("Standard", undo),
        "rejected": ("Demo", lambda: call("step-paused", action="paused")),
        "canceled": ("Demo", lambda: stop(KeyboardInterrupt())),
        "halted": ("Demo", lambda: stop(kubeffect.Halt("target_ambiguous"))),
        "failed": ("Demo", lambda: stop(OSError())),
    }
    for key, (profile, job) in jobs.items():
        with suppress(Exception, KeyboardInterrupt), kubeffect.run(key, profile=profile):
            job()
    line = json.dumps({"url": provider.url, "key": "step-silent", "how": "die", "run": "running"})
    subprocess.run([sys.executable, worker.__file__], input=line, text=True, check=True)


def main(folder):
    with tempfile.TemporaryDirectory() as home, closing(Provider()) as provider:
        cluster = LocalCluster(Path(home, "cluster"))
        cluster.up(operator=False)
        try:
            with closing(Space(cluster, Path(home))) as space:
                os.environ.update(space.environment())
                space.start_operator()
                for step in (settings, effects, runs):
                    step(space, provider)
                (folder / "objects.dump").write_text(space.kubectl("get", KINDS, "-ojson").stdout)
                (folder / "backup.jsonl").write_text(space.kubeffect("export").stdout)
                (folder / "provider.json").write_text(json.dumps(provider.writes, indent=1) + "\n")
                space.kubeffect("report", "verified", f"--run-dir={folder}")
        finally:
            cluster.down()


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
