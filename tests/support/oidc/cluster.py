"""A cluster that trusts the provider, and whose audit log says who each request ran as."""

import json
import secrets

import yaml

from kubeffect.local.cluster import LocalCluster
from kubeffect.store.kubernetes.client import Client
from kubeffect.store.kubernetes.errors import ignoring
from tests.support.oidc.provider import CLIENT
from tests.support.space import RBAC
from tests.support.waiting import eventually

SERVER_NAMES = ("inbox", "system:serviceaccount:default:inbox")
"""Those of the certificate and of the token in `server_kubeconfig`."""

_OTHERS = ["admin", "system:apiserver", "system:kube-controller-manager"]
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],  # That is before any impersonation.
    "rules": [
        {"level": "Metadata", "users": list(SERVER_NAMES)},
        {"level": "Metadata", "nonResourceURLs": ["/marker/*"]},
        {"level": "None", "users": _OTHERS},
        {"level": "None", "userGroups": ["system:serviceaccounts"]},
        {"level": "Metadata"},
    ],
}


class TrustingCluster(LocalCluster):
    """A person's name is their token's `email`, with no prefix, and their groups its `groups`."""

    def __init__(self, directory, provider):
        super().__init__(directory)
        self.provider = provider
        self.server_kubeconfig = provider.directory / "server.kubeconfig"
        """An administrator's twice over, so that a request made as the inbox would succeed."""
        self._audit_log = provider.directory / "audit.jsonl"
        (policy := provider.directory / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))
        self.control_plane.api_server_flags = [
            f"--oidc-issuer-url={provider.issuer}",
            f"--oidc-client-id={CLIENT}",
            f"--oidc-ca-file={provider.ca_file}",
            "--oidc-username-claim=email",
            "--oidc-groups-claim=groups",
            f"--client-ca-file={provider.ca_file}",
            f"--audit-policy-file={policy}",
            f"--audit-log-path={self._audit_log}",
        ]

    def start(self):
        self.up(operator=False)
        self.admin, account = Client.connect(self.kubeconfig), {"metadata": {"name": "inbox"}}
        with ignoring(409):
            self.admin.request("POST", "/api/v1/namespaces/default/serviceaccounts", account)
            self.bind(SERVER_NAMES[1], "cluster-admin", None)
        file = self.control_plane.kubeconfig_for("default", "inbox", self.server_kubeconfig)
        config, pem = (
            yaml.safe_load(file.read_text()),
            self.provider.directory / "administrator.pem",
        )
        config["users"][0]["user"] |= {"client-certificate": str(pem), "client-key": str(pem)}
        file.write_text(yaml.safe_dump(config))

    def bind(self, name, role, namespace, kind="User"):
        """Returns once it is in force, with a function that takes it back."""
        path = f"namespaces/{namespace}/rolebindings" if namespace else "clusterrolebindings"
        binding = {
            "metadata": {"name": (binding_name := f"person-{secrets.token_hex(4)}")},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": kind, "name": name}],
        }
        self.admin.request("POST", f"{RBAC}/{path}", binding)
        verb = {"kubeffect-resolver": "resolve", "kubeffect-approver": "approve"}.get(role, "list")
        what = {"namespace": namespace, "group": "kubeffect.io", "resource": "effects"}
        who = {"user": name} if kind == "User" else {"groups": [name]}
        review = {"spec": who | {"resourceAttributes": what | {"verb": verb}}}

        def is_allowed():
            reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
            return self.admin.request("POST", reviews, review)["status"]["allowed"]

        def unbind():
            self.admin.request("DELETE", f"{RBAC}/{path}/{binding_name}")
            eventually(lambda: not is_allowed())

        eventually(is_allowed)
        return unbind

    def audit(self):
        """Returns a function that gives the requests made since, by people and by the inbox."""
        start = self._audit_log.stat().st_size

        def requests():
            marker = f"/marker/{secrets.token_hex(8)}"
            with ignoring(404):
                self.admin.request("GET", marker)

            def lines_before_marker():
                with self._audit_log.open() as log:
                    log.seek(start)
                    before, found, _ = log.read().partition(marker)
                return found and before.split("\n")

            events = map(json.loads, eventually(lines_before_marker)[:-1])
            return [
                event | {"as": event.get("impersonatedUser", event["user"]).get("username")}
                for event in events
                if not event["requestURI"].startswith("/marker/")
            ]

        return requests
