"""Takes many orders through seeded faults. It plays the customers, the approver and the kubelet."""

import re
import time
from functools import partial

import kubeffect
from examples.shop.local.faults import Faults, Plan
from examples.shop.local.providers import DECLINED_CARD
from examples.shop.local.shop import Shop

_FIRST_ORDER = 101
_LARGE_CENTS = 90_000
_PROCESSES = 4


class BadDay:
    """The policies must enforce, and no worker or resumer may be running."""

    def __init__(self, shop: Shop, orders: int, seed: int) -> None:
        self.shop = shop
        self.plan = Plan(range(_FIRST_ORDER, _FIRST_ORDER + orders), seed)
        self.faults = Faults(shop.redis)
        self._to_place = list(self.plan.orders)
        self._answered: set[tuple[str, int]] = set()

        self.faults.arm(self.plan)
        providers = {"charge": shop.stripe, "receipt": shop.mail, "ship": shop.carrier}
        for step, provider in providers.items():
            provider.strikes = partial(self.faults.strikes, step)
        self._worker = shop.start_worker("examples.shop.local.doomed_worker", _PROCESSES)

    def run(self, approver: kubeffect.Ledger, *, resuming: bool = True) -> None:
        """Returns once nothing more will happen."""

        def is_over_or_moved(were_open: int) -> bool:
            if resuming:
                self.shop.start_resumer("examples.shop.local.doomed_resumer")
            self._place_some()
            self._answer_requests(approver)
            time.sleep(0.2)
            return len(self.open_orders()) != were_open or self._is_over(approver, resuming)

        while not self._is_over(approver, resuming):
            left = self.open_orders()
            self.shop.wait(partial(is_over_or_moved, len(left)), f"the orders {sorted(left)}")

    def open_orders(self) -> set[int]:
        return set(self.plan.orders) - self.shop.outcomes().keys()

    def waits(self) -> set[tuple[str, int, str]]:
        """The step, the order and the reason, wherever a task ended with its order still open."""
        found = re.findall(r"'waits for (\w+):(\d+) \((\w+)\)'", self._worker.log.read_text())
        return {(step, int(order), reason) for step, order, reason in found}

    def _place_some(self) -> None:
        """The queue stays short, or a retry would wait in it until its doubt was settled."""
        while self._to_place and self.shop.redis.llen("celery") < _PROCESSES:
            order = self._to_place.pop(0)
            changes = {"cents": _LARGE_CENTS} if order in self.plan.large else {}
            changes |= {"card": DECLINED_CARD} if order in self.plan.declined else {}
            self.shop.place(order, **changes)

    def _answer_requests(self, approver: kubeffect.Ledger) -> None:
        for request in approver.list(state="PENDING_APPROVAL"):
            if (request.key, request.attempt) not in self._answered:
                self._answered.add((request.key, request.attempt))
                is_denied = request.context["order"] in self.plan.denied
                (approver.deny if is_denied else approver.approve)(request)

    def _is_over(self, ledger: kubeffect.Ledger, resuming: bool) -> bool:
        if self._to_place or not self.shop.is_idle():
            return False
        if resuming:
            return not (self.open_orders() or ledger.ready()) and self.shop.is_idle()
        return self.open_orders() <= {record.context["order"] for record in ledger.ready()}
