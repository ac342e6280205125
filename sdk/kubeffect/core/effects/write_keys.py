"""The idempotency keys of an attempt that makes several different writes.

The first write keeps the attempt's key. Each other key is made from that key and the request, and
not from its place in the order: a later attempt may skip a write, or make them side by side.

Which write was first is a fact that outlives its attempt, for as long as the key stays. Otherwise
a later attempt could send that key with another write, and the first write without it.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from urllib.parse import urlsplit
from uuid import UUID

from kubeffect.api.base import Json
from kubeffect.core.effects.idempotency import KeyFormat, with_suffix

FIRST_ENDPOINT = "kubeffectFirstEndpoint"
# Bound only if the endpoint does not tell the first write from another.
FIRST_REQUEST = "kubeffectFirstRequest"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

Endpoint = tuple[str, str]
"""A method and a path. A resend may go to another host, or have another query."""


@dataclass(frozen=True, repr=False)
class Write:
    method: str
    url: str
    body_digest: str

    @property
    def endpoint(self) -> Endpoint:
        return self.method, urlsplit(self.url).path


def derived(key: str, key_format: KeyFormat, write: Write) -> str:
    digest = _digest(key, write.method, write.url, write.body_digest)
    if key_format == "uuid" or _UUID.fullmatch(key):
        return str(UUID(digest[:32], version=4))
    return with_suffix(key, digest)


def facts_of(key: str, first: Write, other: Write) -> Json:
    """What tells the first write from that other."""
    tags = _tags(key, first)
    return tags if first.endpoint == other.endpoint else {FIRST_ENDPOINT: tags[FIRST_ENDPOINT]}


def may_be_first(key: str, facts: Json, write: Write) -> bool:
    return all(facts.get(name, tag) == tag for name, tag in _tags(key, write).items())


def kept_facts(key: str, facts: Json | None) -> Json | None:
    """Those of the last attempt's facts that hold for the next, which has this key."""
    kept = {
        name: value
        for name, value in (facts or {}).items()
        if name in (FIRST_ENDPOINT, FIRST_REQUEST) and str(value).startswith(_prefix(key))
    }
    return kept or None


def has_several(facts: Json | None) -> bool:
    return FIRST_ENDPOINT in (facts or {})


def _tags(key: str, write: Write) -> Json:
    # Sixteen bits: enough to tell requests apart, and too few to confirm a guess at a secret.
    parts = {FIRST_ENDPOINT: write.endpoint, FIRST_REQUEST: (write.url, write.body_digest)}
    return {name: _prefix(key) + _digest(key, *part)[:4] for name, part in parts.items()}


def _prefix(key: str) -> str:
    return f"{_digest(key)[:8]}/"


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
