"""Keeps a program's credential fresh. It is renewed once for all who wait, on its own thread."""

import time
from collections.abc import Callable
from dataclasses import replace

from kubeffect.concurrency import NoThread, PerProcess, WorkQueue, ticks
from kubeffect.store.errors import Misconfigured, Unavailable
from kubeffect.store.kubernetes import config
from kubeffect.store.kubernetes.config import ClientConfig
from kubeffect.store.target import Target

_POLL_SECONDS = 0.01

# Native, since a lease's renewal may be waiting.
_renewals = PerProcess(lambda: WorkQueue("kubeffect-credentials", threads=4, native=True))


class Authenticator:
    def __init__(self, target: Target) -> None:
        """This first sign-in takes as long as it takes, since a person may be answering it."""
        self._target = target
        self._latest: tuple[ClientConfig, Misconfigured | None] = (config.load(target), None)

    @property
    def config(self) -> ClientConfig:
        return self._latest[0]

    def current(self, timeout: float) -> ClientConfig:
        last = self.config
        return self._replace(last, last.renewed, timeout) if last.has_expired() else last

    def instead_of(self, refused: ClientConfig, timeout: float) -> ClientConfig:
        """The credentials on disk may be newer than ours."""

        def read_again() -> ClientConfig:
            found = config.read(self._target)
            # `kubectl config use-context` must not move a running program to another ledger.
            if found.server != refused.server:
                return refused.renewed()
            return replace(found, namespace=refused.namespace).renewed()

        return self._replace(refused, read_again, timeout)

    def _replace(
        self, stale: ClientConfig, make: Callable[[], ClientConfig], timeout: float
    ) -> ClientConfig:
        seen, end = self._latest, ticks() + timeout

        def renew() -> None:
            if self._latest is seen:
                try:
                    self._latest = (make(), None)
                except Misconfigured as error:
                    self._latest = (stale, error)

        # No lock or event can be shared by threads, greenlets and a forked child alike.
        while self._latest is seen and seen[0] is stale and ticks() < end:
            try:
                _renewals.get().add(self, renew)
            except NoThread:
                renew()
            time.sleep(_POLL_SECONDS)
        latest, failure = self._latest
        if latest is not stale:
            return latest
        if failure:
            raise type(failure)(*failure.args)
        raise Unavailable("the credential plugin or the OIDC issuer has not answered yet")
