"""Which proxy leads to a server, by the rules of Go and so of kubectl.

Python's own differ: they prefer the variables in lower case, and know no CIDR in `NO_PROXY`.
"""

import base64
import os
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.parse import unquote, urlsplit

from kubeffect.listening import is_loopback
from kubeffect.store.errors import Misconfigured

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


@dataclass(frozen=True)
class ProxyConfig:
    url: str
    """Without the user and the password, so that it can be shown."""
    user: str | None
    password: str | None = field(repr=False)

    @property
    def is_socks(self) -> bool:
        return self.url.startswith("socks")

    @property
    def headers(self) -> dict[str, str]:
        pair = base64.b64encode(f"{self.user}:{self.password or ''}".encode()).decode()
        return {"Proxy-Authorization": f"Basic {pair}"} if self.user else {}


def choose(server: str, proxy_url: str | None) -> ProxyConfig | None:
    if proxy_url:
        return _parse(proxy_url, "The kubeconfig's proxy-url")
    address = urlsplit(server)
    host, port = address.hostname or "", address.port or _PORTS[address.scheme]
    variable = f"{address.scheme.upper()}_PROXY"
    exceptions = (entry.strip() for entry in _variable("NO_PROXY").lower().split(","))
    if is_loopback(host) or any(_covers(entry, host, port) for entry in exceptions if entry):
        return None
    return _parse(url, variable) if (url := _variable(variable)) else None


def _variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _covers(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    name, _, only_port = entry.rpartition(":") if ":" in entry else (entry, "", "")
    if not name or only_port not in ("", str(port)):
        return False
    with suppress(ValueError):
        return str(ip_address(host)) == name.strip("[]")
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")


def _parse(url: str, source: str) -> ProxyConfig:
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme in _PORTS and (host := parts.hostname) and "@" not in parts.path:
            # Go leaves it to a SOCKS proxy to look the server up.
            scheme = "socks5h" if parts.scheme == "socks5" else parts.scheme
            host, port = f"[{host}]" if ":" in host else host, parts.port or _PORTS[scheme]
            user, password = (part and unquote(part) for part in (parts.username, parts.password))
            return ProxyConfig(f"{scheme}://{host}:{port}", user, password)
    raise Misconfigured(f"{source} must be a URL that starts with http://, https:// or socks5://.")
