"""Runs a user's command as if kubeffect were not there, and says how it ended.

Without a terminal the command gets a process group of its own, so that a signal reaches all of it,
and only through us. On a terminal it stays in ours, where it can read the keyboard and be stopped.
"""

import ctypes
import errno
import os
import re
import signal
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from kubeffect.cli.gate import Gate
from kubeffect.core.messages.display import visible
from kubeffect.signals import STOP_SIGNALS, handling

_OTHER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGWINCH)
_FROM_A_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH)
_PR_SET_PDEATHSIG = 1


class CommandNotStarted(Exception):
    """Not one instruction of the command ran. `why` holds nothing of the command line."""

    def __init__(self, program: str, error: OSError) -> None:
        self.why = error.strerror or type(error).__name__
        self.exit_code = 127 if error.errno == errno.ENOENT else 126
        advice = ""
        # What follows would be arguments or a variable's value, which may be secret.
        if error.errno == errno.ENOENT and (cut := re.search(r"[\s=]", program)):
            program = f"{program[: cut.end()]}..."
            advice = " Only a shell reads spaces and NAME=VALUE: pass separate words, or use sh -c."
        super().__init__(f"Cannot start {visible(program)}: {self.why}.{advice}")


@dataclass(frozen=True)
class ExitStatus:
    status: int
    """Its exit code, or minus the signal that killed it."""
    interrupted_by: signal.Signals | None
    """The first request to stop that came while it ran. It may then exit 0 with its work undone."""

    @property
    def succeeded(self) -> bool:
        return self.status == 0 and self.interrupted_by is None

    @property
    def shell_code(self) -> int:
        return self.status if self.status >= 0 else 128 - self.status

    def __str__(self) -> str:
        if self.status < 0:
            return f"was killed by {_signal_name(-self.status)}"
        after = f" after {self.interrupted_by.name}" if self.interrupted_by else ""
        return f"exited with {self.status}{after}"


class Child:
    """The command's process. It exists inside the `with` block, and waits there for `run`."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._forwarder = _SignalForwarder()
        self._scope = ExitStack()
        self._watching = ExitStack()
        self._gate: Gate | OSError = OSError()

    @property
    def group_leader(self) -> int | None:
        """Its pid, if what it starts can be found by its process group."""
        gate = self._gate
        return gate.pid if isinstance(gate, Gate) and self._forwarder.has_own_group else None

    def __enter__(self) -> Self:
        has_own_group = self._forwarder.has_own_group
        with ExitStack() as scope:
            scope.enter_context(_exit_codes_kept())
            try:
                watchdog = _Watchdog(whole_group=has_own_group)
                scope.enter_context(self._watching).callback(watchdog.dismiss)
                self._gate = Gate(self._command, watchdog.enlist, has_own_group=has_own_group)
                scope.callback(self._gate.close)
            except OSError as error:
                self._gate = error  # It matters only if the command is to run.
            self._scope = scope.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._scope.close()

    def run(self, variables: Mapping[str, str]) -> ExitStatus:
        """Blocks the main thread until the command ends. `variables` join its environment."""
        gate, forwarder = self._gate, self._forwarder
        if isinstance(gate, OSError):
            raise CommandNotStarted(self._command[0], gate)
        with handling((*STOP_SIGNALS, *_OTHER_SIGNALS), forwarder.receive):
            try:
                gate.open({**_inherited_environment(), **variables})
            except OSError as error:
                raise CommandNotStarted(self._command[0], error) from None
            forwarder.begin(gate.pid)
            status = _wait(gate.pid)
            forwarder.end()
            self._watching.close()
            return ExitStatus(status, forwarder.interrupted_by)


class _SignalForwarder:
    def __init__(self) -> None:
        self.has_own_group = _foreground_group() is None
        self.interrupted_by: signal.Signals | None = None
        self._pid: int | None = None
        self._early: list[signal.Signals] = []
        self._has_ended = False

    def receive(self, number: signal.Signals) -> None:
        if self._has_ended:
            return
        if number in STOP_SIGNALS:
            self.interrupted_by = self.interrupted_by or number
        if self._pid is None:
            self._early.append(number)
        elif number not in _FROM_A_TERMINAL or _foreground_group() != os.getpgrp():
            _send(self._pid, number, self.has_own_group)

    def begin(self, pid: int) -> None:
        self._pid = pid
        for number in self._early:
            _send(pid, number, self.has_own_group)

    def end(self) -> None:
        self._has_ended = True


class _Watchdog:
    """A process that kills the command if we die, since nobody would hold its lease any longer."""

    def __init__(self, *, whole_group: bool) -> None:
        self._prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        watched, self._lifeline = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.setsid()
                os.dup2(watched, 0)
                os.closerange(1, self._lifeline + 1)
                pid = int(os.read(0, 32))
                os.read(0, 1)
                _send(pid, signal.SIGKILL, whole_group)
            finally:
                os._exit(0)
        os.close(watched)

    def enlist(self) -> None:
        """Runs in the command's process, before the command does."""
        if self._prctl is not None:  # For a kill by name, which takes the watchdog too.
            self._prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        os.write(self._lifeline, b"%d" % os.getpid())

    def dismiss(self) -> None:
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        os.close(self._lifeline)


@contextmanager
def _exit_codes_kept() -> Iterator[None]:
    """Handles SIGCHLD, which wakes `_wait`. Left ignored by a parent, it would discard them."""
    before = signal.signal(signal.SIGCHLD, lambda *_: None)
    try:
        yield
    finally:
        signal.signal(signal.SIGCHLD, before)


def _wait(pid: int) -> int:
    """Sleeps on a pipe, since `waitpid` sleeps through a signal that another thread was given."""
    with _signal_pipe() as signals:
        while True:
            # A container's first process inherits its orphans, and must reap them.
            ended, status = os.waitpid(-1 if os.getpid() == 1 else pid, os.WNOHANG)
            if ended == pid:
                return os.waitstatus_to_exitcode(status)
            if not ended:
                with suppress(TimeoutError):
                    signals.recv(256)


@contextmanager
def _signal_pipe() -> Iterator[socket.socket]:
    """Gives a byte for each signal that has a handler."""
    reader, writer = socket.socketpair()
    with reader, writer:
        reader.settimeout(1)  # Our parent may have left SIGCHLD blocked.
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
        try:
            yield reader
        finally:
            signal.set_wakeup_fd(before)


def _send(pid: int, number: signal.Signals, whole_group: bool) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(-pid if whole_group else pid, number)


def _foreground_group() -> int | None:
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None


def _inherited_environment() -> dict[str, str]:
    """Python sets LC_CTYPE for itself in the C locale. The kernel remembers what it was."""
    environment = dict(os.environ)
    with suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        environment.pop("LC_CTYPE", None)
        for name, _, value in (entry.partition("=") for entry in entries):
            if name == "LC_CTYPE":
                environment.setdefault(name, value)
    return environment


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
