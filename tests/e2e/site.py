"""A namespace on the real kubelet, and the pods that tests run in it."""

import json
from pathlib import Path

from examples.proxy.local import fake_stripe
from tests.e2e.programs.serving import PORT
from tests.support import provider
from tests.support.space import Space
from tests.support.waiting import eventually

_PROGRAMS = [
    *Path(__file__).with_name("programs").glob("*.py"),
    *(Path(each.__file__) for each in (provider, fake_stripe)),
]


class Site(Space):
    """A `Space` that can run pods. Each has `programs/` in its working directory."""

    def __init__(self, release, directory):
        super().__init__(release.cluster, directory)
        self.image = release.image
        self.create("ConfigMap", "programs", data={p.name: p.read_text() for p in _PROGRAMS})

    def close(self):
        self.kubectl("delete", "namespace", self.name, "--wait=false", "--ignore-not-found")

    def create(self, kind, name, api="v1", **fields):
        manifest = {"apiVersion": api, "kind": kind, "metadata": {"name": name}, **fields}
        self.kubectl("create", "--filename=-", stdin=json.dumps(manifest))

    def pod_spec(self, *command, role="nobody", env=None, **container):
        """Runs `command` in the image, under the restricted standard and the role's account."""
        self.kubeconfig(role)
        return {
            "serviceAccountName": role,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": [
                {"name": "programs", "configMap": {"name": "programs"}},
                {"name": "tmp", "emptyDir": {}},
            ],
            "containers": [
                {
                    "name": "main",
                    "image": self.image,
                    "command": command,
                    "env": [{"name": name, "value": value} for name, value in (env or {}).items()],
                    "workingDir": "/programs",
                    "volumeMounts": [
                        {"name": "programs", "mountPath": "/programs"},
                        {"name": "tmp", "mountPath": "/tmp"},
                    ],
                    "securityContext": {
                        "allowPrivilegeEscalation": False,
                        "readOnlyRootFilesystem": True,
                        "capabilities": {"drop": ["ALL"]},
                    },
                    **container,
                }
            ],
        }

    def serve(self, name, *command, port=PORT, **options):
        """Starts a pod, and returns its address once `port` is open. There may be no DNS."""
        probe = {"tcpSocket": {"port": port}, "periodSeconds": 1}
        self.create("Pod", name, spec=self.pod_spec(*command, readinessProbe=probe, **options))

        def ready():
            status = self.admin.request("GET", self.path("pods", name, "/api/v1"))["status"]
            assert status["phase"] in ("Pending", "Running"), self.logs(name)
            return status.get("containerStatuses", [{}])[0].get("ready") and status["podIP"]

        return eventually(ready, 120)

    def post(self, pod, **body):
        """Asks a pod that runs `serving.serve`."""
        return self.admin.request(
            "POST", f"{self.path('pods', pod, '/api/v1')}:{PORT}/proxy/", body
        )

    def job(self, name, pod_spec, **spec):
        self.create("Job", name, "batch/v1", spec={"template": {"spec": pod_spec}, **spec})

    def pods(self, job, phase=None):
        query = {"labelSelector": f"batch.kubernetes.io/job-name={job}"}
        found = self.admin.items(self.path("pods", root="/api/v1"), query)
        return [p["metadata"]["name"] for p in found if phase in (None, p["status"]["phase"])]

    def logs(self, pod):
        """Empty until its container has started."""
        return self.kubectl("logs", pod, check=False).stdout

    def execute(self, pod, *command, **options):
        return self.kubectl("exec", "--stdin", pod, "--", *command, **options)
