"""This process as a claim names it, and what this machine shows of another claim's process.

psutil cannot give this proof: it takes a process that /proc hides for one that has ended, dates a
start by a clock that may be set, and stops reading an environment at its first empty entry.
"""

import os
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from kubeffect.api.effect import AttemptSpec
from kubeffect.api.worker import Container, Process, Worker
from kubeffect.store.protocol import BoundPod

ATTEMPT_ID_VARIABLE = "KUBEFFECT_ATTEMPT_ID"

_PROC = Path("/proc")
# The kubelet mounts each container's termination log from a path that names both.
_TERMINATION_LOG = re.compile(
    rb"^\S+ \S+ \S+ \S*/([-0-9a-f]{36})/containers/([-a-z0-9]+)/\w+ ", re.M
)


@dataclass(frozen=True)
class _Stat:
    group: int
    start_ticks: int
    has_ended: bool


def _stat(pid: int) -> _Stat:
    # Its name comes first, and may hold anything.
    fields = (_PROC / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()
    # A zombie's other threads may still run.
    has_ended = fields[0] in (b"Z", b"X") and int(fields[17]) <= 1
    return _Stat(int(fields[2]), int(fields[19]), has_ended)


def process(pid: int) -> Process | None:
    """`None` where there is no /proc to tell."""
    try:
        return Process(pid=pid, start_ticks=_stat(pid).start_ticks)
    except OSError:
        return None


def this_worker(pod: BoundPod | None = None) -> Worker | None:
    """`pod` is the one that the caller's token is bound to."""
    worker = _worker(os.getpid(), pod)
    if worker is None or worker.container is None:
        return worker
    return worker.replace(
        container=worker.container.replace(alive_at=_alive_at(worker.start_ticks))
    )


def delegating_to(command: Process | None) -> Callable[[BoundPod | None], Worker | None]:
    """For a worker whose calls another process makes. A claim names both processes or neither."""

    def worker(pod: BoundPod | None) -> Worker | None:
        own = this_worker(pod)
        return own.replace(command=command) if own and command else None

    return worker


@lru_cache(maxsize=8)
def _worker(pid: int, pod: BoundPod | None) -> Worker | None:
    try:
        if not _shows_what_others_see(pid):
            return None
        start_ticks = _stat(pid).start_ticks
        return Worker(
            pid=pid,
            start_ticks=start_ticks,
            boot_id=(_PROC / "sys/kernel/random/boot_id").read_text().strip(),
            pid_namespace=(_PROC / "self/ns/pid").stat().st_ino,
            container=_container(pod, start_ticks) if pod else None,
        )
    except (OSError, ValueError):
        return None


def _shows_what_others_see(pid: int) -> bool:
    """Not if /proc is another PID namespace's, or a time namespace shifts the start times."""
    offsets = _PROC / "self/timens_offsets"
    is_shifted = offsets.exists() and re.search("[1-9]", offsets.read_text())
    return (_PROC / "self").readlink().name == str(pid) and not is_shifted


def _container(pod: BoundPod, start_ticks: int) -> Container | None:
    mounts = _TERMINATION_LOG.findall((_PROC / "self/mountinfo").read_bytes())
    names = {name.decode() for uid, name in mounts if uid.decode() == pod.uid}
    if len(names) != 1:
        return None
    alive_at = _alive_at(start_ticks)
    return Container(name=names.pop(), pod=pod.name, pod_uid=pod.uid, alive_at=alive_at)


def _alive_at(start_ticks: int) -> datetime:
    # Not `time.time`, which tests and libraries replace.
    now = time.clock_gettime(time.CLOCK_REALTIME)
    booted_at = now - time.clock_gettime(time.CLOCK_BOOTTIME)
    # Ticks are rounded down, and too early a time could pass for an earlier instance's.
    started_at = booted_at + (start_ticks + 1) / os.sysconf("SC_CLK_TCK")
    # The clock may have been set back since the start. Any exit to come is dated after `now - 1`.
    return datetime.fromtimestamp(max(started_at, now - 1), UTC)


def has_ended(attempt: AttemptSpec) -> bool | None:
    """Whether the attempt's worker has ended. `None` if it did not run where we could see it."""
    theirs, ours = attempt.worker, this_worker()
    if theirs is None or ours is None or attempt.host != socket.gethostname():
        return None
    if (theirs.boot_id, theirs.pid_namespace) != (ours.boot_id, ours.pid_namespace):
        return None
    try:
        if not _is_over(theirs):
            return False
        if theirs.command is None:
            return True
        return _is_over_with_its_group(theirs.command) and not _has_descendants(attempt)
    except OSError:
        return None


def _is_over(named: Process) -> bool:
    if not _exists(named.pid):
        return True
    found = _stat(named.pid)
    return found.has_ended or found.start_ticks != named.start_ticks


def _is_over_with_its_group(command: Process) -> bool:
    if not _is_over(command):
        return False
    if not _exists(-command.pid):
        return True
    # Orphans stay zombies where nothing reaps them, as in many containers.
    members = []
    for entry in _PROC.glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            if (found := _stat(int(entry.name))).group == command.pid:
                members.append(found)
    return bool(members) and all(member.has_ended for member in members)


def _has_descendants(attempt: AttemptSpec) -> bool:
    """One that left the command's process group, as `timeout` does, still has its environment."""
    return any(started_with(ATTEMPT_ID_VARIABLE, attempt.id))


def started_with(variable: str, value: str) -> Iterator[int]:
    """The living processes of this user that have that in their environment."""
    mark = f"{variable}={value}".encode()
    for entry in _PROC.glob("[0-9]*"):
        with suppress(OSError):
            if mark in (entry / "environ").read_bytes().split(b"\0"):
                yield int(entry.name)


def _exists(pid: int) -> bool:
    """Asks the kernel, since /proc may hide other users' processes."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        pass
    return True
