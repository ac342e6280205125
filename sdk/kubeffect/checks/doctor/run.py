"""Runs every check. None of them stores anything."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from kubeffect.api.policy import EffectPolicy
from kubeffect.checks.doctor import cluster, namespace, records
from kubeffect.checks.doctor.results import CheckResult, DoctorContext, not_checked, problem
from kubeffect.errors import SetupError
from kubeffect.store.errors import StoreError
from kubeffect.store.kubernetes.client import Client
from kubeffect.store.kubernetes.errors import ApiError
from kubeffect.store.kubernetes.store import KubernetesStore
from kubeffect.store.target import Target

CheckFunction = Callable[[DoctorContext], Iterator[CheckResult]]

_CHECKS: dict[str, CheckFunction] = {
    "Version": cluster.version,
    "CRDs": cluster.definitions,
    "Admission": cluster.admission,
    "Storage": cluster.storage,
    "Operator": namespace.operator,
    "Permissions": namespace.permissions,
    "Policies": namespace.policies,
    "Records": records.check,
    "Clock": cluster.clock,
    "Capacity": namespace.capacity,
}
_FOR_EACH_NAMESPACE = {"Operator", "Permissions", "Policies", "Records"}


class DoctorRow(NamedTuple):
    check: str
    namespace: str | None
    """Only where the check ran for each namespace."""
    result: CheckResult


def run_checks(
    target: Target, chosen: str | None, *, everywhere: bool, program: str
) -> Iterator[DoctorRow]:
    """In the `chosen` namespace or the context's, or else in each that has a policy."""
    store = KubernetesStore(Client(target))
    store.user()  # With no cluster or no credentials, one error says it all.
    names = (everywhere and _with_a_policy(store)) or [chosen or store.default_namespace]
    contexts = [DoctorContext(store, name, program) for name in names]
    for name, check in _CHECKS.items():
        is_for_each = everywhere and name in _FOR_EACH_NAMESPACE
        for context in contexts if is_for_each else contexts[:1]:
            for result in _run(check, context):
                yield DoctorRow(name, context.namespace if is_for_each else None, result)


def _with_a_policy(store: KubernetesStore) -> list[str]:
    try:
        return sorted({each["metadata"]["namespace"] for each in store.export(EffectPolicy, None)})
    except StoreError as error:
        raise SetupError(str(error.diagnose(None, "kubeffect-viewer"))) from None


def _run(check: CheckFunction, context: DoctorContext) -> Iterator[CheckResult]:
    try:
        yield from check(context)
    except StoreError as error:
        status = error.status if isinstance(error, ApiError) else None
        if status == 403:
            yield not_checked(str(error))
        elif status == 404 and not error.lacks_namespace:
            yield not_checked("It needs the CRDs.")
        else:
            why = error.diagnose(context.namespace)
            yield problem(why.message, why.command)
