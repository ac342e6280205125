"""A worker that runs under any release. It reads calls as JSON Lines, and prints what each got."""

import http.client
import json
import os
import sys
from contextlib import closing, nullcontext
from urllib.parse import urlsplit

import kubeffect


def send(url, payment, amount):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("POST", "/refunds", json.dumps({"payment": payment, "amount": amount}))
        return json.load(connection.getresponse())


def call(url, key, amount=5, how="return", action="refund", finds=None, **options):
    """`how` the function ends. With `finds`, a hook says that it found the refund, or did not."""

    def refund(payment, amount, currency="EUR"):
        if how == "refuse":
            raise kubeffect.NotExecuted("declined")
        if how == "refuse for good":
            raise kubeffect.NotExecuted("declined", permanent=True)
        result = None if how.endswith("unsent") else send(url, payment, amount)
        if how == "send and refuse":
            raise kubeffect.NotExecuted("declined")
        if how.startswith("die"):
            os._exit(0)
        if how.startswith("raise"):
            raise TimeoutError
        return result

    if finds is not None:
        records = [{"id": "found"}] if finds else []
        found = kubeffect.Found(records, match=lambda record: True, result=lambda record: record)
        options |= {"reconcile": lambda binding: found, "absence_is_final_after": 1}
    return kubeffect.Ledger().call(action, refund, key=key, args=(key, amount), **options)


def answer(run=None, context=None, **arguments):
    try:
        with (
            kubeffect.run(run, profile="Demo") if run else nullcontext(),
            kubeffect.context(**context) if context else nullcontext(),
        ):
            return call(**arguments)
    except (kubeffect.EffectError, kubeffect.NotExecuted, TimeoutError) as error:
        print(error, file=sys.stderr)
        return type(error).__name__


if __name__ == "__main__":
    print(json.dumps(kubeffect.__file__), flush=True)
    for line in sys.stdin:
        print(json.dumps(answer(**json.loads(line))), flush=True)
