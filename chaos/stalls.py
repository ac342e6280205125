"""Notices when this process stands still, as under SIGSTOP or on a machine that is too busy."""

import asyncio
import math
import time

TICK_SECONDS, STALL_SECONDS = 0.1, 0.5


class Stalls:
    def __init__(self) -> None:
        self._ticked_at, self._ended_at = time.monotonic(), -math.inf

    def watch_threads(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            self._tick()

    async def watch_loop(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._tick()

    def _tick(self) -> None:
        if (now := time.monotonic()) - self._ticked_at > STALL_SECONDS:
            self._ended_at = now
        self._ticked_at = now

    def any_within(self, seconds: float) -> bool:
        now = time.monotonic()
        return now - self._ticked_at > STALL_SECONDS or now - self._ended_at < seconds
