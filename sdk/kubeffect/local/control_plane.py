"""etcd, the API server and the controller manager, on loopback."""

import base64
import os
import ssl
from pathlib import Path

import yaml
from filelock import FileLock

from kubeffect.errors import SetupError
from kubeffect.local import binaries, credentials, kubeconfig
from kubeffect.local.daemon import LOOPBACK, Daemon, all_or_nothing
from kubeffect.local.directories import claim, holds_cluster
from kubeffect.local.probe import answers
from kubeffect.store.errors import StoreError
from kubeffect.store.kubernetes.client import Client, path_of

# All that these programs inherit: settings that trade memory or durability for CPU time.
_TUNING = ("GOGC", "GOMAXPROCS", "GOMEMLIMIT", "ETCD_UNSAFE_NO_FSYNC")
# With no kubelet, the first two would evict its pods, and the third poll for volumes in vain.
_LEFT_OUT = ("node-lifecycle", "taint-eviction", "persistentvolume-attach-detach")


class ControlPlane:
    """A real Kubernetes with no nodes, kept in one private directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.expanduser().resolve()
        self.kubeconfig = self.directory / "kubeconfig"
        self.kubectl = self.directory / "bin" / "kubectl"
        # Only etcd holds state, so only etcd is given time to stop.
        self.etcd = Daemon(self.directory, "etcd", grace=10)
        self.api_server = Daemon(self.directory, "kube-apiserver")
        self.controllers = Daemon(self.directory, "kube-controller-manager")
        self.daemons = (self.etcd, self.api_server, self.controllers)
        self.api_server_flags: list[str] = []
        """Added at the next start."""
        self._pki = self.directory / "pki"
        self._lock = FileLock(self.directory / ".control-plane.lock")

    @property
    def server(self) -> str:
        """The API server's URL, as of the last start."""
        return str(yaml.safe_load(self.kubeconfig.read_text())["clusters"][0]["cluster"]["server"])

    def start(self) -> None:
        """Start whatever is not running, and return once all of it is ready."""
        programs = binaries.kubernetes()
        claim(self.directory)
        with self._lock, all_or_nothing(self.daemons):
            credentials.create(self._pki)
            if self.kubectl.resolve() != (programs / "kubectl").resolve():
                self.kubectl.parent.mkdir(exist_ok=True)
                self.kubectl.unlink(missing_ok=True)
                self.kubectl.symlink_to(programs / "kubectl")
            etcd_url = self._start_etcd(programs)
            self._start_api_server(programs, etcd_url)
            self._start_controllers(programs)

    def stop(self) -> None:
        """Stop every process, and keep the data."""
        if holds_cluster(self.directory):
            with self._lock:
                for daemon in reversed(self.daemons):
                    daemon.stop()

    def kubeconfig_for(self, namespace: str, service_account: str, path: Path) -> Path:
        """Write a kubeconfig that acts as this service account, for as long as it exists."""
        accounts = path_of("/api/v1", namespace, "serviceaccounts", service_account)
        request = {"spec": {"expirationSeconds": int(credentials.LIFETIME.total_seconds())}}
        try:
            reply = Client.connect(self.kubeconfig).request("POST", f"{accounts}/token", request)
        except StoreError as error:
            raise SetupError(
                f"No token for the service account {namespace}/{service_account}: "
                f"{error}\nCheck that it exists and that the cluster is up."
            ) from None
        token = reply["status"]["token"]
        return self._write_kubeconfig(path, self.server, service_account, token, namespace)

    def _start_etcd(self, programs: Path) -> str:
        port = self.etcd.port()
        url, peer_url = _url(port), _url(self.etcd.port("peer"))
        security = ("cert-file=pki/etcd.crt", "key-file=pki/etcd.key", "client-cert-auth")
        security_flags = [
            f"--{listener}{flag}"
            for listener in ("", "peer-")
            for flag in (*security, "trusted-ca-file=pki/etcd-ca.crt")
        ]
        self.etcd.ensure(
            [
                programs / "etcd",
                "--data-dir=etcd",
                f"--listen-client-urls={url}",
                f"--advertise-client-urls={url}",
                f"--listen-peer-urls={peer_url}",
                f"--initial-advertise-peer-urls={peer_url}",
                f"--initial-cluster=default={peer_url}",
                # A lone member waits out an election at each start, and wakes for each heartbeat.
                "--heartbeat-interval=50",
                "--election-timeout=250",
                "--logger=zap",
                *security_flags,
            ],
            env=tuning(),
        )
        tls = ssl.create_default_context(cafile=self._pki / "etcd-ca.crt")
        tls.load_cert_chain(self._pki / "etcd.crt", self._pki / "etcd.key")
        self.etcd.wait_until(lambda: answers(port, "/health", tls=tls))
        return url

    def _start_api_server(self, programs: Path, etcd_url: str) -> None:
        port = self.api_server.port()
        self.api_server.ensure(
            [
                programs / "kube-apiserver",
                *_serving_flags(port),
                f"--advertise-address={LOOPBACK}",
                # The `kubernetes` Service may not point at loopback.
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/16",
                f"--etcd-servers={etcd_url}",
                "--etcd-cafile=pki/etcd-ca.crt",
                "--etcd-certfile=pki/etcd.crt",
                "--etcd-keyfile=pki/etcd.key",
                "--anonymous-auth=false",
                "--token-auth-file=pki/tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=pki/service-accounts.key",
                "--service-account-signing-key-file=pki/service-accounts.key",
                "--disable-admission-plugins=TaintNodesByCondition",
                *self.api_server_flags,
            ],
            env=tuning(),
        )
        token = credentials.token(self._pki, "admin")
        self._write_kubeconfig(self.kubeconfig, _url(port), "admin", token)
        self._await(self.api_server, port, "/readyz", token)

    def _start_controllers(self, programs: Path) -> None:
        port, user = self.controllers.port(), "system:kube-controller-manager"
        token = credentials.token(self._pki, user)
        self._write_kubeconfig(self._pki / "controllers.kubeconfig", self.server, user, token)
        self.controllers.ensure(
            [
                programs / "kube-controller-manager",
                *_serving_flags(port),
                "--kubeconfig=pki/controllers.kubeconfig",
                "--leader-elect=false",
                f"--controllers=*,{','.join(f'-{name}-controller' for name in _LEFT_OUT)}",
                # As in a real cluster, admission sees each controller's own identity.
                "--use-service-account-credentials",
                "--service-account-private-key-file=pki/service-accounts.key",
                "--root-ca-file=pki/apiserver-ca.crt",
                "--flex-volume-plugin-dir=run/volume-plugins",
                "--kube-api-qps=200",
                "--kube-api-burst=400",
            ],
            env=tuning(),
            peer=self.server,
        )
        self._await(self.controllers, port, "/healthz")
        self._await(
            self.controllers,
            self.api_server.port(),
            "/api/v1/namespaces/default/serviceaccounts/default",
            credentials.token(self._pki, "admin"),
        )

    def _await(self, daemon: Daemon, port: int, path: str, token: str = "") -> None:
        tls = ssl.create_default_context(cafile=self._pki / "apiserver-ca.crt")
        daemon.wait_until(lambda: answers(port, path, tls=tls, token=token))

    def _write_kubeconfig(
        self, path: Path, server: str, user: str, token: str, namespace: str = "default"
    ) -> Path:
        authority = base64.b64encode((self._pki / "apiserver-ca.crt").read_bytes()).decode()
        cluster = {"server": server, "certificate-authority-data": authority}
        return kubeconfig.write(path, cluster, user, {"token": token}, namespace)


def tuning() -> dict[str, str]:
    return {name: os.environ[name] for name in _TUNING if name in os.environ}


def _url(port: int) -> str:
    return f"https://{LOOPBACK}:{port}"


def _serving_flags(port: int) -> list[str]:
    return [
        f"--bind-address={LOOPBACK}",
        f"--secure-port={port}",
        "--tls-cert-file=pki/apiserver.crt",
        "--tls-private-key-file=pki/apiserver.key",
        "--profiling=false",
    ]
