"""Prints what the providers say was done, in the form that `kubeffect seed` reads.

Their logs stand for the exports that real providers offer.
"""

import json
import os
from pathlib import Path


def orders_in(log: str) -> dict[int, dict]:
    lines = Path(os.environ["PROVIDER_LOGS"], log).read_text().splitlines()
    return {entry["order"]: entry for entry in map(json.loads, lines) if entry["event"] == "done"}


for order, entry in orders_in("stripe.jsonl").items():
    print(json.dumps({"action": "shop.charge", "key": f"charge:{order}", "result": entry["id"]}))
for order in orders_in("mail.jsonl"):
    print(json.dumps({"action": "shop.receipt", "key": f"receipt:{order}"}))
for order, entry in orders_in("carrier.jsonl").items():
    print(json.dumps({"action": "shop.ship", "key": f"ship:{order}", "result": entry["id"]}))
