"""The protected worker, with points at which it may be killed."""

from collections.abc import Callable

from examples.shop import protected
from examples.shop.local.faults import Fault
from examples.shop.local.kills import die_if_due, with_kills
from examples.shop.orders import Order

app = protected.app
_place = ("", 0)  # A process takes one step at a time.


def _tracked(step: str, function: Callable) -> Callable:
    def take(order: Order, *more: object) -> object:
        global _place
        _place = step, order.id
        result = function(order, *more)
        die_if_due(step, order.id, Fault.KILLED_AFTER_STEP)
        return result

    return take


protected.charge = _tracked("charge", protected.charge)
protected.send_receipt = _tracked("receipt", protected.send_receipt)
protected.ship = _tracked("ship", protected.ship)
protected.session.send = with_kills(protected.session.send, lambda *_: _place)
protected.SMTP.send_message = with_kills(protected.SMTP.send_message, lambda *_: _place)
