"""A check that is far slower than the others of its Job."""

import threading

import pytest

from tests.operator.shop import effects_in
from tests.operator.test_shared_jobs import together, verdicts
from tests.support.waiting import eventually


@pytest.mark.slow
def test_a_straggler_delays_no_verdict_and_is_answered_in_a_job_of_its_own(shop, served, provider):
    class Reads(list):
        def append(self, read):
            super().append(read)
            if read["payment"] == slow:
                woken.wait()

    slow, fast, woken = shop.doubt(), shop.doubt(), threading.Event()
    provider.reads = Reads()
    try:
        with together(shop, [slow, fast]) as requests:
            pass
        assert verdicts(served, {fast: requests.pop(fast)}) == ["Present"]
        eventually(lambda: len(shop.reads(slow)) == 2)
    finally:
        woken.set()

    assert verdicts(served, requests) == ["Present"]
    assert shop.said(slow, "Verifier") == ["Present"]
    assert sorted(len(effects_in(job)) for job in shop.jobs(slow)) == [1, 2]
