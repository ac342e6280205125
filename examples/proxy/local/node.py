"""Node from conda-forge, and packages for it."""

import os
import subprocess
from pathlib import Path

from kubeffect.errors import SetupError
from kubeffect.local.binaries import fetch

NODE = "nodejs==22.22.3"


def install(directory: Path, *packages: str) -> str:
    """Those packages, or else the directory's package.json. Gives a PATH that begins with Node."""
    programs = fetch(NODE)
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    flags = ["--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"]
    done = subprocess.run(
        [programs / "npm", "install", "--prefix", directory, *flags, *packages],
        cwd=directory,
        env=os.environ | {"PATH": path, "npm_config_update_notifier": "false"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SetupError(
            f"`npm install` failed. Check the network and npm's settings.\n{done.stderr}"
        )
    return path
