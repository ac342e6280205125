"""Which idempotency key each write of one attempt carries.

Two writes under one key lose the second, and one write under two keys acts twice. So where a
request may be a resend, it is taken for one.
"""

import logging
import threading
from collections import Counter, defaultdict

from kubeffect.api.base import Json
from kubeffect.core.effects import write_keys
from kubeffect.core.effects.idempotency import IdempotencyOptions
from kubeffect.core.effects.write_keys import Endpoint, Write
from kubeffect.engine.permit import Permit

log = logging.getLogger("kubeffect")

_REDIRECTS = (301, 307, 308)
# Nothing was done, and the same request is likely to come again.
_TURNED_AWAY = (401, 403, 407, 429)


class Writes:
    def __init__(self, held: Permit, options: IdempotencyOptions) -> None:
        self._name = held.subject.name
        self._key = held.attempt.idempotency_key
        self._options = options
        self._lock = threading.RLock()
        self._facts = dict(held.kept_facts)
        self.unbound_facts: Json = {}
        """They must be stored before another write is sent."""
        self._keys: dict[Write, str] = {}
        self._first: Write | None = None
        self._is_first_turned_away = False
        self._has_own_keys = False
        # Where each key has gone. A redirect takes it to a second endpoint.
        self._endpoints: defaultdict[str, set[Endpoint]] = defaultdict(set)
        # The keys of writes that may have acted, and have had no success.
        self._unanswered: dict[Endpoint, str] = {}
        # The keys of writes that were told to go elsewhere, by method and body.
        self._redirected: dict[tuple[str, str], str] = {}
        self._under_way: defaultdict[Endpoint, Counter[str]] = defaultdict(Counter)
        # Different writes were under way here at once, so only its content identifies one.
        self._concurrent: set[Endpoint] = set()
        self._streams: Counter[tuple[str, str]] = Counter()

    def leaves_alone(self, given: str | None) -> bool:
        """A key that the application set may be in use, and looks no different from an SDK's."""
        is_own = given not in (None, self._key, self._options.adopted)
        self._has_own_keys |= is_own
        return is_own

    def identify(self, method: str, url: str, body_digest: str | None) -> Write:
        """A body that can be read only once is known by its place among those to its URL."""
        with self._lock:
            if body_digest is None:
                self._streams[method, url] += 1
                body_digest = f"stream {self._streams[method, url]}"
            return Write(method, url, body_digest)

    def begin(self, write: Write, *, is_named_first: bool) -> str:
        """`is_named_first`: the application gave it the attempt's key, or the adopted one."""
        with self._lock:
            if is_named_first:
                key = self._named_first(write)
            else:
                key = self._resent(write) or self._new(write)
            self._keys[write] = key
            self._endpoints[key].add(write.endpoint)
            under_way = self._under_way[write.endpoint]
            under_way[key] += 1
            if len(under_way) > 1:
                self._concurrent.add(write.endpoint)
            if key == self._key:
                self._is_first_turned_away = False
            elif self._first is not None:
                facts = write_keys.facts_of(self._key, self._first, write)
                news = {name: tag for name, tag in facts.items() if name not in self._facts}
                self._facts |= news
                self.unbound_facts = self.unbound_facts | news
            return key

    def end(self, write: Write, key: str, status: int | None, *, was_sent: bool) -> None:
        with self._lock:
            under_way = self._under_way[write.endpoint]
            under_way[key] -= 1
            if not under_way[key]:
                del under_way[key]
            if status in _REDIRECTS:
                self._redirected[write.method, write.body_digest] = key
            elif status is not None and (status // 100 == 2 or status == 303):
                for endpoint in self._endpoints[key]:
                    if self._unanswered.get(endpoint) == key:
                        del self._unanswered[endpoint]
            elif status in _TURNED_AWAY or not was_sent:
                if key == self._key and write.endpoint not in self._unanswered:
                    self._is_first_turned_away = True
            elif not self._is_refusal(status):
                self.note_unanswered(key)

    def note_unanswered(self, key: str) -> None:
        with self._lock:
            self._unanswered.update(dict.fromkeys(self._endpoints[key], key))

    def note_bound(self, facts: Json) -> None:
        with self._lock:
            self.unbound_facts = {k: v for k, v in self.unbound_facts.items() if k not in facts}

    def warn_if_key_was_not_sent(self) -> None:
        if self._options.adopted and self._has_own_keys and self._first is None:
            log.warning(
                "Effect %s sent other idempotency keys, and never the one of idempotency_key=. "
                "Pass kubeffect.current().idempotency_key to the call that had it before.",
                self._name,
            )

    def _is_refusal(self, status: int | None) -> bool:
        """Of the request itself, so that the next is another."""
        if status == 409:  # Unprotected code may still be at work under an adopted key.
            return self._options.adopted is None
        return status is not None and status // 100 == 4 and status != 408

    def _named_first(self, write: Write) -> str:
        if self._first is not None and self._first.endpoint != write.endpoint:
            log.warning(
                "Effect %s sent its idempotency key with two different writes. Give each earlier "
                "write a key of its own, or leave out idempotency_header.",
                self._name,
            )
        self._first = self._first or write
        return self._key

    def _resent(self, write: Write) -> str | None:
        """A resend may differ, by a timestamp or a new signature."""
        redirected = self._redirected.pop((write.method, write.body_digest), None)
        if key := self._keys.get(write) or redirected:
            return key
        if write.endpoint in self._concurrent:
            return None
        if key := self._unanswered.get(write.endpoint):
            log.warning(
                "Effect %s: a write follows an unanswered one to the same path, so it is taken for "
                "a resend and keeps that idempotency key. If it is not, set its header yourself.",
                self._name,
            )
            return key
        if self._is_first_turned_away and self._first and self._first.endpoint == write.endpoint:
            if not write_keys.may_be_first(self._key, self._facts, write):
                return None
            self._keys.pop(self._first, None)  # It did nothing, so it has no more need of the key.
            self._first = write
            return self._key
        return None

    def _new(self, write: Write) -> str:
        if self._first is None and write_keys.may_be_first(self._key, self._facts, write):
            self._first = write
            return self._key
        return write_keys.derived(self._key, self._options.format, write)
