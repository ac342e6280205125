"""A lenient stdio server on no SDK. A request's `_meta.script` says how to answer it."""

import json
import sys

seen = []


def say(message):
    print(json.dumps({"jsonrpc": "2.0", **message}).replace("<half>", r"\ud83d"), flush=True)


for line in sys.stdin:
    message = json.loads(line)
    if message.get("method") == "test/seen":
        say({"id": message["id"], "result": {"seen": seen}})
        seen = []
    elif message.get("method") == "tools/list":
        if "cursor" in message.get("params", {}):
            tool = {"name": "refund", "inputSchema": {}, "execution": {"taskSupport": "optional"}}
            say({"id": message["id"], "result": {"tools": [tool]}})
        else:
            say({"id": message["id"], "result": {"tools": [], "nextCursor": "2"}})
    else:
        seen.append(message)
        script = message.get("params", {}).get("_meta", {}).get("script")
        for step in [{"result": {"content": []}}] if script is None else script:
            if step == "exit":
                sys.exit()
            elif "method" in step:
                say(step)
            elif "id" in message and "method" in message:
                say({"id": message["id"], **step})
