"""Which account of this machine a loopback connection comes from. Only Linux tells."""

import ipaddress
import socket
import struct
import sys

# From sock_diag(7): an nlmsghdr, and then an inet_diag_req_v2 or an inet_diag_msg.
_QUESTION = struct.Struct("=IHH8x BBxxI 2s2s16s16s4xq")
_ANSWER = struct.Struct("=4xH10x xBxx 48x 12xI")
_NETLINK_SOCK_DIAG, _BY_FAMILY, _REQUEST, _ESTABLISHED, _NO_COOKIE = 4, 20, 1, 1, -1


def account_of(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    """The uid that owns the client's socket, if that can be known."""
    if sys.platform != "linux":
        return None
    source, destination = ipaddress.ip_address(client[0]), ipaddress.ip_address(server[0])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    question = _QUESTION.pack(
        *(_QUESTION.size, _BY_FAMILY, _REQUEST, family, socket.IPPROTO_TCP, 1 << _ESTABLISHED),
        *(client[1].to_bytes(2), server[1].to_bytes(2), source.packed, destination.packed),
        _NO_COOKIE,
    )
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(question)
            kind, state, uid = _ANSWER.unpack_from(kernel.recv(4096, socket.MSG_DONTWAIT))
    except (OSError, struct.error):
        return None
    return int(uid) if (kind, state) == (_BY_FAMILY, _ESTABLISHED) else None
