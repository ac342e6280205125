"""A caller's trace goes on through the proxy, and its spans go where OTEL_ variables say."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from kubeffect.client import tracing
from kubeffect.engine.intent import Intent
from kubeffect.proxy import headers
from kubeffect.proxy.headers import Headers
from kubeffect.proxy.messages import Request

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
_W3C = TraceContextTextMapPropagator()


def export_if_configured() -> None:
    if not any(map(os.environ.get, _ENDPOINTS)):
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    name = os.environ.get("OTEL_SERVICE_NAME") or "kubeffect-proxy"
    provider = TracerProvider(resource=Resource.create({"service.name": name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


@contextmanager
def span(request: Request, intent: Intent, found: tracing.Trace) -> Iterator[None]:
    parent = headers.values(request.headers, "traceparent")
    if not parent and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        yield  # There is no trace to record, and nowhere to send a span.
        return
    token = context.attach(_W3C.extract({"traceparent": parent}))
    try:
        with tracing.span(intent, found):
            yield
    finally:
        context.detach(token)


def with_parent(fields: Headers) -> Headers:
    """The upstream's spans are children of the proxy's, if that is exported."""
    if not trace.get_current_span().is_recording():
        return fields
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    return headers.with_header(fields, "traceparent", carrier["traceparent"])
