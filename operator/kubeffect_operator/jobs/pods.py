"""The pod that runs a Job's checks."""

import json
from collections.abc import Sequence
from typing import Literal

from kubeffect.api.base import GROUP, Json
from kubeffect.api.observation import (
    BINDING_VARIABLE,
    BINDINGS_VARIABLE,
    DEFAULT_OUTPUT,
    MAX_OBSERVATION_BYTES,
    OUTPUT_VARIABLE,
    STORE_RESULT_VARIABLE,
    VERIFIER_VARIABLE,
    Binding,
)
from kubeffect.api.verifier import (
    VOLUME_VARIABLE,
    Criteria,
    EffectVerifier,
    Resources,
    SecretKeyRef,
    VerifierSpec,
    Volume,
    secret_references,
)
from kubeffect_operator.settings import VerifierPodSettings

LABELS = {"app.kubernetes.io/name": "kubeffect-verifier"}
CONTAINER = "verifier"

_INPUTS = "/var/run/kubeffect"
_VOLUME = "/var/run/kubeffect-volume"
_NO_RESULT = {"name": STORE_RESULT_VARIABLE, "value": "false"}
_ONE_BINDING = {"name": BINDING_VARIABLE, "value": f"{_INPUTS}/binding.json"}
_BINDINGS = {"name": BINDINGS_VARIABLE, "value": f"{_INPUTS}/bindings.json"}
# The kubelet divides this evenly among a pod's containers, also those that say nothing.
_POD_MESSAGE_BYTES = 12 * 1024


def pod_template(
    verifier: EffectVerifier,
    bindings: Sequence[Binding],
    image: str,
    settings: VerifierPodSettings,
    *,
    store_result: bool = True,
) -> Json:
    """A Job's `spec.template`."""
    # Users' text travels in files, because the kubelet expands $(NAME) in env and args.
    spec = verifier.spec if store_result else _without_result(verifier.spec)
    listed = [binding.to_dict() for binding in bindings]
    given: Json = {"binding": next(iter(listed), {})} if spec.pod else {"bindings": listed}
    inputs = given | {"verifier": spec.to_dict()}
    files = [
        {
            "path": f"{name}.json",
            "fieldRef": {"fieldPath": f"metadata.annotations['{GROUP}/{name}']"},
        }
        for name in inputs
    ]
    return {
        "metadata": {
            "labels": settings.pod_labels | LABELS,
            "annotations": settings.pod_annotations
            | {f"{GROUP}/{name}": json.dumps(value) for name, value in inputs.items()},
        },
        "spec": {
            "restartPolicy": "Never",
            # A verifier only reads, so it has nothing to finish.
            "terminationGracePeriodSeconds": 1,
            **_credentials(spec),
            "enableServiceLinks": False,
            **settings.placement(),
            "securityContext": _security_context(spec, settings),
            "containers": [_container(spec, image, settings, store_result)],
            "volumes": [
                {"name": "inputs", "downwardAPI": {"items": files}},
                # In memory, because a client's private key passes through it.
                {"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}},
                *({"name": name, **_volume(volume)} for name, _, volume in _mounts(spec)),
            ],
        },
    }


def takes_many(pod: Json) -> bool:
    """Whether it runs our own program, and not a `pod` verifier's. A template will do."""
    return _has_variable(pod, _BINDINGS)


def bindings_of(pod: Json) -> list[Binding]:
    """For one that `takes_many`."""
    listed = json.loads(pod["metadata"]["annotations"][f"{GROUP}/bindings"])
    return list(map(Binding.model_validate, listed))


def message_room(pod: Json) -> int:
    """How many bytes of the verifier's termination message the kubelet keeps."""
    kinds = ("containers", "initContainers", "ephemeralContainers")
    containers = sum(len(pod["spec"].get(kind, ())) for kind in kinds)
    return min(_POD_MESSAGE_BYTES // containers, MAX_OBSERVATION_BYTES)


def state_of(pod: Json) -> Json:
    """The verifier container's state. Empty until the kubelet has reported one."""
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((status["state"] for status in statuses if status["name"] == CONTAINER), {})


def has_ended(pod: Json) -> bool:
    """A kubelet shows the container's end about a second before the pod's phase follows."""
    phase = pod.get("status", {}).get("phase", "Pending")
    return "terminated" in state_of(pod) or phase not in ("Pending", "Running")


def shows_unwanted_result(pod: Json) -> bool:
    """Whether a user's program gave a result though told not to. Its answer may be cut short."""
    was_told = _has_variable(pod, _NO_RESULT) and not takes_many(pod)
    message = state_of(pod).get("terminated", {}).get("message", "")
    return was_told and ('"result"' in message or message.lstrip()[:1] not in ("", "{"))


def _has_variable(pod: Json, variable: Json) -> bool:
    return any(variable in each.get("env", ()) for each in pod["spec"]["containers"])


def _without_result(spec: VerifierSpec) -> VerifierSpec:
    """A built-in kind then makes no result, so there is none to leak."""
    sources = {kind: source for kind, source in spec if isinstance(source, Criteria)}
    return spec.replace(**{kind: source.replace(result=None) for kind, source in sources.items()})


def _security_context(spec: VerifierSpec, settings: VerifierPodSettings) -> Json:
    """With no user named, it is the platform's or the image's, and the kubelet refuses root."""
    user = spec.pod and spec.pod.run_as_user
    return {
        "seccompProfile": {"type": "RuntimeDefault"},
        **settings.pod_security_context,
        **({"runAsUser": user, "runAsGroup": user} if user else {}),
        "runAsNonRoot": True,
    }


def _resources(spec: VerifierSpec, settings: VerifierPodSettings) -> Json:
    """A request and a limit come from the same place, or the one could exceed the other."""
    own = (spec.pod and spec.pod.resources) or Resources()
    requests, limits = own.requests or {}, own.limits or {}

    def defaults(bound: Literal["requests", "limits"]) -> Json:
        amounts = settings.resources.get(bound, {})
        return {name: amounts[name] for name in amounts if name not in requests | limits}

    return {"requests": defaults("requests") | requests, "limits": defaults("limits") | limits}


def _credentials(spec: VerifierSpec) -> Json:
    """A pod has a token only if its verifier names an account."""
    source = spec.kubernetes or spec.pod
    account = source and source.service_account_name
    pull_secrets = [secret.to_dict() for secret in spec.pod.image_pull_secrets] if spec.pod else []
    return {
        "automountServiceAccountToken": account is not None,
        **({"serviceAccountName": account} if account else {}),
        **({"imagePullSecrets": pull_secrets} if pull_secrets else {}),
    }


def _mounts(spec: VerifierSpec) -> list[tuple[str, str, Volume]]:
    """The name, the mount path and the source of each volume that the verifier asks for."""
    if spec.file:
        return [("records", _VOLUME, spec.file.volume)]
    volumes = spec.pod.volumes if spec.pod else ()
    return [(f"volume-{n}", volume.mount_path, volume) for n, volume in enumerate(volumes)]


def _volume(volume: Volume) -> Json:
    # Field by field, so that nothing which the models do not know reaches a pod.
    if claim := volume.persistent_volume_claim:
        return {"persistentVolumeClaim": {"claimName": claim.claim_name, "readOnly": True}}
    if volume.secret:
        return {"secret": {"secretName": volume.secret.secret_name}}
    assert volume.config_map
    return {"configMap": {"name": volume.config_map.name}}


def _program(spec: VerifierSpec, image: str) -> Json:
    if spec.pod:
        fields = {"image", "command", "args", "env"}
        return spec.pod.model_dump(mode="json", include=fields, exclude_none=True)
    secrets = {reference.variable: reference for reference in secret_references(spec)}
    volume = [{"name": VOLUME_VARIABLE, "value": _VOLUME}] if spec.file else []
    env = [*volume, *map(_secret_variable, secrets.values())]
    return {"image": image, "command": ["kubeffect-verifier"], "env": env}


def _container(
    spec: VerifierSpec, image: str, settings: VerifierPodSettings, store_result: bool
) -> Json:
    program = _program(spec, image)
    return {
        "name": CONTAINER,
        "resources": _resources(spec, settings),
        **program,
        "env": [
            _ONE_BINDING if spec.pod else _BINDINGS,
            {"name": VERIFIER_VARIABLE, "value": f"{_INPUTS}/verifier.json"},
            {"name": OUTPUT_VARIABLE, "value": DEFAULT_OUTPUT},
            *([] if store_result else [_NO_RESULT]),
            *program["env"],
        ],
        "volumeMounts": [
            {"name": "inputs", "mountPath": _INPUTS, "readOnly": True},
            {"name": "tmp", "mountPath": "/tmp"},
            *({"name": name, "mountPath": at, "readOnly": True} for name, at, _ in _mounts(spec)),
        ],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePath": DEFAULT_OUTPUT,
        # Never the logs: they must not be read as a verdict.
        "terminationMessagePolicy": "File",
    }


def _secret_variable(reference: SecretKeyRef) -> Json:
    # Optional, so that the program names a missing Secret at once. Otherwise the pod would hang.
    selector = {"name": reference.name, "key": reference.key, "optional": True}
    return {"name": reference.variable, "valueFrom": {"secretKeyRef": selector}}
