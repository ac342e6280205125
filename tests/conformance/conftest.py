import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from examples.proxy.local import node

PACKAGES = Path(__file__).with_name("packages.txt").read_text().split()


@pytest.fixture(scope="session")
def run_suite(tmp_path_factory):
    """Runs every scenario against a URL, and gives the checks of each."""
    home = tmp_path_factory.mktemp("suite")
    environment = os.environ | {"PATH": node.install(home, *PACKAGES)}

    def run(url):
        results = tmp_path_factory.mktemp("results")
        suite = [home / "node_modules/.bin/conformance", "server", "--suite", "all"]
        subprocess.run([*suite, "--url", url, "--output-dir", results], env=environment)
        return {
            re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", file.parent.name): json.loads(
                file.read_text()
            )
            for file in results.glob("*/checks.json")
        }

    return run
