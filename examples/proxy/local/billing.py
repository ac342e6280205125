"""Runs the example's files on this machine, with a stand-in in Stripe's place."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import yaml

from examples.proxy.local import node
from examples.proxy.local.fake_stripe import CARD, KEY, READ_KEY, FakeStripe
from kubeffect.concurrency import poll
from kubeffect.errors import SetupError
from kubeffect.local.daemon import Daemon

SOURCE = Path(__file__).parents[1]
CUSTOMER = "cus_1"
_STRIPE = "https://api.stripe.com"
_PATIENCE = 120


def copy_for(url: str, directory: Path) -> None:
    """The example's files, with `url` wherever they name Stripe, and with quicker checks."""
    directory.mkdir(parents=True)
    for file in filter(Path.is_file, SOURCE.iterdir()):
        shutil.copy(file, directory)
    config = yaml.safe_load((SOURCE / "proxy.yaml").read_text())
    (directory / "proxy.yaml").write_text(yaml.safe_dump(config | {"upstream": url}))
    policy, verifier = yaml.safe_load_all((SOURCE / "policy.yaml").read_text())
    policy["spec"]["verification"]["schedule"] = ["1s", "5s", "10s"]
    source = verifier["spec"]["http"]
    source["url"] = url + source["url"].removeprefix(_STRIPE)
    (directory / "policy.yaml").write_text(yaml.safe_dump_all([policy, verifier]))


def secret() -> list[str]:
    """The arguments for kubectl that give the pods the stand-in's keys."""
    keys = [f"--from-literal=key={KEY}", f"--from-literal=read-key={READ_KEY}"]
    return ["create", "secret", "generic", "stripe", *keys]


def order(number: int | str, cents: int = 4200, card: str = CARD) -> dict:
    return {"id": str(number), "cents": cents, "card": card, "customer": CUSTOMER, "state": "open"}


class Billing(ExitStack):
    """Enter it, then `open` it. Leaving stops all that it started."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self._orders, self._log = directory / "orders.json", directory / "program.log"

    def open(self) -> None:
        self.stripe = self.enter_context(closing(FakeStripe()))
        copy_for(self.stripe.url, self.directory)
        self._path = node.install(self.directory)

    def use(self, account: Mapping[str, str]) -> None:
        """`account` has the variables that reach the ledger. Of this shell's, only PATH goes on."""
        self._environment = {
            **account,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{self._path}",
            "HOME": str(self.directory),
            "STRIPE_KEY": KEY,
            "STRIPE_URL": self.stripe.url,
        }

    def start_proxy(self) -> None:
        """From now on, the program and curl go through it."""
        proxy = Daemon(self.directory, "proxy")
        self.callback(proxy.stop)
        port = proxy.port()
        flags = ["--config", "proxy.yaml", "--listen", str(port)]
        proxy.ensure([sys.executable, "-m", "kubeffect", "proxy", *flags], env=self._environment)
        proxy.wait_until(lambda: "Listening on" in proxy.log.read_text())
        self._environment["STRIPE_URL"] = f"http://127.0.0.1:{port}"

    def place(self, *orders: dict) -> None:
        queue = [each["id"] for each in orders]
        self._orders.write_text(json.dumps({"orders": orders, "queue": queue}))
        self._log.write_text("")

    def states(self) -> dict[str, str]:
        return {
            each["id"]: each["state"] for each in json.loads(self._orders.read_text())["orders"]
        }

    def start_program(self) -> subprocess.Popen:
        return self._start("node", "main.js", self._orders.name)

    def start_curl(self, number: str) -> subprocess.Popen:
        return self._start("sh", "charge.sh", number, CUSTOMER, CARD, "4200")

    def kill(self, process: subprocess.Popen) -> None:
        """With what it has started, as when a container ends."""
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def finish(self, process: subprocess.Popen, *, check: bool = True) -> None:
        self.wait(lambda: process.poll() is not None, f"`{process.args[0]}` to end")
        if check and process.returncode:
            raise SetupError(
                f"`{process.args[0]}` failed. The output ends:\n{self.output()[-4000:]}"
            )

    def output(self) -> str:
        """Of the program and of curl, since orders were last placed."""
        return self._log.read_text()

    def wait(self, condition: Callable[[], object], what: str) -> None:
        if not poll(condition, _PATIENCE, every=0.05):
            raise SetupError(
                f"Gave up waiting for {what}. The output ends:\n{self.output()[-4000:]}"
            )

    def _start(self, *command: str) -> subprocess.Popen:
        with self._log.open("a") as log:
            process = subprocess.Popen(
                command,
                cwd=self.directory,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.callback(self.kill, process)
        return process
