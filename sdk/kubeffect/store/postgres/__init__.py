"""Effects as rows of a PostgreSQL database. It needs the extra `postgres`.

The operator loads much of this with no database. Those modules import `Database` only as a type,
since it brings the driver.
"""

from datetime import timedelta
from typing import Literal

POLICY_COPY_LASTS = timedelta(hours=1)
"""By default, for how long after it was last confirmed."""

Phase = Literal["Opening", "Open", "Closing", "Closed"]
Argument = str | int | list[str] | None
Row = list[str | None]
