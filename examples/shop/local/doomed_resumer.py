"""The resumer, which may be killed just before or just after it queues an order."""

import runpy

from celery import Celery

from examples.shop.local.kills import with_kills

Celery.send_task = with_kills(Celery.send_task, lambda app, task, orders: ("resume", orders[0]))
runpy.run_module("examples.shop.resumer")
