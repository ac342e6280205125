"""What a fault can reach on the PostgreSQL store."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from chaos.postgres.relay import DatabaseRelay
from chaos.postgres.site import RowSite
from chaos.scene import Scene
from kubeffect.store.errors import StoreError

T = TypeVar("T")


@dataclass(kw_only=True)
class RowScene(Scene):
    """Workers and proxies ask the API server nothing, so `workers_path` is the person's."""

    rows: RowSite
    workers_database: DatabaseRelay
    operator_database: DatabaseRelay
    directory: Path
    seeds_after_a_loss: bool


async def patiently(ask: Callable[[], T]) -> T:
    """Other faults may have taken the cluster or the database away for now."""
    while True:
        try:
            return await asyncio.to_thread(ask)
        except StoreError:
            await asyncio.sleep(0.5)
