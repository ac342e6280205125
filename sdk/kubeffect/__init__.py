"""Protect outside calls, so that one whose outcome is unknown is never retried blindly.

This is the public API, with `kubeffect.integrations`. Every other module below it is private.
"""

import importlib
from typing import TYPE_CHECKING

from kubeffect.errors import (
    AlreadyCommitted,
    AmbiguousEffect,
    ApprovalRequired,
    ArgumentsMismatch,
    ChangeRefused,
    EffectError,
    EffectInProgress,
    EffectPaused,
    InvalidCall,
    LedgerUnavailable,
    NotExecuted,
    OperatorTimeout,
    PolicyDenied,
    RunRefused,
    RunStopped,
)

if TYPE_CHECKING:
    from kubeffect.api.effect import Attention, State
    from kubeffect.api.observation import Binding
    from kubeffect.api.run import RunOutcome
    from kubeffect.client.attempt import Attempt, current
    from kubeffect.client.call_context import context
    from kubeffect.client.default import protect, run, use
    from kubeffect.client.ledger import Ledger
    from kubeffect.client.records import EffectRecord
    from kubeffect.client.run import Run
    from kubeffect.client.verifier_pod import run_verifier
    from kubeffect.core.verification.judge import Found
    from kubeffect.engine.runs.membership import Halt, outside_runs

__all__ = [
    "AlreadyCommitted",
    "AmbiguousEffect",
    "ApprovalRequired",
    "ArgumentsMismatch",
    "Attempt",
    "Attention",
    "Binding",
    "ChangeRefused",
    "EffectError",
    "EffectInProgress",
    "EffectPaused",
    "EffectRecord",
    "Found",
    "Halt",
    "InvalidCall",
    "Ledger",
    "LedgerUnavailable",
    "NotExecuted",
    "OperatorTimeout",
    "PolicyDenied",
    "Run",
    "RunOutcome",
    "RunRefused",
    "RunStopped",
    "State",
    "context",
    "current",
    "outside_runs",
    "protect",
    "run",
    "run_verifier",
    "use",
]

# These load on first use, so that the command line starts without building every model.
_HOMES = {
    "Attention": "api.effect",
    "State": "api.effect",
    "Binding": "api.observation",
    "Attempt": "client.attempt",
    "current": "client.attempt",
    "context": "client.call_context",
    "protect": "client.default",
    "use": "client.default",
    "run": "client.default",
    "Run": "client.run",
    "RunOutcome": "api.run",
    "Halt": "engine.runs.membership",
    "outside_runs": "engine.runs.membership",
    "Ledger": "client.ledger",
    "EffectRecord": "client.records",
    "run_verifier": "client.verifier_pod",
    "Found": "core.verification.judge",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'kubeffect' has no attribute {name!r}")
        value = globals()[name] = getattr(
            importlib.import_module(f"kubeffect.{_HOMES[name]}"), name
        )
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
