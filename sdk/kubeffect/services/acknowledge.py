"""Say that ready work has been taken up."""

from datetime import datetime

from kubeffect.api.effect import Effect
from kubeffect.core.policy import ready
from kubeffect.engine.context import LedgerContext
from kubeffect.services.feed import address
from kubeffect.store.writes import change


def acknowledge(ledger: LedgerContext, read: Effect) -> None:
    """A record that has gone, or has become ready again, is left as it is."""

    def decide(effect: Effect | None, now: datetime) -> Effect | None:
        if effect is None or effect.metadata.uid != read.metadata.uid:
            return None
        return ready.acknowledge(read, effect, now)

    change(ledger.store, Effect, *address(read), decide, ledger.deadline())
