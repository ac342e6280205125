"""The chart, and the programs that read it."""

import json
import subprocess

import yaml

from kubeffect.local import binaries
from tests.docs.pages import ROOT, blocks, read, section

CHART = ROOT / "charts/kubeffect"
HELM_3, HELM_4 = "kubernetes-helm==3.19.0", "kubernetes-helm==4.2.0"
IMAGE = "registry.example.com/kubeffect"
# The metrics that only an operator with a database has. `tests/postgres` looks for those.
OF_THE_DATABASE = r"kubeffect_(?:database|policy_copy|rows|mirrors)\w*"


def run(*command, check=True, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def documents(text):
    return [document for document in yaml.load_all(text, yaml.CSafeLoader) if document]


def template(values, helm=HELM_4, check=True):
    return run(
        *(binaries.fetch(helm) / "helm", "template", "kubeffect", CHART, "--values=-"),
        *("--namespace=kubeffect-system", f"--kube-version={binaries.KUBERNETES_VERSION}"),
        input=json.dumps({"image": {"repository": IMAGE}} | values),
        check=check,
    )


def render(values):
    return documents(template(values).stdout)


def the(kind, resources):
    (resource,) = (resource for resource in resources if resource["kind"] == kind)
    return resource


def container(resources):
    return the("Deployment", resources)["spec"]["template"]["spec"]["containers"][0]


def every_option():
    """The example on the install page, which enables them all."""
    return yaml.safe_load(blocks(section(read("docs/reference/chart.md"), "Values"), "yaml")[0])
