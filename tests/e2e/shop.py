"""A provider and a worker in pods, with a policy and a verifier for the worker's refunds."""

import json
import secrets

from kubeffect.core.effects.keys import effect_name
from tests.support.waiting import eventually

_PROVIDER_PORT = 8081


def key(payment):
    return f"refund:{payment}"


class Payments:
    """`tests.support.provider.Provider`, in a pod."""

    def __init__(self, site):
        self._site = site
        address = site.serve("provider", "python3", "payments.py", str(_PROVIDER_PORT))
        self.address = f"{address}:{_PROVIDER_PORT}"
        self.url = f"http://{self.address}"

    def control(self, **order):
        """`lose_reply=PAYMENT`; `hold=` or `release=`, with "reads" or "writes"."""
        return self._site.post("provider", **order)

    def writes(self, payment):
        return [write for write in self.control()["writes"] if write["payment"] == payment]

    def reads(self, payment):
        return [read for read in self.control()["reads"] if read["payment"] == payment]

    def count(self, payment):
        return len(self.writes(payment))


class Shop:
    def __init__(self, site, provider=None):
        self.site = site
        self.provider = provider or Payments(site)
        self._worker = {"role": "executor", "env": {"PROVIDER": self.provider.url}}
        self.verifier()
        verification = {"verifier": "refunds"}
        site.policy(record=["payment", "amount"], lease="10s", verification=verification)
        site.serve("worker", "python3", "worker.py", **self._worker)

    def verifier(self, **spec):
        self.site.verifier(self.provider, **spec)

    def payment(self):
        return f"pay-{secrets.token_hex(4)}"

    def refund(self, payment):
        """What the worker's call came to: {"result": ...}, or {"error": its exception's type}."""
        return self.site.post("worker", payment=payment)

    def committed(self):
        payment = self.payment()
        assert self.refund(payment) == self.replay_of(payment)
        return payment

    def doubt(self, payment=None):
        """A refund that went through, and whose reply was lost."""
        payment = payment or self.payment()
        self.provider.control(lose_reply=payment)
        assert self.refund(payment) == {"error": "RemoteDisconnected"}
        return payment

    def replay_of(self, payment):
        """The outcome that carries the provider's record, of which there must be exactly one."""
        (record,) = self.provider.writes(payment)
        return {"result": record}

    def assert_refused(self, payment):
        assert self.refund(payment) == {"error": "AmbiguousEffect"}
        assert self.provider.count(payment) == 1

    def job_pod(self, payment, *flags):
        return self.site.pod_spec("python3", "worker.py", payment, *flags, **self._worker)

    def outcomes(self, pod):
        """What a Job's pod has met so far."""
        lines = self.site.logs(pod).splitlines()
        return [json.loads(line) for line in lines if line.startswith("{")]

    def finished(self, job, pods=1):
        """The outcomes of each pod, once that many have succeeded."""
        eventually(lambda: len(self.site.pods(job, "Succeeded")) == pods, 120)
        return [self.outcomes(pod) for pod in self.site.pods(job, "Succeeded")]

    def status(self, payment):
        return self.site.status(key(payment))

    def verifier_jobs(self, payment):
        name = effect_name(key(payment))
        described = (job["metadata"] for job in self.site.jobs())
        effects = {
            m["name"]: m.get("annotations", {}).get("kubeffect.io/effect", "") for m in described
        }
        return [job for job, names in effects.items() if name in names.split(",")]

    def begin_check(self, payment):
        """Returns the request, once the verifier's read is held at the provider."""
        self.provider.control(hold="reads")
        request = self.site.ask(key(payment))
        eventually(lambda: self.provider.reads(payment) and "check" in self.status(payment))
        return request
