import os
import re
import sysconfig

import yaml

from kubeffect.cli.exec.codes import ExitCode
from kubeffect.cli.exec.command import exec_
from tests.docs.pages import ROOT, blocks, read
from tests.docs.test_commands import shell

GUIDE, REFERENCE = read("docs/guides/exec.md"), read("docs/reference/exec.md")
EXAMPLE = ROOT / "examples/exec"


def test_the_page_names_every_flag_and_every_exit_code():
    flags = {flag for param in exec_.params for flag in param.opts if flag.startswith("--")}

    assert flags <= set(re.findall(r"--[a-z-]+", REFERENCE))
    assert set(map(int, re.findall(r"^\| (\d+) \|", REFERENCE, re.MULTILINE))) == set(ExitCode)


def test_the_commands_of_the_page_run_once_each(space):
    space.policy()
    script = "\n".join(blocks(GUIDE, "sh"))
    path = {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.defpath}"}

    printed = shell(script, space.directory, space.environment("executor") | path)

    assert printed.count("Sending invoice 1042") == 1
    assert "Charging with the key charge-1042\n" in printed
    assert space.status("refund:1042")["state"] == "COMMITTED"


def test_the_page_quotes_the_cronjob_that_the_cluster_accepts(space):
    job = yaml.safe_load((EXAMPLE / "cronjob.yaml").read_text())["spec"]["jobTemplate"]["spec"]
    (main,) = job["template"]["spec"]["containers"]
    container, policy = map(yaml.safe_load, blocks(GUIDE, "yaml")[-2:])

    assert (main | container, job | policy) == (main, job)
    space.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "--filename", EXAMPLE)
