"""The directory that holds a run's two files."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kubeffect.core.effects.keys import effect_name
from kubeffect.core.messages.cluster_flags import ClusterFlags
from kubeffect.core.messages.display import visible
from kubeffect.errors import SetupError
from kubeffect.files import write_private
from kubeffect.services.reports import markdown
from kubeffect.services.reports.model import RunReport

DEFAULT_PARENT = Path("kubeffect-runs")


class ReportNotWritten(SetupError):
    pass


def with_flags(report: RunReport, flags: ClusterFlags) -> RunReport:
    """So that its commands work for this reader."""
    steps = [
        step.model_copy(update={"command": step.command and flags.add_within(step.command)})
        for step in report.next_steps
    ]
    return report.model_copy(update={"next_steps": steps})


def as_json(report: RunReport) -> str:
    return report.model_dump_json(indent=2) + "\n"


class ReportDirectory:
    def __init__(self, key: str, chosen: Path | None, flags: ClusterFlags) -> None:
        """`flags` are added to the commands that a report suggests."""
        name = effect_name(key)  # Refuses an unusable key, also where it names no directory.
        self._directory = chosen or DEFAULT_PARENT / name
        self._flags = flags
        self._data = self._directory / "report.json"
        self.page = self._directory / "REPORT.md"

    def check(self) -> None:
        """Leaves any earlier report as it is."""
        with self._explained():
            self._directory.mkdir(parents=True, exist_ok=True)
            if self._data.is_dir() or self.page.is_dir():
                raise OSError(errno.EISDIR, "report.json or REPORT.md is a directory there")
            with tempfile.TemporaryFile(dir=self._directory) as probe:
                os.write(probe.fileno(), b"\n")

    def write(self, report: RunReport) -> None:
        report = with_flags(report, self._flags)
        with self._explained():
            write_private(self._data, as_json(report))
            write_private(self.page, markdown.render(report))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ReportNotWritten(
                f"Cannot write the report in {visible(str(self._directory))}: {error.strerror}. "
                "Name another directory with --run-dir."
            ) from None
