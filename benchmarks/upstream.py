"""An HTTP API that answers at once and counts its requests.

It reads only the requests that the benchmark sends, so that it takes little from the cores.
`python -m benchmarks.upstream CERTIFICATE KEY` prints its ports for HTTP and HTTPS.
"""

import asyncio
import json
import re
import ssl
import sys
from collections import Counter
from typing import cast

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_CLOSE = re.compile(rb"\r\nconnection: *close", re.IGNORECASE)
_REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"

_received = Counter[str]()


def refund(name: str) -> dict[str, object]:
    """What it answers."""
    return {
        "id": f"re_{name}",
        "object": "refund",
        "amount": 4200,
        "currency": "eur",
        "charge": "ch_3Nq8Lk2eZvKYlo2C0x7TgQ1a",
        "created": 1767225600,
        "status": "succeeded",
    }


class _Connection(asyncio.Protocol):
    _unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        head, gap, body = self._unread.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not gap or (length and len(body) < int(length[1])):
            return
        self._unread = b""
        if head.startswith(b"GET /received "):
            answer = json.dumps(_received).encode()
        else:
            name = json.loads(body)["request_id"]
            _received[name] += 1
            answer = json.dumps(refund(name)).encode()
        self._transport.write(_REPLY % (len(answer), answer))
        if _CLOSE.search(head):
            self._transport.close()


async def _serve(certificate: str, key: str) -> None:
    loop = asyncio.get_running_loop()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    for context in (None, tls):
        server = await loop.create_server(_Connection, "127.0.0.1", 0, backlog=1024, ssl=context)
        print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It ends with the process that started it.


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
