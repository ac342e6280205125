"""A process that exists before its command may start, so that a claim can name it."""

import errno
import json
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

# Python ignores these for itself.
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


class Gate:
    """The process becomes the command at `open`. It ends with nothing done if we end first."""

    def __init__(
        self, command: Sequence[str], prepare: Callable[[], None], *, has_own_group: bool
    ) -> None:
        """`prepare` runs in the new process."""
        self._has_started = False
        orders, ordering = os.pipe()
        failures, failing = os.pipe()
        # Our handlers must not run in the new process.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self.pid = os.fork()
            if self.pid == 0:
                try:
                    os.close(ordering)
                    if has_own_group:
                        os.setpgid(0, 0)
                    prepare()
                    _reset_signals()
                    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                    _become(command, orders)
                except BaseException as error:
                    os.write(failing, b"%d" % (getattr(error, "errno", None) or errno.EINVAL))
                finally:
                    os._exit(1)
            self._ordering, self._failures = os.fdopen(ordering, "wb"), os.fdopen(failures, "rb")
        finally:
            os.close(orders)
            os.close(failing)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def open(self, environment: Mapping[str, str]) -> None:
        """Raises `OSError` only if nothing of the command ran. Otherwise the caller reaps it."""
        with self._ordering:
            self._ordering.write(json.dumps(dict(environment)).encode())
        self._has_started = True
        # The pipe closes by itself, with nothing in it, when the command starts.
        if number := self._failures.read():
            self._has_started = False
            raise OSError(int(number), os.strerror(int(number)))

    def close(self) -> None:
        if not self._has_started:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)
        self._ordering.close()
        self._failures.close()


def _reset_signals() -> None:
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)) or number in _IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)


def _become(command: Sequence[str], orders: int) -> NoReturn:
    with os.fdopen(orders, "rb") as pipe:
        environment = json.load(pipe)  # Fails unless all of it came.
    # Our descriptors close by themselves, and the caller's are the command's.
    os.execvpe(command[0], list(command), environment)
