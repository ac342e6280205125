"""One protected call from start to end: claim, execute, report, and confirm a run's step.

`run` and `arun` differ only in how they wait. `arun` gives each blocking step to a thread.
"""

import asyncio
import inspect
import time
from functools import partial
from typing import Any

from kubeffect.client import tracing
from kubeffect.client.executor import Call
from kubeffect.client.in_process_verifier import InProcessVerifier
from kubeffect.client.invocation import Invocation, NextStep, no_thread
from kubeffect.concurrency import NoThread
from kubeffect.core.effects.reports import NEVER_STARTED
from kubeffect.engine import outbox, threads
from kubeffect.engine.claim import too_late
from kubeffect.engine.context import LedgerContext
from kubeffect.engine.permit import Permit, claim_in_thread


def run(context: LedgerContext, call: Call) -> Any:
    invocation = Invocation(context, call)
    with tracing.span(call.intent, invocation.trace):
        try:
            return _run(invocation)
        except BaseException as error:
            if invocation.step is not None:
                invocation.stop_the_run(error)
                invocation.step.member.publish()
            raise


def _run(invocation: Invocation) -> Any:
    deadline = invocation.context.deadline
    while isinstance(claimed := invocation.claim(deadline()), float | InProcessVerifier):
        if isinstance(claimed, InProcessVerifier):
            claimed.settle()
        else:
            time.sleep(claimed)
    if isinstance(claimed, Permit):
        try:
            with invocation.executing(claimed):
                invocation.returned(claimed, invocation.call.execute())
        finally:
            if not invocation.defer_report(claimed):
                invocation.report(claimed)
    while invocation.step and (pause := invocation.step.confirm()) is not None:
        time.sleep(pause)
    return invocation.result(claimed)


async def arun(context: LedgerContext, call: Call) -> Any:
    invocation = Invocation(context, call)
    with tracing.span(call.intent, invocation.trace):
        try:
            return await _arun(invocation)
        except BaseException as error:
            if invocation.step is not None:
                invocation.stop_the_run(error)
                publishing = outbox.detach(invocation.step.member.publish)
                if isinstance(error, Exception):
                    await asyncio.wrap_future(publishing)
            raise


async def _arun(invocation: Invocation) -> Any:
    try:
        while isinstance(claimed := await _claim(invocation), float | InProcessVerifier):
            if isinstance(claimed, InProcessVerifier):
                await claimed.asettle()
            else:
                await threads.sleep(claimed)
    except NoThread:
        error = no_thread(invocation.call)
        error.agent_outcome = "not_sure_if_saved"  # Its record may not have been read.
        raise error from None
    if isinstance(claimed, Permit):
        await _execute(invocation, claimed)
    while invocation.step and (pause := await threads.in_thread(invocation.step.confirm)):
        await threads.sleep(pause)
    return invocation.result(claimed)


async def _claim(invocation: Invocation) -> NextStep:
    deadline = invocation.context.deadline()  # Now, so that the wait for a thread counts.
    return await claim_in_thread(partial(invocation.claim, deadline))


async def _execute(invocation: Invocation, held: Permit) -> None:
    if not held.may_send():  # The loop was busy for longer than the lease could be kept.
        await outbox.wait_for(partial(held.finish, NEVER_STARTED))
        raise too_late(held.subject)
    may_wait = True
    try:
        with invocation.executing(held):
            result = invocation.call.execute()
            invocation.returned(held, await result if inspect.isawaitable(result) else result)
    except GeneratorExit:
        may_wait = False  # A coroutine that is being closed may not wait for anything.
        raise
    finally:
        if not may_wait:
            outbox.detach(partial(invocation.report, held))
        elif not invocation.defer_report(held):
            await outbox.wait_for(partial(invocation.report, held))
