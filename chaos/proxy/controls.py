"""`kubeffect`, with a defect in its proxy. The first argument is the build."""

import runpy
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

from chaos.builds import Build
from kubeffect.core.effects import endings
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.reports import Report
from kubeffect.proxy.upstream import Forwarding, NoReply

_send_once: Callable[..., Any] = Forwarding.whole


async def _send_again_for_a_reply(*arguments: Any, **options: Any) -> Any:
    answer = await _send_once(*arguments, **options)
    return await _send_once(*arguments, **options) if isinstance(answer, NoReply) else answer


_DEFECTS = {
    Build.PROXY_RESENDS: mock.patch.object(Forwarding, "whole", _send_again_for_a_reply),
    Build.PROXY_LOST_IS_FAILED: mock.patch.object(
        endings, "of_no_reply", return_value=Report(Reason.NOT_EXECUTED)
    ),
}

if __name__ == "__main__":
    _DEFECTS[Build(sys.argv.pop(1))].start()
    runpy.run_module("kubeffect", run_name="__main__")
