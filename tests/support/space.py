"""A namespace of one's own on the real API server, with an account for each role."""

import os
import secrets
import subprocess
import sys

import yaml

import kubeffect
from kubeffect.api.base import API_VERSION
from kubeffect.core.effects.keys import effect_name
from kubeffect.store.kubernetes.client import MERGE_PATCH, Client, path_of
from kubeffect.store.kubernetes.errors import ApiError
from kubeffect.store.kubernetes.paths import ROOT
from kubeffect.store.kubernetes.store import KubernetesStore
from tests.support.operator import Operator
from tests.support.waiting import eventually

RBAC = "/apis/rbac.authorization.k8s.io/v1"


class Space:
    """A role is `executor`, `resolver`, ...; `executor-2` is another account with the same role.

    `None` is the administrator, and `nobody` has no role.
    """

    has_rows = False

    def __init__(self, cluster, directory):
        self.cluster = cluster
        self.directory = directory
        self.name = f"t-{secrets.token_hex(4)}"
        self.admin = Client.connect(cluster.kubeconfig)
        self.operators = []
        self._patchers = {}  # A new client costs more than its request.
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        namespace = {"metadata": {"name": self.name, "labels": labels}}
        self.admin.request("POST", "/api/v1/namespaces", namespace)

    def close(self):
        for operator in self.operators:
            operator.kill()

    def path(self, plural, name=None, root=ROOT):
        return path_of(root, self.name, plural, name)

    def user(self, role):
        return f"system:serviceaccount:{self.name}:{role}"

    def kubeconfig(self, role):
        if role is None:
            return self.cluster.kubeconfig
        path = self.directory / f"{role}.kubeconfig"
        if not path.exists():
            accounts = self.path("serviceaccounts", root="/api/v1")
            self.admin.request("POST", accounts, {"metadata": {"name": role}})
            if role != "nobody":
                self.grant(role, role.partition("-")[0])
            self.cluster.control_plane.kubeconfig_for(self.name, role, path)
        return path

    def grant(self, account, role):
        role_ref = {"kind": "ClusterRole", "name": f"kubeffect-{role}"}
        binding = {
            "metadata": {"name": f"{account}-{role}"},
            "roleRef": role_ref,
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": self.name}],
        }
        self.admin.request("POST", self.path("rolebindings", root=RBAC), binding)
        rules = self.admin.request("GET", f"{RBAC}/clusterroles/kubeffect-{role}")["rules"]
        rule = [rule for rule in rules if "effects" in rule["resources"]][-1]
        eventually(lambda: all(self._may(account, verb) for verb in rule["verbs"]))

    def _may(self, account, verb):
        where = {"namespace": self.name, "group": "kubeffect.io", "resource": "effects"}
        review = {
            "spec": {"user": self.user(account), "resourceAttributes": where | {"verb": verb}}
        }
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return self.admin.request("POST", path, review)["status"]["allowed"]

    def client(self, role):
        return Client.connect(self.kubeconfig(role))

    def store(self, role):
        return KubernetesStore(self.client(role))

    def ledger(self, role="executor", via=None, **options):
        kubeconfig = via.kubeconfig(self.kubeconfig(role)) if via else self.kubeconfig(role)
        return kubeffect.Ledger(kubeconfig=kubeconfig, **options)

    def environment(self, role="executor"):
        chosen = {"KUBECONFIG": str(self.kubeconfig(role)), "KUBEFFECT_NAMESPACE": self.name}
        return os.environ | chosen | {"KUBECACHEDIR": str(self.cluster.directory / "cache")}

    def run(self, *command, role=None, stdin="", check=True):
        done = subprocess.run(
            command, input=stdin, env=self.environment(role), capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def kubectl(self, *arguments, **options):
        return self.run(self.cluster.kubectl, "-n", self.name, *arguments, **options)

    def kubeffect(self, *arguments, **options):
        return self.run(sys.executable, "-m", "kubeffect", *arguments, **options)

    def apply(self, kind, name, spec):
        plural = {"EffectPolicy": "effectpolicies", "EffectVerifier": "effectverifiers"}[kind]
        body = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}
        query = {"fieldManager": "test", "force": "true"}
        return self.admin.request(
            "PATCH", self.path(plural, name), body, query, "application/apply-patch+yaml"
        )

    def policy(self, name="default", **spec):
        return self.apply("EffectPolicy", name, {"actions": ["*"], **spec})

    def verifier(self, provider, name="refunds", http=None, **spec):
        """Reads the test provider. The policy must record `payment` and `amount`."""
        source = yaml.safe_load(f"""
            url: "{provider.url}/refunds?payment={{payment}}"
            records: body.data
            complete: status == 200
            match: record.amount == args.amount
            result: record
            finalityRef: body.rejection
        """)
        fields = {k: v for k, v in (source | (http or {})).items() if v is not None}
        spec = {"strength": "IndependentSystem", "http": fields, **spec}
        return self.apply("EffectVerifier", name, spec)

    def effect(self, key):
        """The stored object, or None."""
        try:
            return self.admin.request("GET", self.path("effects", effect_name(key)))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def status(self, key):
        return (self.effect(key) or {}).get("status", {})

    def patch(self, key, patch, role):
        path = self.path("effects", effect_name(key))
        if role not in self._patchers:
            self._patchers[role] = self.client(role)
        return self._patchers[role].request("PATCH", path, patch, content_type=MERGE_PATCH)

    def put(self, effect):
        """Plain JSON in any state, as the administrator."""
        self.admin.request("POST", self.path("effects"), effect)

    def overwrite(self, key, patch, role):
        """Writes the record itself, which for a row is not the same as a `patch` of its mirror."""
        self.patch(key, patch, role)

    def delete(self, key):
        self.admin.request("DELETE", self.path("effects", effect_name(key)))

    def ask(self, key, role="resolver"):
        """Sets the reconcile annotation, and returns its value."""
        request = secrets.token_hex(4)
        self.patch(key, {"metadata": {"annotations": {"kubeffect.io/reconcile": request}}}, role)
        return request

    def answer(self, key, request):
        def answered():
            answer = self.status(key).get("lastHandledReconcile", {})
            return answer.get("request") == request and answer

        return eventually(answered)

    def reconcile(self, key):
        return self.answer(key, self.ask(key))

    def propose(self, key, outcome, role="resolver", **fields):
        resolution = {"attempt": 1, "outcome": outcome, "by": self.user(role), "reason": "looked"}
        self.patch(key, {"spec": {"resolution": resolution | fields}}, role)

    def resolve(self, key, outcome, **fields):
        """Returns the status, once the operator has recorded or rejected it."""
        self.propose(key, outcome, **fields)
        eventually(lambda: "resolution" not in self.effect(key)["spec"])
        return self.status(key)

    def events(self, key, reason):
        selector = {"fieldSelector": f"involvedObject.name={effect_name(key)},reason={reason}"}
        return list(self.admin.items(self.path("events", root="/api/v1"), selector))

    def jobs(self):
        return list(self.admin.items(self.path("jobs", root="/apis/batch/v1")))

    def start_operator(self, *flags, via=None):
        """The real program, under the operator's role, for this namespace alone."""
        kubeconfig = self.kubeconfig("operator")
        log = self.directory / f"operator-{len(self.operators)}.log"
        operator = Operator(
            via.kubeconfig(kubeconfig) if via else kubeconfig, self.name, log, flags
        )
        self.operators.append(operator)
        operator.wait_until_ready()
        return operator
