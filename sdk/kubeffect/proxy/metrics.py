"""What the proxy has answered. A label comes from its file or its code, never from a request."""

from prometheus_client import Counter, Gauge, Histogram, start_http_server

from kubeffect.listening import Address

REQUESTS = Counter(
    "kubeffect_proxy_requests",
    "Requests that were answered, by route, how they were, and Kubeffect-Outcome.",
    ("route", "action", "result", "outcome"),
)
DURATION = Histogram(
    "kubeffect_proxy_request_duration_seconds",
    "The time until a reply began.",
    ("route",),
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)
OPEN = Gauge("kubeffect_proxy_open_requests", "Requests that are being read, sent or answered.")


def serve(address: Address) -> str:
    """Gives its URL."""
    try:
        server, _ = start_http_server(address.port, str(address.ip))
    except OSError as error:
        raise address.unusable(error) from None
    return f"http://{address.host}:{server.server_port}/metrics"
