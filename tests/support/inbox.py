"""`kubeffect inbox` as a process."""

import re
import subprocess
import sys

from tests.support.waiting import eventually


class InboxProcess:
    """`url` is where it listens. Without `--config`, `link` is what it printed."""

    def __init__(self, environment, log, *flags):
        self._log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "kubeffect", "inbox", "--no-browser", *map(str, flags)],
                env=environment,
                stdout=output,
                stderr=output,
            )
        try:
            found = eventually(self._address)
        except BaseException:
            self.close()
            raise
        self.link, self.url = found[0], found[1]

    def _address(self):
        assert self.process.poll() is None, self.log()
        return re.search(r"(http://127\.0\.0\.1:[0-9]+)(/\?token=\S+)?(?=[,\n])", self.log())

    def log(self):
        return self._log.read_text()

    def close(self):
        self.process.kill()
        self.process.wait()


def start(space, role, *flags, **variables):
    """On a laptop, with the kubeconfig of that role."""
    log = space.directory / f"inbox-{len(list(space.directory.glob('inbox-*.log')))}.log"
    return InboxProcess(space.environment(role) | variables, log, *flags)
