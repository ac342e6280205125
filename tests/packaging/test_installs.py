import re
import sys

import pytest

from kubeffect.local import kubeconfig
from tests.docs.pages import ROOT, read
from tests.packaging.environment import Environment, run

PACKAGES = ("kubeffect", "kubeffect_operator", "kubeffect_verifiers")
STORY = (
    "1. A refund succeeds",
    "2. A refund goes through",
    "AMBIGUOUS",
    "AmbiguousEffect",
    "kubeffect.io/reconcile=",
    "found exactly the intended record",
    "SIGKILL",
    "LeaseExpired",
    '"outcome":"FAILED"',
    "COMMITTED",
    "SIGSTOP",
    "not known to be gone",
    "AmbiguousEffect",
    "ProcessEnded",
    "that is final",
    "Refunds made",
)


def assert_the_demo_runs(environment):
    for package in PACKAGES:
        found = environment.run("python", "-c", f"import {package} as p; print(p.__file__)")
        assert found.stdout.startswith(str(environment.packages))

    # As after `up --postgres`. The demo must keep to its own cluster.
    url = "postgresql://127.0.0.1:1/not-the-demos"
    told = environment.run("kubeffect", "demo", KUBEFFECT_DATABASE_URL=url).stdout

    rest = told
    for moment in STORY:
        assert moment in rest, told
        rest = rest.partition(moment)[2]
    assert re.findall(r"(\w+ \w+) +(\d+) +(\d+)$", rest, re.MULTILINE) == [
        ("called twice", "1", "2"),
        ("reply lost", "1", "2"),
        ("worker killed", "1", "1"),
        ("worker frozen", "1", "1"),
    ]


@pytest.mark.slow
def test_the_wheel_built_from_the_sdist_runs_the_demo(artifacts, tmp_path):
    environment = Environment(tmp_path)
    environment.install("--no-deps", artifacts["wheel"])
    environment.borrow_dependencies("all")
    assert_the_demo_runs(environment)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("way", ["wheel", "sdist", "git"])
def test_a_fresh_install_runs_the_demo(artifacts, tmp_path, way):
    environment = Environment(tmp_path)
    environment.install(f"kubeffect[all] @ {artifacts[way]}")
    assert_the_demo_runs(environment)


@pytest.fixture(scope="module")
def without_extras(artifacts, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("without-extras"))
    environment.install("--no-deps", artifacts["wheel"])
    environment.borrow_dependencies()
    return environment


@pytest.mark.parametrize("command", ["demo", "up --dir cluster", "operator --kubeconfig none"])
def test_a_command_that_needs_an_extra_says_so(without_extras, command):
    done = without_extras.run("kubeffect", *command.split(), check=False)
    assert done.returncode == 1
    assert "pip install '.[all]'" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_gateway_says_that_it_needs_an_extra(without_extras, tmp_path):
    (config := tmp_path / "gateway.yaml").write_text("tools: []")

    done = without_extras.run("kubeffect", "mcp", "--config", config, "--", "cat", check=False)

    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "pip install '.[all]'" in done.stderr


def test_the_proxy_says_that_it_needs_an_extra_and_that_one_is_enough(
    without_extras, artifacts, tmp_path
):
    command = ("kubeffect", "proxy", "--config", ROOT / "examples/proxy/proxy.yaml")
    done = without_extras.run(*command, "--listen", "0", check=False, KUBECONFIG="none")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "pip install" in done.stderr

    environment = Environment(tmp_path)
    environment.install("--no-deps", artifacts["wheel"])
    environment.borrow_dependencies("proxy")
    environment.run("python", "-c", "import kubeffect.proxy.server")
    assert "protected as stripe.charge" in environment.run(*command, "--check").stdout


def test_the_inbox_says_that_it_needs_an_extra_and_that_one_is_enough(
    without_extras, artifacts, tmp_path
):
    done = without_extras.run("kubeffect", "inbox", "--no-browser", check=False, KUBECONFIG="none")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "pip install" in done.stderr

    environment = Environment(tmp_path)
    environment.install("--no-deps", artifacts["wheel"])
    environment.borrow_dependencies("inbox")
    environment.run("python", "-c", "import kubeffect.inbox.server, kubeffect.inbox.signin.oidc")
    for folder in ("kubeffect/inbox/templates", "kubeffect/inbox/static"):
        installed = {file.name for file in (environment.packages / folder).iterdir()}
        assert installed == {file.name for file in (ROOT / "sdk" / folder).iterdir()}


def test_nothing_but_the_running_inbox_loads_its_extra(tmp_path):
    code = """if True:
        import sys, kubeffect, kubeffect.cli
        kubeffect.Ledger, kubeffect.protect
        for arguments in (["--help"], ["inbox", "--help"]):
            kubeffect.cli.main(arguments, standalone_mode=False)
        print(*sys.modules)
    """
    printed = run(sys.executable, "-c", code, cwd=tmp_path).stdout.split()
    assert "kubeffect.cli.inbox" in printed
    extra = {"authlib", "httpx2", "itsdangerous", "jinja2", "python_multipart", "starlette"}
    assert not {*extra, "uvicorn", "kubeffect.inbox"} & set(printed)


def test_a_database_url_needs_its_extra_and_the_operators_brings_it(
    without_extras, artifacts, tmp_path
):
    done = without_extras.run(
        "kubeffect", "list", check=False, KUBEFFECT_DATABASE_URL="postgresql://127.0.0.1:1/none"
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "[postgres]" in done.stderr

    (extras,) = re.findall(r"'/src\[(.*)\]'", read("Dockerfile"))
    image = Environment(tmp_path)
    image.install("--no-deps", artifacts["wheel"])
    image.borrow_dependencies(*extras.split(","))
    code = "from kubeffect.store.postgres import database, schema as s\n"
    code += "print(s.routines(), *s.migrations(0))"
    assert (
        image.run("python", "-c", code).stdout == run(sys.executable, "-c", code, cwd=ROOT).stdout
    )


def test_the_library_loads_no_database_driver_without_a_url(tmp_path):
    code = (
        "import sys, kubeffect, kubeffect.cli.doctor, kubeffect.cli.verify, kubeffect.cli.local\n"
    )
    code += "from kubeffect.store import connect, target\n"
    code += "kubeffect.Ledger(), connect.connect(target.Target()); print(*sys.modules)"
    server = {"server": "https://127.0.0.1:1"}
    config = kubeconfig.write(tmp_path / "config", server, "me", {"token": "none"}, "default")
    loaded = run(sys.executable, "-c", code, cwd=tmp_path, KUBECONFIG=str(config)).stdout.split()
    assert "kubeffect.store.connect" in loaded
    assert "psycopg" not in loaded


def test_the_resources_print_without_extras_or_a_cluster(without_extras):
    printed = without_extras.run("kubeffect", "install", "--dry-run", KUBECONFIG="none").stdout
    assert "name: effects.kubeffect.io" in printed


@pytest.mark.parametrize("command", [("kubeffect", "--help"), ("python", "-c", "import kubeffect")])
def test_starting_loads_no_kubernetes_client(without_extras, command):
    assert (without_extras.packages / "kubernetes").exists()
    profile = without_extras.run(*command, PYTHONPROFILEIMPORTTIME="1").stderr
    loaded = set(re.findall(r"\| +(\w+)", profile))
    assert "kubeffect" in loaded
    assert "kubernetes" not in loaded
