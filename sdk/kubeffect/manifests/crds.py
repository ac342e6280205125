"""The CustomResourceDefinitions."""

from kubeffect.api.base import GROUP, VERSION, Json, Resource
from kubeffect.api.effect import Effect
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.run import EffectRun
from kubeffect.api.verifier import EffectVerifier
from kubeffect.manifests import effect_rules, run_rules
from kubeffect.manifests.schema import structural_schema


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path, **({"priority": 1} if wide else {})}


def _crd(kind: type[Resource], schema: Json, columns: list[Json], **version: object) -> Json:
    age = _column("Age", ".metadata.creationTimestamp", "date")
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "conversion": {"strategy": "None"},
            "names": {
                "kind": kind.__name__,
                "listKind": f"{kind.__name__}List",
                "plural": kind.plural,
                "singular": kind.__name__.lower(),
                "categories": ["kubeffect"],
            },
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "additionalPrinterColumns": [*columns, age],
                    **version,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def _with_readiness(kind: type[Resource], columns: list[Json]) -> Json:
    ready = '.status.conditions[?(@.type=="Ready")]'
    readiness = [
        _column("Ready", f"{ready}.status"),
        _column("Reason", f"{ready}.reason"),
        _column("Message", f"{ready}.message", wide=True),
    ]
    return _crd(kind, structural_schema(kind), columns + readiness, subresources={"status": {}})


def _effect() -> Json:
    schema = structural_schema(Effect)
    schema["x-kubernetes-validations"] = [effect_rules.validation()]
    # Each has one writer at a time, and tracking who owns its every field would slow each claim.
    fields = schema["properties"]
    for whole in (fields["status"], fields["spec"]["properties"]["attempt"]):
        whole["x-kubernetes-map-type"] = "atomic"
    columns = [
        _column("Action", ".spec.action"),
        _column("Key", ".spec.key"),
        _column("State", ".status.state"),
        _column("Attempt", ".spec.attempt.number", "integer"),
        _column("Attention", ".status.attention"),
        _column("Verdict", ".status.lastHandledReconcile.verdict", wide=True),
        _column("Host", ".spec.attempt.host", wide=True),
    ]
    # Eight is the API server's limit.
    selectable = (
        *(".status.state", ".status.attention", ".status.ready.acknowledged"),
        *(".spec.action", ".spec.key"),
        *(".spec.attempt.compensates", ".spec.attempt.idempotencyKey", ".spec.attempt.number"),
    )
    # No status subresource, so that a claim is one atomic write.
    return _crd(Effect, schema, columns, selectableFields=[{"jsonPath": p} for p in selectable])


def _policy() -> Json:
    columns = [
        _column("Actions", ".spec.actions"),
        _column("Mode", ".spec.mode"),
        _column("Doubts", ".status.doubts", "integer"),
        _column("Paused", '.status.conditions[?(@.type=="Paused")].reason'),
        _column("Lease", ".spec.lease"),
        _column("Verifier", ".spec.verification.verifier"),
        _column("Retain", ".spec.retain", wide=True),
    ]
    return _with_readiness(EffectPolicy, columns)


def _verifier() -> Json:
    columns = [
        _column("Strength", ".spec.strength"),
        _column("Final-After", ".spec.absenceIsFinalAfter"),
    ]
    return _with_readiness(EffectVerifier, columns)


def _run() -> Json:
    schema = structural_schema(EffectRun) | {"x-kubernetes-validations": run_rules.validations()}
    outcome = ".status.outcome.transactionOutcome"
    columns = [
        _column("Key", ".spec.key"),
        _column("Profile", ".spec.profile"),
        _column("Phase", ".status.phase"),
        _column("Outcome", outcome),
        _column("Reason", ".status.outcome.reason"),
        _column("Attempt", ".spec.attempt.number", "integer"),
        _column("Agent", ".status.outcome.agentOutcome", wide=True),
        _column("Host", ".spec.attempt.host", wide=True),
    ]
    selectable = (".spec.key", ".status.phase", outcome)
    # No status subresource, so that a start is one atomic write.
    return _crd(EffectRun, schema, columns, selectableFields=[{"jsonPath": p} for p in selectable])


def crds() -> list[Json]:
    return [_effect(), _policy(), _verifier(), _run()]
