"""What the cluster lets a person do. It speaks for rows too, which know only a role."""

import shlex
from typing import cast

from kubeffect.api.base import Resource
from kubeffect.api.effect import Effect
from kubeffect.engine.context import LedgerContext
from kubeffect.store.errors import Diagnosis, StoreError
from kubeffect.store.protocol import Authorizer

_ROLES = {"resolve": "resolver", "reconcile": "resolver", "approve": "approver"}


class NotAllowed(StoreError):
    is_refusal = True

    def __init__(self, user: str, verb: str, namespace: str | None) -> None:
        where = f"the namespace {namespace}" if namespace else "all namespaces"
        super().__init__(f"{user} may not {verb} Effects in {where}")
        binding = f"rolebinding -n {namespace}" if namespace else "clusterrolebinding"
        role = f"kubeffect-{_ROLES.get(verb, 'viewer')}"
        subject = f"--user={shlex.quote(user)}"
        self._fix = f"kubectl create {binding} {role} --clusterrole={role} {subject}"

    def diagnose(
        self, namespace: str | None = None, role: str | None = None, user: str | None = None
    ) -> Diagnosis:
        return Diagnosis("Forbidden", f"{self}. An administrator can grant that.", self._fix)


def may(
    ledger: LedgerContext, verb: str, namespace: str | None, kind: type[Resource] = Effect
) -> bool:
    """No namespace means all of them."""
    return cast(Authorizer, ledger.store.cluster).may(verb, kind, namespace)


def require(ledger: LedgerContext, verb: str, namespace: str | None) -> None:
    if not may(ledger, verb, namespace):
        raise NotAllowed(ledger.cluster_user(), verb, namespace)
