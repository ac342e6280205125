"""Runs the shop on this machine: the providers, Redis, the web server and workers."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
from redis import Redis

from examples.shop.local.providers import DAY, WEBHOOK_SECRET, Carrier, Mail, Stripe
from kubeffect.concurrency import poll
from kubeffect.local.binaries import fetch
from kubeffect.local.daemon import Daemon

SOURCE = Path(__file__).parents[1]
_PATIENCE = 120


class Shop(ExitStack):
    """Enter it, then `open` it. Leaving stops all that it started."""

    def __init__(self, directory: Path, environment: Mapping[str, str]) -> None:
        super().__init__()
        self.directory = directory
        self.workers: list[Daemon] = []
        self.resumer = Daemon(directory, "resumer")
        self._environment = environment
        self._tasks: dict[int, list[str]] = {}

    def open(self) -> None:
        redis, web = Daemon(self.directory, "redis"), Daemon(self.directory, "web")
        logs = self.directory / "providers"
        logs.mkdir(parents=True)
        self.stripe = self.enter_context(closing(Stripe(logs / "stripe.jsonl")))
        self.carrier = self.enter_context(closing(Carrier(logs / "carrier.jsonl")))
        self.mail = self.enter_context(closing(Mail(logs / "mail.jsonl", web.port("mail"))))
        self.settings = {
            "SHOP_URL": f"http://127.0.0.1:{web.port()}",
            "REDIS_URL": f"redis://127.0.0.1:{web.port('redis')}",
            "STRIPE_URL": self.stripe.url,
            "STRIPE_KEY": "sk_test_local",
            "STRIPE_WEBHOOK_SECRET": WEBHOOK_SECRET,
            "SMTP_ADDRESS": self.mail.address,
            "CARRIER_URL": self.carrier.url,
            "PROVIDER_LOGS": str(logs),
            "PYTHONPATH": str(SOURCE.parents[1]),
            "TMPDIR": str(self.directory),  # A killed worker leaves its temporary files behind.
            "no_proxy": "127.0.0.1",
        }
        for manifest in SOURCE.glob("*.yaml"):
            text = manifest.read_text().replace("https://stripe.example", self.stripe.url)
            text = text.replace("https://carrier.example", self.carrier.url)
            text = text.replace("absenceIsFinalAfter: 2h", "absenceIsFinalAfter: 3s")
            (self.directory / manifest.name).write_text(text)

        program = fetch("redis-server") / "redis-server"
        address = ["--bind", "127.0.0.1", "--port", web.port("redis")]
        self._start(redis, [program, *address, "--save", ""], "Ready to accept connections")
        self._serve(web, "examples.shop.web")
        self.redis = self.enter_context(
            Redis.from_url(self.settings["REDIS_URL"], decode_responses=True)
        )
        self._browser = self.enter_context(httpx.Client(timeout=_PATIENCE, trust_env=False))

    def start_webhook(self, **variables: str) -> None:
        webhook = Daemon(self.directory, "webhook")
        self._serve(webhook, "examples.shop.webhook", **variables)
        self.stripe.webhook_url = f"http://127.0.0.1:{webhook.port()}/stripe"

    def start_resumer(self, module: str = "examples.shop.resumer") -> None:
        """Unless it is running."""
        if not self.resumer.pid:
            self.callback(self.resumer.stop)
            command = [sys.executable, "-m", module]
            self.resumer.ensure(command, env={**self._environment, **self.settings})

    def start_worker(self, module: str, processes: int = 1) -> Daemon:
        """Each process runs one task at a time. Of several, Celery replaces any that dies."""
        worker = Daemon(self.directory, f"worker-{len(self.workers) + 1}")
        self.workers.append(worker)
        command = [sys.executable, "-m", "celery", "-A", module, "worker", "--loglevel=INFO"]
        command += [f"--pool={'solo' if processes == 1 else 'prefork'}"]
        command += [f"--concurrency={processes}", f"--hostname={worker.name}@shop"]
        command += ["--without-mingle", "--without-gossip", "--without-heartbeat"]
        self._start(worker, command, "@shop ready.")
        return worker

    def stop_worker(self, worker: Daemon) -> None:
        """As a rolling deploy does. It finishes its task first."""
        os.kill(worker.pid, signal.SIGTERM)
        self.wait(lambda: not worker.pid, f"{worker.name} to stop")

    def kill_worker(self, worker: Daemon) -> None:
        """The next worker that starts takes over its messages."""
        worker.stop()
        for tag, message in self.redis.hgetall("unacked").items():
            task = json.loads(message)[0]["headers"]["id"]
            if task in self._tasks_of(worker, "succeeded"):
                # It was about to acknowledge this one. Do that, so that every run counts the same.
                self.redis.hdel("unacked", tag)
            elif task in self._tasks_of(worker):
                # It comes again after the visibility timeout, an hour. Make it that old.
                self.redis.zadd("unacked_index", {tag: 0})

    def is_idle(self) -> bool:
        return not self.redis.exists("celery", "unacked")

    def worker_of(self, order: int) -> Daemon:
        (worker,) = (
            each for each in self.workers if self._tasks[order][-1] in self._tasks_of(each)
        )
        return worker

    def place(self, order: int, **changes: object) -> None:
        """Placing an order again queues a second message for it."""
        fields = {"id": order, "cents": 1000 + order, "card": "pm_card_visa"}
        fields |= {"email": f"customer{order}@mail.example", "address": f"{order} High Street"}
        reply = self._browser.post(f"{self.settings['SHOP_URL']}/orders", json=fields | changes)
        self._tasks.setdefault(order, []).append(reply.raise_for_status().json()["task"])

    def outcome(self, order: int) -> str:
        """Waits for the order's latest task, and then for the order to be closed."""
        self.returned(order)
        return self.wait(lambda: self.outcomes().get(order), f"order {order} to be resumed")

    def returned(self, order: int) -> str:
        """Waits for what the task returns that placing the order last queued."""
        line = re.compile(rf"\[{self._tasks[order][-1]}\] succeeded in \S+ '(.*)'")
        return self.wait(lambda: line.search(self.worker_logs()), f"order {order}")[1]

    def outcomes(self) -> dict[int, str]:
        return {int(order): outcome for order, outcome in self.redis.hgetall("outcomes").items()}

    def fulfil(self, order: int, **changes: object) -> str:
        self.place(order, **changes)
        return self.outcome(order)

    def run(self, script: str, **variables: str) -> subprocess.CompletedProcess[str]:
        """Runs shell commands in the shop's directory, with its settings."""
        return subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=self.directory,
            env={**self._environment, **self.settings, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def skip_a_day(self) -> None:
        """The providers forget every idempotency key."""
        for api in (self.stripe, self.carrier):
            api.clock = lambda before=api.clock: before() + DAY

    def worker_logs(self) -> str:
        return "".join(each.log.read_text() for each in self.workers if each.log.exists())

    def wait(self, condition: Callable[[], object], what: str):
        if found := poll(condition, _PATIENCE, every=0.05):
            return found
        raise TimeoutError(
            f"Gave up waiting for {what}. The logs end:\n{self.worker_logs()[-4000:]}"
        )

    def _tasks_of(self, worker: Daemon, event: str = "received") -> list[str]:
        return re.findall(rf"\[([-\w]+)\] {event}", worker.log.read_text())

    def _serve(self, daemon: Daemon, module: str, **variables: str) -> None:
        command = [sys.executable, "-m", "flask", "--app", module, "run"]
        command += ["--host", "127.0.0.1", "--port", daemon.port()]
        self._start(daemon, command, "Running on", **variables)

    def _start(self, daemon: Daemon, command: list, ready: str, **variables: str) -> None:
        self.callback(daemon.stop)
        daemon.ensure(command, env={**self._environment, **self.settings, **variables})
        daemon.wait_until(lambda: ready in daemon.log.read_text())
