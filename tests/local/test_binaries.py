import hashlib
import io
import json
import platform
import shutil
import subprocess
import sys
import tarfile

import pytest

from kubeffect.errors import SetupError
from kubeffect.local import binaries
from tests.local.support import closed_port


@pytest.fixture
def channel(tmp_path, monkeypatch):
    """A channel on disk with one package, `greeter`, and an empty cache."""
    root = tmp_path / "channel"
    (root / "noarch").mkdir(parents=True)
    index = {"name": "greeter", "version": "1", "build": "0", "build_number": 0, "depends": []}
    index |= {"subdir": "noarch", "noarch": "generic"}
    files = {
        "info/index.json": json.dumps(index),
        "info/files": "bin/greet\n",
        "bin/greet": "#!/bin/sh\necho hello\n",
    }
    archive = root / "noarch" / "greeter-1-0.tar.bz2"
    with tarfile.open(archive, "w:bz2") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            tar.addfile(entry, io.BytesIO(text.encode()))
    index["sha256"] = hashlib.sha256(archive.read_bytes()).hexdigest()
    (root / "noarch" / "repodata.json").write_text(json.dumps({"packages": {archive.name: index}}))
    monkeypatch.setattr(binaries, "_CHANNEL", root.as_uri())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    return root


def greeting(programs):
    return subprocess.check_output([programs / "greet"], text=True).strip()


def test_a_fetched_program_needs_no_channel_afterwards(channel):
    programs = binaries.fetch("greeter")
    shutil.rmtree(channel)
    assert binaries.fetch("greeter") == programs
    assert greeting(programs) == "hello"


def test_processes_that_ask_at_once_share_one_download(channel):
    script = (
        "from kubeffect.local import binaries\n"
        f"binaries._CHANNEL = {channel.as_uri()!r}\n"
        "assert (binaries.fetch('greeter') / 'greet').exists()\n"
        "import sys; assert 'rattler' not in sys.modules, 'Its threads can crash the exit.'"
    )
    askers = [
        subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)
        for _ in range(3)
    ]
    said = "".join(asker.communicate()[1] for asker in askers)
    assert [asker.returncode for asker in askers] == [0, 0, 0], said
    assert said.count("Downloading") == 1


def test_an_interrupted_download_starts_again(channel):
    programs = binaries.fetch("greeter")
    (programs.parents[1] / "complete").unlink()
    (programs / "greet").write_text("#!/bin/")
    assert greeting(binaries.fetch("greeter")) == "hello"


def test_a_failed_download_says_what_to_check(channel, monkeypatch):
    monkeypatch.setattr(binaries, "_CHANNEL", f"http://127.0.0.1:{closed_port()}/channel")
    with pytest.raises(SetupError, match=r"(?s)Could not download greeter.*Check the network"):
        binaries.fetch("greeter")


def test_a_missing_package_is_named(channel):
    with pytest.raises(SetupError, match="has no greeter==2 for this machine"):
        binaries.fetch("greeter==2")


def test_a_missing_extra_is_not_blamed_on_the_network(channel, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(ModuleNotFoundError, match="py-rattler"):
        binaries.fetch("greeter")


def test_an_unusable_cache_names_the_variable_to_set(channel, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(channel / "noarch" / "repodata.json"))
    with pytest.raises(SetupError, match="Set XDG_CACHE_HOME"):
        binaries.fetch("greeter")


def test_another_platform_is_pointed_to_its_own_cluster(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(SetupError, match=r"Darwin.*kind.*kubeffect install.*kubeffect operator"):
        binaries.kubernetes()
