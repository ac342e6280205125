"""Where one of kubeffect's own servers listens."""

import ipaddress
import os
import socket
from contextlib import suppress
from dataclasses import dataclass

from kubeffect.errors import SetupError


@dataclass(frozen=True)
class Address:
    ip: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def host(self) -> str:
        """As a URL spells it."""
        return f"[{self.ip}]" if self.ip.version == 6 else str(self.ip)

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if self.ip.version == 6 else socket.AF_INET
        try:
            listener = socket.create_server((str(self.ip), self.port), family=family)
        except OSError as error:
            raise self.unusable(error) from None
        # Connections inherit it. asyncio would not set it, and a reply's body would wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return listener

    def unusable(self, error: OSError) -> SetupError:
        return SetupError(f"Cannot listen on {self}: {os.strerror(error.errno or 0)}.")

    def url(self, listener: socket.socket) -> str:
        return f"http://{self.host}:{listener.getsockname()[1]}"


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


def allow_many_connections() -> None:
    """The usual soft limit is 1,024 files."""
    import resource  # Only servers need it, and not every system has it.

    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
