"""The install page's commands, on a control plane that starts with nothing of kubeffect."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest
import yaml

import kubeffect
from kubeffect.local import binaries
from kubeffect.local.control_plane import ControlPlane
from kubeffect.local.probe import answers
from kubeffect.manifests.install import admission_is_in_force, install
from kubeffect.store.kubernetes.client import Client
from tests.chart.helm import CHART, HELM_3, HELM_4, IMAGE, container, every_option, render, run
from tests.docs.pages import ROOT, blocks, read, section
from tests.support.operator import free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

SYSTEM = "kubeffect-system"
OPERATOR = f"system:serviceaccount:{SYSTEM}:kubeffect-operator"
KEPT = "crd,validatingadmissionpolicy,validatingadmissionpolicybinding,clusterrole"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("plane"))
    plane.start()
    yield plane
    plane.stop()


class Admin:
    def __init__(self, plane, helm):
        self.plane = plane
        self.client = Client.connect(plane.kubeconfig)
        self.environment = {
            "PATH": os.pathsep.join(map(str, [binaries.fetch(helm), plane.kubectl.parent, "/bin"])),
            "HOME": str(plane.directory),
            "KUBECONFIG": str(plane.kubeconfig),
            "IMAGE": IMAGE,
        }

    def shell(self, script, cwd=ROOT, **options):
        return run("bash", "-ec", script, env=self.environment, cwd=cwd, **options).stdout

    def follow(self, title, flags="", **options):
        """Runs the first commands under that heading of the install page."""
        script = blocks(section(read("docs/guides/install.md"), title), "sh")[0]
        self.shell(f"{script.rstrip()} {flags}" if flags else script, **options)

    def get(self, what):
        return json.loads(self.shell(f"kubectl get {what} -o json"))

    def operator_may(self, verb, resource, namespace, group=""):
        what = {"verb": verb, "resource": resource, "namespace": namespace, "group": group}
        review = {"spec": {"user": OPERATOR, "resourceAttributes": what}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.client.request("POST", path, review)["status"]["allowed"]

    def worker(self):
        eventually(lambda: admission_is_in_force(self.client))
        self.follow("Grant roles")
        path = self.plane.kubeconfig_for("shop", "worker", self.plane.directory / "worker")
        return kubeffect.Ledger(kubeconfig=path)

    @contextmanager
    def operator(self):
        """There is no kubelet, so this runs the Deployment's arguments under its account."""
        port = free_port()
        path = self.plane.kubeconfig_for(SYSTEM, "kubeffect-operator", self.plane.directory / "op")
        spec = container([self.get(f"deployment kubeffect-operator -n {SYSTEM}")])
        arguments = [*spec["args"], f"--health-address=127.0.0.1:{port}"]  # The last one counts.
        command = [sys.executable, "-m", "kubeffect", *arguments, "--kubeconfig", path]
        with subprocess.Popen(command) as process:
            try:
                for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
                    url = spec[probe]["httpGet"]["path"]
                    eventually(lambda url=url: process.poll() is not None or answers(port, url))
                assert process.poll() is None
                yield
            finally:
                process.kill()


@pytest.fixture(scope="module")
def namespaces(plane):
    Admin(plane, HELM_4).shell(f"""
        kubectl create namespace shop
        kubectl -n shop create serviceaccount worker
        kubectl create namespace {SYSTEM}
        kubectl label namespace {SYSTEM} pod-security.kubernetes.io/enforce=restricted
    """)


@pytest.fixture
def admin(request, plane, namespaces):
    admin = Admin(plane, getattr(request, "param", HELM_4))
    yield admin
    admin.follow("Uninstall", "--ignore-not-found")
    admin.follow("Remove everything")
    admin.shell("kubectl -n shop delete rolebindings --all")
    assert "kubeffect" not in admin.shell(f"kubectl get {KEPT}")


def lose_a_reply(ledger, sent):
    @ledger.protect("payments.refund", key="refund:{request_id}")
    def refund(request_id):
        sent.append(request_id)
        if request_id == "lost":
            raise TimeoutError
        return "re_1"

    with pytest.raises(TimeoutError):
        refund("lost")
    return refund


def older_checkout(directory):
    """One whose Effect has another column, and whose admission policy only warns."""
    files = shutil.copytree(CHART, directory / "charts/kubeffect") / "files"
    for name, new, old in [
        ("effects.yaml", "name: Attention\n", "name: Older\n"),
        ("admission-policy.yaml", "- Deny\n", "- Warn\n"),
    ]:
        (files / name).write_text((files / name).read_text().replace(new, old))
    return directory


@pytest.mark.parametrize("admin", [HELM_3, HELM_4], indirect=True)
def test_an_upgrade_changes_the_rules_and_an_uninstall_keeps_every_effect(admin, tmp_path):
    def rules():
        version = admin.get("crd effects.kubeffect.io")["spec"]["versions"][0]
        binding = admin.get("validatingadmissionpolicybinding effects.kubeffect.io")["spec"]
        columns = [column["name"] for column in version["additionalPrinterColumns"]]
        return {*columns, *binding["validationActions"]} & {"Older", "Warn", "Attention", "Deny"}

    admin.follow("Install the chart", cwd=older_checkout(tmp_path))
    assert rules() == {"Older", "Warn"}
    # The namespace admits only restricted pods.
    eventually(lambda: len(admin.get(f"pods -n {SYSTEM}")["items"]) == 2)
    admin.follow("Upgrade")
    assert rules() == {"Attention", "Deny"}
    sent = []
    refund = lose_a_reply(admin.worker(), sent)

    admin.follow("Uninstall")

    assert not admin.get(f"deployments -n {SYSTEM}")["items"]
    assert rules() == {"Attention", "Deny"}
    assert admission_is_in_force(admin.client)
    assert refund("new") == "re_1"
    effects = admin.get("effects -n shop")["items"]

    admin.follow("Install the chart")

    assert admin.get("effects -n shop")["items"] == effects
    assert refund("new") == "re_1"
    with pytest.raises(kubeffect.AmbiguousEffect):
        refund("lost")
    assert sent == ["lost", "new"]


@pytest.mark.parametrize("listed", [True, False], ids=["a list", "all namespaces"])
def test_the_operator_works_with_rights_only_where_it_serves_and_none_to_secrets(admin, listed):
    admin.follow("Install the chart", "--set 'namespaces={shop}'" if listed else "")
    lose_a_reply(admin.worker(), [])

    with admin.operator():
        admin.shell("""
            name=$(kubectl -n shop get effects -o name)
            kubectl -n shop patch "$name" --type merge -p \
              'spec: {resolution: {attempt: 1, outcome: FAILED, by: admin, reason: looked}}'
            kubectl -n shop wait "$name" --for jsonpath='{.status.state}'=FAILED --timeout 60s
        """)

    assert admin.operator_may("create", "jobs", "shop", "batch")
    assert admin.operator_may("create", "jobs", "kube-system", "batch") is not listed
    for namespace in ("shop", SYSTEM):
        assert not any(
            admin.operator_may(v, "secrets", namespace) for v in ("get", "list", "watch")
        )


def test_the_chart_adopts_what_kubeffect_install_made(admin):
    install(admin.client.target)
    refund = lose_a_reply(admin.worker(), [])

    admin.follow("Install the chart", "--take-ownership --force-conflicts")

    with pytest.raises(kubeffect.AmbiguousEffect):
        refund("lost")


def test_what_kubeffect_install_made_is_removed_by_the_same_command(admin):
    install(admin.client.target)

    admin.follow("Remove everything")

    assert "kubeffect" not in admin.shell(f"kubectl get {KEPT}")


@pytest.mark.parametrize("admin", [HELM_3, HELM_4], indirect=True)
def test_a_release_from_before_the_inbox_upgrades_with_its_old_values_and_can_add_it(
    admin, tmp_path
):
    chart = shutil.copytree(CHART, tmp_path / "charts/kubeffect")
    shutil.rmtree(chart / "templates/inbox")
    (chart / "templates/NOTES.txt").unlink()
    values = yaml.safe_load((chart / "values.yaml").read_text())
    del values["inbox"]
    (chart / "values.yaml").write_text(yaml.safe_dump(values))
    admin.follow("Install the chart", cwd=tmp_path)
    upgrade = f"helm upgrade kubeffect charts/kubeffect -n {SYSTEM}"
    adding = "--set inbox.enabled=true,inbox.url=https://inbox.example.com "
    adding += "--set inbox.oidc.issuer=https://login.example.com,inbox.oidc.clientId=inbox"

    assert "inbox" not in admin.shell(f"{upgrade} --reuse-values")
    refusal = admin.shell(f"{upgrade} --reuse-values {adding} 2>&1", check=False)
    assert "Upgrade with --reset-then-reuse-values" in refusal
    assert "inbox" not in admin.shell(f"kubectl get deployments -n {SYSTEM}")

    notes = admin.shell(f"{upgrade} --reset-then-reuse-values {adding}")

    assert "https://inbox.example.com/auth/callback" in notes
    eventually(lambda: "kubeffect-inbox" in admin.shell(f"kubectl get pods -n {SYSTEM}"))


def test_the_api_server_takes_every_option_and_gives_workers_their_own_priority(admin):
    built_in = [r for r in render(every_option()) if "coreos" not in r["apiVersion"]]
    admin.shell("kubectl apply --server-side --validate=strict -f -", input=yaml.dump_all(built_in))
    level = admin.get("prioritylevelconfiguration kubeffect")["metadata"]["uid"]

    def served_by_it(path):
        script = f"kubectl get --raw {path} --as system:serviceaccount:shop:worker -v 8 2>&1"
        return level in admin.shell(script, check=False)

    eventually(lambda: served_by_it("/apis/kubeffect.io/v1alpha1/namespaces/shop/effects"))
    assert not served_by_it("/api/v1/namespaces/shop/pods")
    admin.shell("kubectl delete -f -", input=yaml.dump_all(built_in))
