"""The `kubeffect proxy` processes. Each has a port, which its successor takes over."""

import asyncio
import itertools
import os
import signal
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from chaos.builds import Build
from chaos.journal import Journal
from chaos.logs import HURRIED_TIMEOUT_SECONDS, Line, Step, true_time
from kubeffect.local.daemon import LOOPBACK

_PROXIES = 2
# The logs number processes, and no worker gets this far.
_FIRST_NUMBER = 1_000_000
# With `callers`, PostgreSQL gets each claim as a whole record, which its relay can read.
_CONFIG = """
upstream: http://{provider}/{number}
callers: [Authorization]
routes:
  - match: POST /payments
    action: chaos.pay
    key: "{{body.payment}}"
    rejected: [429]
    timeout: 1h
  - match: POST /hurried-payments
    action: chaos.pay
    key: "{{body.payment}}"
    rejected: [429]
    timeout: {hurried}s
"""


@dataclass(eq=False)
class Proxy:
    number: int
    port: int
    process: asyncio.subprocess.Process
    was_killed: bool = False
    was_asked_to_stop: bool = False
    frozen_at: float = 0
    thawed_at: float = 0

    def send_signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError):
            self.process.send_signal(number)

    def freeze(self, at: float) -> None:
        self.frozen_at, self.thawed_at = at, float("inf")
        self.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.thawed_at = true_time()
        self.send_signal(signal.SIGCONT)

    def terminate(self) -> None:
        self.was_asked_to_stop = True
        self.send_signal(signal.SIGTERM)


class Fleet:
    def __init__(
        self,
        build: Build,
        kubeconfig: Path,
        environment: Mapping[str, str],
        journal: Journal,
        directory: Path,
    ) -> None:
        self.running: list[Proxy] = []
        self.by_number: dict[int, Proxy] = {}
        self.crashes: list[str] = []
        self._build, self._kubeconfig, self._environment = build, kubeconfig, environment
        self._journal, self._log = journal, directory / "proxies.log"
        self._numbers = itertools.count(_FIRST_NUMBER)
        self._watchers: list[asyncio.Task[None]] = []
        self._reservations = [_reserve_a_port() for _ in range(_PROXIES * build.has_proxies)]
        self.ports: list[int] = [each.getsockname()[1] for each in self._reservations]

    async def start(self, upstream_port: int) -> None:
        self._upstream_port = upstream_port
        for port in self.ports:
            self.running.append(await self._start(port))

    async def kill(self, proxy: Proxy) -> None:
        self._journal.add(Line(proxy.number, Step.KILLED, at=true_time()))
        proxy.was_killed = True
        proxy.send_signal(signal.SIGKILL)
        await proxy.process.wait()

    async def replace(self, ended: Proxy) -> None:
        self.running[self.running.index(ended)] = await self._start(ended.port)

    async def dismiss(self) -> None:
        for proxy in self.running:
            # One that is still loading Python has no handler for SIGTERM yet.
            while proxy.process.returncode is None and not await listens(proxy):
                await asyncio.sleep(0.05)
            proxy.thaw()  # A round that stalled may have left it frozen.
            proxy.terminate()
        await asyncio.gather(*self._watchers)

    def close(self) -> None:
        for proxy in self.running:
            proxy.was_killed = True
            proxy.send_signal(signal.SIGKILL)
        for reservation in self._reservations:
            reservation.close()

    async def _start(self, port: int) -> Proxy:
        number = next(self._numbers)
        config = self._kubeconfig.with_name(f"proxy-{number}.yaml")
        provider = f"{LOOPBACK}:{self._upstream_port}"
        config.write_text(
            _CONFIG.format(provider=provider, number=number, hurried=HURRIED_TIMEOUT_SECONDS)
        )
        is_control = self._build is not Build.KUBEFFECT
        program = ("chaos.proxy.controls", self._build) if is_control else ("kubeffect",)
        with self._log.open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", *program, "proxy", "--config", config),
                *("--listen", str(port), "--kubeconfig", self._kubeconfig),
                cwd=Path(__file__).parents[2],
                env={**os.environ, **self._environment},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the harness, which then ends them.
            )
        proxy = self.by_number[number] = Proxy(number, port, process)
        self._watchers.append(asyncio.create_task(self._watch(proxy)))
        return proxy

    async def _watch(self, proxy: Proxy) -> None:
        code = await proxy.process.wait()
        if code == 0 and proxy.was_asked_to_stop:
            self._journal.add(Line(proxy.number, Step.EXITED))
        elif not proxy.was_killed:
            self.crashes.append(f"A proxy ended with the code {code}. See {self._log}")


async def listens(proxy: Proxy) -> bool:
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, proxy.port)
    except OSError:
        return False
    writer.close()
    return True


def _reserve_a_port() -> socket.socket:
    """Bound and not listening, so that no other program is given it between two proxies."""
    reservation = socket.socket()
    reservation.bind((LOOPBACK, 0))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    return reservation
