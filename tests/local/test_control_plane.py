import socket
import ssl
from urllib.parse import urlsplit

import psutil
import pytest

from kubeffect.errors import SetupError
from kubeffect.local import binaries, credentials
from kubeffect.local.control_plane import ControlPlane
from kubeffect.local.daemon import LOOPBACK
from kubeffect.local.directories import claim
from kubeffect.local.probe import answers
from kubeffect.store.kubernetes.client import Client
from kubeffect.store.kubernetes.errors import ApiError
from tests.local.support import closed_port, crash, is_private
from tests.support.waiting import eventually

DEFAULT = "/api/v1/namespaces/default"
RBAC = "/apis/rbac.authorization.k8s.io/v1"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("plane") / "spaces, and a comma")
    with pytest.MonkeyPatch.context() as patch:
        binaries.kubernetes()  # A download cannot pass the dead proxy.
        for variable in ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
            patch.setenv(variable, f"http://{LOOPBACK}:{closed_port()}")
        patch.setenv("GOMEMLIMIT", "8GiB")
        plane.start()
        yield plane
    plane.stop()


@pytest.fixture
def admin(plane):
    return Client.connect(kubeconfig=plane.kubeconfig)


def names(client, path):
    return [item["metadata"]["name"] for item in client.items(path)]


def test_the_directory_and_its_credentials_are_private(plane):
    assert all(map(is_private, [plane.directory, plane.kubeconfig, *plane.directory.glob("pki/*")]))


def test_its_programs_inherit_gos_tuning_and_no_proxy(plane):
    for daemon in plane.daemons:
        inherited = psutil.Process(daemon.pid).environ()
        assert inherited["GOMEMLIMIT"] == "8GiB"
        assert all(name.startswith(("GO", "ETCD_")) for name in inherited)


def test_etcd_answers_only_to_its_own_client_certificate(plane):
    pki = plane.directory / "pki"

    def opens(port, path, identity):
        tls = ssl.create_default_context(cafile=pki / "etcd-ca.crt")
        tls.verify_flags |= ssl.VERIFY_X509_STRICT
        if identity:
            tls.load_cert_chain(pki / f"{identity}.crt", pki / f"{identity}.key")
        return answers(port, path, tls=tls)

    for port in (plane.etcd.port(), plane.etcd.port("peer")):
        assert opens(port, "/version", "etcd")
        assert not opens(port, "/version", "apiserver")
        assert not opens(port, "/version", None)
        assert not answers(port, "/version")


def test_a_service_account_gets_only_what_its_aggregated_role_allows(plane, admin, tmp_path):
    account = Client.connect(plane.kubeconfig_for("default", "default", tmp_path / "kubeconfig"))

    def may_list(plural):
        try:
            account.request("GET", f"{DEFAULT}/{plural}")
        except ApiError as error:
            return error.status != 403
        return True

    assert not may_list("configmaps")
    binding = {
        "metadata": {"name": "view"},
        "roleRef": {"kind": "ClusterRole", "name": "view"},
        "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": "default"}],
    }
    admin.request("POST", f"{RBAC}/namespaces/default/rolebindings", binding)
    eventually(lambda: may_list("configmaps"))
    assert not may_list("secrets")


def test_a_missing_service_account_is_named(plane, tmp_path):
    with pytest.raises(SetupError, match="default/nobody"):
        plane.kubeconfig_for("default", "nobody", tmp_path / "kubeconfig")


def test_pod_security_is_enforced(admin):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    admin.request("POST", "/api/v1/namespaces", {"metadata": {"name": "strict", "labels": labels}})
    eventually(lambda: names(admin, "/api/v1/namespaces/strict/serviceaccounts"))
    pod = {"metadata": {"name": "lax"}, "spec": {"containers": [{"name": "c", "image": "i"}]}}
    with pytest.raises(ApiError, match="violates PodSecurity"):
        admin.request("POST", "/api/v1/namespaces/strict/pods", pod)


def test_starting_again_restarts_only_what_died(plane):
    survivors = plane.etcd.pid, plane.api_server.pid
    crash(plane.controllers)
    ControlPlane(plane.directory).start()
    assert plane.controllers.pid
    assert (plane.etcd.pid, plane.api_server.pid) == survivors


@pytest.mark.slow
def test_data_survives_a_stop_even_if_the_port_was_taken_meanwhile(plane, admin):
    admin.request("POST", f"{DEFAULT}/configmaps", {"metadata": {"name": "kept"}})
    port, peer_port = urlsplit(plane.server).port, plane.etcd.port("peer")
    plane.stop()
    assert not any(daemon.pid for daemon in plane.daemons)
    with socket.create_server((LOOPBACK, port)), socket.create_server((LOOPBACK, peer_port)):
        plane.start()
    assert "kept" in names(Client.connect(plane.kubeconfig), f"{DEFAULT}/configmaps")


def test_a_failed_start_shows_why_and_leaves_nothing_running(tmp_path):
    broken = ControlPlane(tmp_path)
    claim(tmp_path)
    credentials.create(tmp_path / "pki")
    (tmp_path / "pki" / "apiserver.key").unlink()
    with pytest.raises(SetupError, match=r"(?s)kube-apiserver exited.*apiserver\.key"):
        broken.start()
    assert not any(daemon.pid for daemon in broken.daemons)
