"""From the annotation to the verdict, beside a bare Job that runs the same pod.

`make bench-verdict` runs it, and no other target does: it needs the real kubelet of these tests.
"""

import os
import random
import time

from benchmarks import page
from benchmarks.findings import Findings, Section, ratio, spreads
from benchmarks.timing import Own, interleave
from kubeffect_operator.jobs.pods import state_of
from tests.e2e.shop import key

VERDICT, BARE = "annotation to verdict", "bare Job to ended container"
ROUNDS = int(os.environ.get("ROUNDS", "20"))
DICE = random.Random(0)


def milliseconds(begin, is_done):
    """Polled at one pace for both: `eventually` slows down, which would round the times up."""
    # The kubelet looks at its containers once a second, and each sample ends just after a look.
    # Without this pause, the next would always start at the same point of that second.
    time.sleep(DICE.random())
    start = time.perf_counter()
    begin()
    while not is_done():
        assert time.perf_counter() - start < 120
        time.sleep(0.02)
    return Own(1000 * (time.perf_counter() - start))


def test_a_verdict_beside_a_bare_job(shop):
    site, load = shop.site, os.getloadavg()[0]

    def verdict(_):
        payment = shop.doubt()
        return milliseconds(
            lambda: site.ask(key(payment)), lambda: shop.status(payment)["state"] == "COMMITTED"
        )

    verdict("warm-up")
    template = site.jobs()[0]["spec"]["template"]
    del template["metadata"]["labels"]

    def bare(name):
        job = {"metadata": {"name": name}, "spec": {"backoffLimit": 0, "template": template}}
        path = site.path("jobs", root="/apis/batch/v1")
        return milliseconds(lambda: site.admin.request("POST", path, job), lambda: has_ended(name))

    def has_ended(job):
        """The first moment at which anyone could read the answer. The pod's phase comes later."""
        query = {"labelSelector": f"batch.kubernetes.io/job-name={job}"}
        pods = site.admin.items(site.path("pods", root="/api/v1"), query)
        return any("terminated" in state_of(pod) for pod in pods)

    samples = interleave({VERDICT: verdict, BARE: bare}, ROUNDS)
    figures = [ratio(samples, VERDICT, BARE, at_most=1.3)]
    section = Section(
        title="From the annotation to the verdict",
        conditions=f"`make bench-verdict ROUNDS={ROUNDS}`, at a load average of {load:.1f}.",
        findings=Findings(spreads=spreads(samples), figures=figures),
    )
    print(f"\n{page.markdown(section)}")
