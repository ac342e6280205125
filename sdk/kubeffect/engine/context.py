"""What the engine and the services work in: one store, opened on first use, and one namespace."""

import math
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import cast

from kubeffect.api.base import Metadata, is_namespace
from kubeffect.concurrency import PerProcess, ticks
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.messages.subject import Subject
from kubeffect.engine.policy_cache import PolicyCache
from kubeffect.errors import EffectError, InvalidCall, LedgerUnavailable
from kubeffect.store.connect import connect, route
from kubeffect.store.deadline import TIMEOUT, Deadline
from kubeffect.store.errors import StoreError
from kubeffect.store.protocol import Event, Router, RowStore, Store
from kubeffect.store.target import Person, Target

NAMESPACE_VARIABLE = "KUBEFFECT_NAMESPACE"
_DENIAL_EVENTS_A_MINUTE = 30
# An outage must not stall a service that only observes. So once a call has waited one out, those
# of the next minute give up sooner. They still try, to see at once if the policy now enforces.
_HURRIED_SECONDS, _HURRIED_TIMEOUT = 60, 0.5


class LedgerContext:
    def __init__(
        self,
        target: Target,
        namespace: str | None = None,
        timeout: float = TIMEOUT,
        *,
        store: Store | None = None,
        routed: bool = False,
    ) -> None:
        """With `routed`, a namespace that the database does not keep uses the cluster."""
        self.target = target
        self.flags = target.flags
        self.timeout = timeout
        self.policies = PolicyCache(
            lambda deadline: self.store.policy_source.policies(self.namespace, deadline)
        )
        self.after_executor: Callable[[Subject, Callable[[], None]], None] | None = None
        """Where `kubeffect.testing` loses a reply, or abandons the claim as a dead worker would."""
        self.hurry_until = -math.inf
        """Until when, by `ticks`, calls under `mode: Observe` wait only briefly for the store."""
        self.chosen_namespace = chosen = namespace or os.environ.get(NAMESPACE_VARIABLE) or None
        if chosen and not is_namespace(chosen):
            message = f"{chosen!r:.80} is not a namespace. See `kubectl get namespaces`."
            raise InvalidCall(message, reason="InvalidNamespace")
        self._store, self._is_routed = store, routed
        self._router: Router | None = None
        self._default_namespace = ""
        self._opened_at = -math.inf
        self._opening = PerProcess(threading.Lock)
        self._denials = (0, 0)

    @property
    def store(self) -> Store:
        if self._store is None:
            with self._opening.get():
                if self._store is None:
                    store = self._open()
                    self._opened_at = ticks()  # First, since readers take no lock.
                    self._store = store
        return self._store

    def _open(self) -> Store:
        if self._is_routed and (url := self.target.database_url):
            self._router = route(self.target, url, lambda: self.namespace)
        return self._router or connect(self.target)

    @property
    def router(self) -> Router | None:
        """The store, if it is a database and a cluster together."""
        return self._router if self.store is self._router else None

    def in_namespace(self, namespace: str) -> "LedgerContext":
        """The same open store."""
        other = LedgerContext(self.target, namespace, self.timeout, store=self.store)
        other._router = self._router
        return other

    def on_behalf_of(self, person: Person) -> "LedgerContext":
        """The cluster sees only the person. Rows are still read under this ledger's role."""
        target = replace(self.target, person=person)
        other = LedgerContext(target, self.chosen_namespace, self.timeout)
        if self.target.database_url and (router := self.router):
            other._store = other._router = router.with_cluster(target, lambda: other.namespace)
        return other

    def rows_of(self, namespace: str) -> RowStore | None:
        """The store of that namespace's Effects, if they are rows."""
        store = router.of(namespace) if (router := self.router) else self.store
        return cast(RowStore, store) if hasattr(store, "ask_for_mirrors") else None

    @property
    def namespace(self) -> str:
        if not (self.chosen_namespace or self._default_namespace):
            self._default_namespace = self.store.default_namespace
        return self.chosen_namespace or self._default_namespace

    def _namespace_for_an_error(self) -> str:
        """It asks no database, which may be what has just failed."""
        if not (self.chosen_namespace or self._default_namespace) and self._store:
            with suppress(StoreError):
                return self._store.cluster.default_namespace
        return self.chosen_namespace or self._default_namespace or "default"

    def now(self) -> datetime:
        return self.store.now()

    def user(self) -> str:
        return self.store.user(self.deadline())

    def cluster_user(self) -> str:
        """The name on a person's word, and on a run. A database role may have another."""
        self.load_credentials()  # That is no part of the deadline.
        return self.store.cluster.user(self.deadline())

    def load_credentials(self) -> None:
        """Those for the cluster, which it does not ask yet."""
        _ = self.store.cluster.default_namespace

    def deadline(self) -> Deadline:
        """Loading the client is no part of it: a pod with little CPU can take longer for that."""
        return Deadline(self.timeout, not_before=lambda: self._opened_at)

    def hurry(self) -> None:
        self.hurry_until = ticks() + _HURRIED_SECONDS

    def hurried_deadline(self, action: str) -> Deadline | None:
        is_hurried = ticks() < self.hurry_until and self.policies.observing(action)
        return Deadline(min(self.timeout, _HURRIED_TIMEOUT)) if is_hurried else None

    def observes(self, action: str) -> bool:
        """Whether its policy has `mode: Observe`. With the ledger away, the last read decides."""
        hurried = self.hurried_deadline(action)
        try:
            self.policies.refresh(hurried or self.deadline())
        except StoreError:
            if hurried is None and self.policies.observing(action):
                self.hurry()
        return self.policies.observing(action) is not None

    def subject(self, key: str) -> Subject:
        return Subject(self.namespace, effect_name(key), key, self.flags)

    def emit_denial(self, subject: Subject, denial: EffectError) -> None:
        now = self.store.now()
        minute = int(now.timestamp()) // 60
        count = self._denials[1] + 1 if self._denials[0] == minute else 1
        self._denials = (minute, count)
        if count <= _DENIAL_EVENTS_A_MINUTE:
            event = Event(type(denial).__name__, denial.args[0], now, True, str(minute))
            self.store.emit(Metadata(name=subject.name, namespace=subject.namespace), event)

    @contextmanager
    def explained(
        self, key: str | None = None, role: str = "kubeffect-executor", *, everywhere: bool = False
    ) -> Iterator[None]:
        """Turns trouble with the store into `LedgerUnavailable`, with its fix."""
        try:
            yield
        except EffectError as error:
            error.command = error.command and self.flags.add_to(error.command)
            raise
        except StoreError as error:
            namespace = self._namespace_for_an_error()
            found = error.diagnose(None if everywhere else namespace, role)
            raise LedgerUnavailable(
                found.message,
                reason=found.reason,
                key=key,
                name=effect_name(key) if key else None,
                namespace=namespace,
                command=self.flags.add_to(found.command),
            ) from None
