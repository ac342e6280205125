"""PostgreSQL: the inbox's long queue beside a short one."""

from benchmarks.database import Rows, leave_in_doubt, server
from benchmarks.findings import Findings
from benchmarks.queues import Queue, compare, sizes
from benchmarks.rig import Rig, rig
from kubeffect.store.target import DATABASE_VARIABLE
from tests.support.postgres import Postgres


def measure(share: float) -> Findings:
    many, few = sizes(share)
    with server() as postgres, rig() as full, rig() as small:
        return compare(_queue(postgres, full, many), _queue(postgres, small, few), share)


def _queue(postgres: Postgres, bench: Rig, doubts: int) -> Queue:
    rows = Rows(postgres)
    ledger = rows.ledger()
    for number in range(doubts):
        leave_in_doubt(ledger, f"refund-{number}")
    return Queue(doubts, bench, {DATABASE_VARIABLE: rows.url_for("viewer", "inbox")})
