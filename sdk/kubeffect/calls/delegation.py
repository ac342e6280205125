"""For a worker that has another process make its calls."""

from contextlib import suppress
from pathlib import Path

from kubeffect.api.effect import Attempt
from kubeffect.api.worker import Worker
from kubeffect.calls.link import Link

ATTEMPT_ID_VARIABLE = "KUBEFFECT_ATTEMPT_ID"


class DelegatingLink(Link):
    def worker(self) -> Worker | None:
        """Our own end proves nothing, so a claim names both processes or neither."""
        return super().worker() if self.command else None

    def has_ended(self, attempt: Attempt) -> bool | None:
        return super().has_ended(attempt) and not _has_descendants(attempt)


def _has_descendants(attempt: Attempt) -> bool:
    """One that left the command's process group, as `timeout` does, still has its environment."""
    mark = f"{ATTEMPT_ID_VARIABLE}={attempt.id}".encode()
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark in (entry / "environ").read_bytes().split(b"\0"):
                return True
    return False
