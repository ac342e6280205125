"""An operator to measure, and what Linux says of a process."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kubeffect.local.cluster import LocalCluster
from kubeffect.local.daemon import LOOPBACK, Daemon
from kubeffect.local.probe import answers


def status(pid: int | None, field: str) -> int:
    found = re.search(rf"^{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    assert found is not None
    return int(found[1])


def megabytes(pid: int | None, field: str = "VmRSS") -> float:
    """`VmHWM` is the peak."""
    return status(pid, field) * 1024 / 1e6


@contextmanager
def operator(cluster: LocalCluster, *flags: str) -> Iterator[Daemon]:
    """Entered once it is ready."""
    daemon = Daemon(cluster.directory, "measured-operator")
    port = daemon.port()
    try:
        daemon.ensure(
            [
                *(sys.executable, "-m", "kubeffect", "operator", "--log-format=json"),
                f"--kubeconfig={cluster.operator_kubeconfig}",
                f"--health-address={LOOPBACK}:{port}",
                *flags,
            ]
        )
        daemon.wait_until(lambda: answers(port, "/readyz"))
        yield daemon
    finally:
        daemon.stop()


def logged(daemon: Daemon, reason: str) -> int:
    """How many of an operator's log lines have this reason."""
    return len(re.findall(rf'"reason": ?"{reason}"', daemon.log.read_text()))
