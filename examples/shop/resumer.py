"""Queues an order again once the doubt or the approval that it waited for has its answer."""

import os
import time

from celery import Celery

import kubeffect

ledger = kubeffect.Ledger()
queue = Celery(broker=os.environ["REDIS_URL"])

while True:
    for record in ledger.ready("shop.*"):
        if "order" in record.context:  # A seeded record has none.
            queue.send_task("fulfil", [record.context["order"]])
        ledger.acknowledge(record)  # Only now, so that a crash repeats the work and loses none.
    time.sleep(1)
