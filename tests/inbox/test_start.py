"""Starting and stopping the inbox, and what keeps it from starting."""

import signal
import socket
import subprocess
import sys
from contextlib import closing

import httpx
import pytest
import yaml

from kubeffect.inbox import config
from kubeffect.manifests.files import BadManifest
from tests.support.inbox import start
from tests.support.operator import free_port
from tests.support.waiting import eventually

SETTINGS = """\
url: https://inbox.shop.example
oidc:
  issuer: https://login.shop.example
  clientId: inbox
impersonate:
  users: [resolver@shop.example]
  groups: [support]
"""


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_a_signal_stops_it_with_a_queue_and_a_connection_open(unserved, number):
    with closing(start(unserved, "viewer")) as inbox, httpx.Client(trust_env=False) as user:
        assert user.get(inbox.link, follow_redirects=True, timeout=60).status_code == 200

        inbox.process.send_signal(number)

        assert inbox.process.wait(60) == 0
        assert "Traceback" not in inbox.log()


def test_the_browser_gets_a_link_that_works_once(unserved, tmp_path):
    """Other accounts can read its command line."""
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" > {tmp_path}/opened\n')
    browser.chmod(0o755)
    (opened := tmp_path / "opened").touch()
    command = [sys.executable, "-m", "kubeffect", "inbox"]
    environment = unserved.environment("viewer") | {"BROWSER": str(browser)}

    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed, given = process.stdout.readline(), eventually(opened.read_text)
            links = given, given, printed, printed
            replies = [httpx.get(each.strip(), trust_env=False, timeout=60) for each in links]
        finally:
            process.kill()

    assert [reply.status_code for reply in replies] == [303, 401, 303, 303]


def refusal(space, *flags, before="pass", **variables):
    program = f"import sys; {before}; from kubeffect.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "inbox", "--no-browser", *map(str, flags)],
        env=space.environment("viewer") | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode in (1, 2)
    assert not done.stdout
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_link_is_never_served_beyond_loopback(unserved):
    assert "Listen on loopback" in refusal(unserved, "--listen", "0.0.0.0:0")


def test_a_port_that_is_taken_is_named(unserved):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert f"127.0.0.1:{port}: Address already in use" in refusal(unserved, "--listen", port)


def test_a_missing_extra_is_named(unserved):
    assert "pip install" in refusal(unserved, before="sys.modules['uvicorn'] = None")


@pytest.mark.parametrize("is_shared", [pytest.param(False, marks=pytest.mark.slow), True])
def test_it_does_not_start_with_no_kubeconfig(unserved, tmp_path, is_shared):
    (file := tmp_path / "inbox.yaml").write_text(SETTINGS)
    flags = ["--config", file] if is_shared else []

    assert "There is no kubeconfig" in refusal(unserved, "--kubeconfig", tmp_path / "none", *flags)


@pytest.mark.slow
def test_it_prints_no_link_when_the_cluster_is_down(unserved, tmp_path):
    settings = yaml.safe_load(unserved.kubeconfig("viewer").read_text())
    settings["clusters"][0]["cluster"]["server"] = server = f"https://127.0.0.1:{free_port()}"
    (file := tmp_path / "kubeconfig").write_text(yaml.safe_dump(settings))

    assert f"{server} did not answer" in refusal(unserved, KUBECONFIG=str(file))


@pytest.mark.slow
def test_other_mistakes_at_the_start_are_named(unserved, tmp_path):
    (file := tmp_path / "inbox.yaml").write_text(
        SETTINGS.replace("  clientId", f"  caFile: {file}\n  clientId")
    )

    assert "oidc.caFile cannot be used" in refusal(unserved, "--config", file)
    assert "Leave out --as" in refusal(unserved, "--config", file, "--as", "administrator")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (SETTINGS, "", "is empty"),
        ("https://inbox", "http://inbox", "Only loopback may be http"),
        ("https://inbox", "inbox", "write it like"),
        ("https://login", "http://login", "Only loopback may be http"),
        ("https://login", "https://user:hunter2@login", "write it like"),
        ("inbox.shop.example", "shop.example/inbox", "cannot have a path"),
        ("inbox.shop.example", "inbox.shop.example:https", "write it like"),
        ("  clientId: inbox\n", "", "clientId"),
        (
            "clientId: inbox",
            "clientId: inbox\n  clientSecret: hunter2",
            "KUBEFFECT_INBOX_CLIENT_SECRET",
        ),
        ("[resolver@shop.example]", "[]", "impersonate.users"),
        ("resolver@shop.example", "''", "give a name"),
        ("resolver@shop.example", "'*'", "Neither"),
        ("resolver@shop.example", "'system:admin'", "Neither"),
        ("support", "'system:masters'", "Neither"),
        ("impersonate", "impersonation", "Did you mean impersonate"),
        ("  groups:", "  usernamePrefix: 'sso:'\n  groups:", "begin with usernamePrefix"),
        ("  groups:", "  groupsPrefix: 'sso:'\n  groups:", "begin with groupsPrefix"),
    ],
    ids=range(17),
)
def test_a_mistake_in_the_file_is_named(tmp_path, old, new, cause):
    (file := tmp_path / "inbox.yaml").write_text(SETTINGS.replace(old, new))

    with pytest.raises(BadManifest, match=cause) as raised:
        config.load(str(file))

    assert "inbox.yaml" in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_the_url_is_spelled_as_a_browser_will(tmp_path):
    text = SETTINGS.replace("https://inbox.shop.example", "HTTPS://Inbox.Shop.Example:443/")
    (file := tmp_path / "inbox.yaml").write_text(text)

    assert config.load(str(file)).url == "https://inbox.shop.example"
