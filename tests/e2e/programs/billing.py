"""Takes the place of the proxy example's Node program, with the variables that its pod sets.

It charges the order in its argument, and sends it again at once after any failure. At a doubt it
waits for ready work. It prints each status.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

KUBEFFECT = os.environ["KUBEFFECT_PROGRAM"]


def charge(order):
    form = {"amount": 4200, "currency": "eur", "customer": "cus_1", "metadata[order]": order}
    headers = {
        "Authorization": f"Bearer {os.environ['STRIPE_KEY']}",
        "Kubeffect-Context": json.dumps({"order": order}),
    }
    body = urlencode(form | {"payment_method": "pm_card_visa"}).encode()
    try:
        with urlopen(
            Request(f"{os.environ['STRIPE_URL']}/v1/payment_intents", body, headers)
        ) as reply:
            return reply.status
    except HTTPError as error:
        return error.status
    except OSError:
        return "unreachable"


def wait_until_ready(order):
    command = [KUBEFFECT, "list", "--ready", "--action=stripe.charge", "--watch", "--output=jsonl"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
        work = next(
            each for each in map(json.loads, watch.stdout) if each["context"]["order"] == order
        )
        watch.kill()
    subprocess.run(
        [KUBEFFECT, "acknowledge", work["receipt"]], check=True, stdout=subprocess.DEVNULL
    )
    print(work["reason"])


Path("/dev/shm/pid").write_text(str(os.getpid()))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
while True:
    print(status := charge(sys.argv[1]))
    if status in (200, 208):
        break
    if status == 424:
        wait_until_ready(sys.argv[1])
    else:
        time.sleep(0.5)
