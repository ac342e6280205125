"""Takes orders, and queues them. It sends nothing to a provider, so adoption leaves it alone."""

import os

from celery import Celery
from flask import Flask, request
from pydantic import ValidationError

from examples.shop.orders import Order

app = Flask(__name__)
queue = Celery(broker=os.environ["REDIS_URL"])


@app.post("/orders")
def place_order():
    order = Order.model_validate_json(request.get_data())
    order.save()
    return {"task": queue.send_task("fulfil", [order.id]).id}, 202


@app.errorhandler(ValidationError)
def refuse(error: ValidationError):
    return {"error": str(error)}, 422
