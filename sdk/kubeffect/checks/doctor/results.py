"""What a check looks at, and what it answers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from kubeffect.api.policy import EffectPolicy
from kubeffect.store.kubernetes.store import KubernetesStore


@dataclass
class DoctorContext:
    store: KubernetesStore
    namespace: str
    program: str = "kubeffect"
    """What a suggested command starts with."""

    @cached_property
    def policies(self) -> list[EffectPolicy]:
        return self.store.policy_source.policies(self.namespace)


@dataclass(frozen=True)
class CheckResult:
    status: Literal["ok", "warning", "problem", "not checked"]
    message: str
    fix: str | None = None


def ok(message: str) -> CheckResult:
    return CheckResult("ok", message)


def problem(message: str, fix: str) -> CheckResult:
    return CheckResult("problem", message, fix)


def warning(message: str, fix: str) -> CheckResult:
    """It may be meant, so it does not fail the command."""
    return CheckResult("warning", message, fix)


def not_checked(why: str) -> CheckResult:
    return CheckResult("not checked", why)
