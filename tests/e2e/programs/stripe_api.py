"""The proxy example's stand-in for Stripe, in a pod. `serving` controls it."""

import sys

from fake_stripe import FakeStripe
from serving import serve

stripe = FakeStripe("0.0.0.0", int(sys.argv[1]))


def control(faults=None, release=False):
    stripe.faults |= faults or {}
    if release:
        stripe.release()
    return {"requests": stripe.requests, "payments": stripe.payments}


serve(control)
