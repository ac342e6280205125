"""The log of a command that serves other programs."""

import logging

from kubeffect.engine.unclaimed import seed_log


def log_to_stderr(command: str) -> None:
    logging.basicConfig(format=f"kubeffect {command}: %(message)s")
    logging.getLogger("kubeffect").setLevel(logging.INFO)
    # With no prefix, so that `seed` can read these lines.
    seed_log.addHandler(logging.StreamHandler())
    seed_log.propagate = False
