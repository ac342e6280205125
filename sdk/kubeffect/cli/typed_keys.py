"""The checks of a key that comes from a command line, before anything runs under it."""

import re

import click

from kubeffect.core.effects.key_text import objection

_UNEXPANDED = re.compile(r"\$\([A-Za-z_][A-Za-z0-9_]*\)")


def require_expanded(text: str, what: str) -> None:
    if found := _UNEXPANDED.search(text):
        raise click.UsageError(
            f"{what} holds {found[0]}, which Kubernetes leaves as it is when there is no such "
            "variable. Define it under the container's `env`."
        )


def require_usable(text: str, what: str) -> None:
    """For a key, or a part of one."""
    require_expanded(text, what)
    if why := objection(text):
        raise click.UsageError(f"{what} {why}")


def require_key(key: str, what: str = "The key") -> None:
    require_usable(key, what)
    if key.endswith(":"):
        raise click.UsageError(
            f"{what} ends with a colon, as it does when a variable is not set. Set the variable."
        )
