"""The previous release, from Git."""

import io
import subprocess
import tarfile
from pathlib import Path

COMMIT = "0929746"


def extract(into, *paths):
    root = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", COMMIT, *paths], cwd=root, capture_output=True)
    assert archive.returncode == 0, (
        f"This needs commit {COMMIT}. Run it in a clone, after `git fetch --unshallow`."
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(into, filter="data")
    return into
