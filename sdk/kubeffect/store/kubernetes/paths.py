"""Where kubeffect's own kinds are on the API server. No other package builds these paths."""

from kubeffect.api.base import API_VERSION, Resource
from kubeffect.api.effect import State
from kubeffect.store.kubernetes.client import path_of
from kubeffect.store.protocol import EffectQuery

ROOT = f"/apis/{API_VERSION}"


def path(kind: type[Resource], namespace: str | None, name: str | None = None) -> str:
    return path_of(ROOT, namespace, kind.plural, name)


def selector(query: EffectQuery) -> dict[str, str]:
    fields = {
        "metadata.name": query.name,
        "spec.action": query.action,
        "status.attention": query.attention,
        "spec.attempt.compensates": query.compensates,
        "spec.attempt.idempotencyKey": query.idempotency_key,
        "status.ready.acknowledged": "false" if query.is_unacknowledged else None,
    }
    terms = [f"{field}={_escape(value)}" for field, value in fields.items() if value is not None]
    if query.was_retried:
        terms.append("spec.attempt.number!=1")
    # A field selector has no "or".
    if query.states:
        terms += [f"status.state!={state}" for state in State if state not in query.states]
    return {"fieldSelector": ",".join(terms)}


def _escape(value: str) -> str:
    return value.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
