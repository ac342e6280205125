import random
import signal
import sys
import threading

import pytest

from kubeffect.api.verifier import VerifierSpec
from kubeffect_verifiers.job import Concurrency, Job
from tests.support.waiting import eventually
from tests.verifiers.harness import BINDING, Reply, http_spec, page, refund, run_here, run_program


def test_a_reply_that_stalls_is_unknown_by_the_programs_own_deadline(serve, tmp_path):
    finished = threading.Event()

    def stall():
        yield b'{"data": []}'
        finished.wait()

    answer = run_program(tmp_path, http_spec(serve(Reply(stall())).url, timeout="1s"))
    finished.set()

    assert answer["observed"] == "unknown"
    assert answer["evidence"] == "the read did not finish in 0.5s"


def test_a_signal_that_lands_on_the_reading_thread_still_ends_the_wait():
    def is_waiting():
        frame = sys._current_frames()[threading.main_thread().ident]
        return (frame.f_code.co_name, frame.f_back.f_code) == ("wait", Job.run.__code__)

    def read(*_):
        eventually(is_waiting)
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        gave_up.append(not interrupted.wait(60))
        return []

    job = Job(VerifierSpec.model_validate(http_spec("http://127.0.0.1", "1h")), [BINDING])
    interrupted, gave_up = threading.Event(), []
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            job.run([[0]], read, Concurrency(1, 1))
        assert not gave_up
    finally:
        interrupted.set()
        signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("result", [random.Random(0).randbytes(4000).hex(), "é" * 20_000], ids=len)
def test_a_result_that_is_too_large_gives_way_to_the_verdict(serve, result):
    answer = run_here(http_spec(serve(page(refund(id=result))).url))

    assert answer["observed"] == "present"
    assert "result" not in answer
    assert "too large" in answer["evidence"]


def test_a_spec_that_cannot_be_read_is_unknown(tmp_path):
    answer = run_program(tmp_path, {"http": "s3cr3t"})

    assert answer["observed"] == "unknown"
    assert "KUBEFFECT_VERIFIER" in answer["evidence"]
