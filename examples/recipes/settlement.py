"""Turns a provider's daily settlement file into JSON Lines for `kubeffect evidence -f -`.

It speaks only of the rows that are there. A refund that is missing may be in tomorrow's file.
"""

import csv
import json
import sys
from collections import defaultdict
from decimal import Decimal
from pathlib import Path


def evidence(row, peers):
    """`peers` are all the rows with its reference."""
    cents = Decimal(row["amount"]) * 100
    known = {
        "idempotency_key": row["reference"],
        "arguments": {"payment": row["payment"], "amount": f"{cents:f}"},
    }
    if row["status"] == "settled":
        payments = {peer["id"] for peer in peers if peer["status"] == "settled"}
        statuses = {peer["status"] for peer in peers if peer["id"] == row["id"]}
        is_paid_once = len(payments) == 1 and statuses <= {"pending", "settled"}
        observed = "present" if is_paid_once else "conflicting"
        return known | {"observed": observed, "result": row["id"]}
    # A rejection frees the key, so nothing else under its reference may be paid, now or later.
    if all(peer["status"] == "rejected" for peer in peers):
        refusal = {"finality_ref": row["id"], "finality_for": row["reference"]}
        return known | {"observed": "absent"} | refusal
    return None


with Path(sys.argv[1]).open(encoding="utf-8-sig", newline="") as file:
    rows = [row for row in csv.DictReader(file) if row["type"] == "refund" and row["reference"]]

by_reference = defaultdict(list)
for row in rows:
    by_reference[row["reference"]].append(row)

# All of it first, so that a bad row leaves the pipe empty.
found = [evidence(row, by_reference[row["reference"]]) for row in rows]
for each in filter(None, found):
    print(json.dumps(each))
