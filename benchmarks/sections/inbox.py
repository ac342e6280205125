"""The inbox: a long queue beside a short one."""

from benchmarks.doubts import real_doubt
from benchmarks.filling import store_copies
from benchmarks.findings import Findings
from benchmarks.queues import Queue, compare, sizes
from benchmarks.rig import rig


def measure(share: float) -> Findings:
    many, few = sizes(share)
    with rig() as full, rig() as small:
        long, short = Queue(many, full), Queue(few, small)
        for queue in (long, short):
            store_copies(queue.bench.cluster, real_doubt(queue.bench), queue.doubts - 1)
        return compare(long, short, share)
