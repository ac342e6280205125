"""Keeps the notes of `core.policy.former_policies` on the namespace's heartbeat Lease."""

import json
import threading

from pydantic import TypeAdapter, ValidationError

from kubeffect.api.base import GROUP, Json
from kubeffect.api.policy import EffectPolicy
from kubeffect.core.policy import former_policies
from kubeffect.core.policy.former_policies import RetentionNote
from kubeffect.store.kubernetes import heartbeat
from kubeffect.store.kubernetes.errors import ignoring
from kubeffect.store.kubernetes.store import KubernetesStore

_ANNOTATION = f"{GROUP}/former-policies"
_NOTES = TypeAdapter(list[RetentionNote])


class FormerPolicies:
    def __init__(self, store: KubernetesStore) -> None:
        self._store = store
        self._seen: dict[tuple[str, str], EffectPolicy] = {}
        self._unwritten: dict[str, list[tuple[EffectPolicy, EffectPolicy | None]]] = {}
        self._lock = threading.Lock()

    def on_policy(self, change: str, body: Json) -> None:
        policy = EffectPolicy.from_list(body)
        meta = policy.metadata
        with self._lock:
            before = self._seen.pop((meta.namespace, meta.name), None)
            if change == "DELETED":
                self._unwritten.setdefault(meta.namespace, []).append((policy, None))
                return
            self._seen[meta.namespace, meta.name] = policy
            if before and _is_next_version(before, policy):
                self._unwritten.setdefault(meta.namespace, []).append((before, policy))

    def read(self, namespace: str) -> tuple[list[EffectPolicy], list[RetentionNote]]:
        """The present policies, and the notes, which it brings up to date first."""
        with self._lock:
            changes = list(self._unwritten.get(namespace, ()))
        # After that, or a list from before a deletion would override the deletion's note.
        policies = self._store.policy_source.policies(namespace)
        client, now = self._store.client, self._store.now()
        text, version = heartbeat.read_annotation(client, namespace, _ANNOTATION)
        stored = _parsed(text)
        new = (note for change in changes for note in former_policies.released(*change, now))
        notes = former_policies.updated([*stored, *new], policies)
        if notes != stored:
            text = json.dumps([note.to_dict() for note in notes], separators=(",", ":"))
            with ignoring(403, 404):  # The namespace is going, with its policies.
                heartbeat.annotate(client, namespace, _ANNOTATION, text, version)
        with self._lock:
            if later := self._unwritten.pop(namespace, [])[len(changes) :]:
                self._unwritten[namespace] = later
        return policies, notes


def _is_next_version(before: EffectPolicy, after: EffectPolicy) -> bool:
    """After a gap in the watch, an edit between the two may have set another `retain`."""
    old, new = before.metadata, after.metadata
    return new.uid == old.uid and new.generation == (old.generation or 0) + 1


def _parsed(text: str | None) -> list[RetentionNote]:
    try:
        return _NOTES.validate_json(text or "[]")
    except ValidationError:
        return []
