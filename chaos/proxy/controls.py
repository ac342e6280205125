"""`kubeffect`, with a defect in its proxy. The first argument is the build."""

import os
import runpy
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

from chaos.builds import Build
from kubeffect.core.effects import endings
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.reports import Report
from kubeffect.engine.held_claim import HeldClaim
from kubeffect.engine.renewer import Renewer
from kubeffect.proxy.upstream import Forwarding, NoReply

_send_once: Callable[..., Any] = Forwarding.whole


async def _send_again_for_a_reply(*arguments: Any, **options: Any) -> Any:
    answer = await _send_once(*arguments, **options)
    return await _send_once(*arguments, **options) if isinstance(answer, NoReply) else answer


def _exit_at_once(*_: object) -> None:
    """Not a mock, which `signal.signal` would take for the number of SIG_IGN."""
    os._exit(0)


def main(build: Build) -> None:
    if build is Build.PROXY_RESENDS:
        mock.patch.object(Forwarding, "whole", _send_again_for_a_reply).start()
    elif build is Build.PROXY_LOST_IS_FAILED:
        mock.patch.object(endings, "of_no_reply", return_value=Report(Reason.NOT_EXECUTED)).start()
    elif build is Build.PROXY_IGNORES_ITS_LEASE:
        mock.patch("kubeffect.engine.claim.may_execute", return_value=True).start()
        mock.patch.object(HeldClaim, "may_send", return_value=True).start()
        # Or a renewal would race with the send, and the checker allows one that may have won.
        mock.patch.object(Renewer, "start").start()
    elif build is Build.PROXY_STOPS_AT_ONCE:
        mock.patch("uvicorn.Server.handle_exit", _exit_at_once).start()
    runpy.run_module("kubeffect", run_name="__main__")


if __name__ == "__main__":
    main(Build(sys.argv.pop(1)))
