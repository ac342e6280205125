"""Which cluster a user chose, and as whom. Nothing here connects."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from kubeffect.core.messages.cluster_flags import ClusterFlags

DATABASE_VARIABLE = "KUBEFFECT_DATABASE_URL"
_FLAGS_VARIABLE = "KUBEFFECT_CLUSTER_FLAGS"


@dataclass(frozen=True)
class Bearer:
    """A person whose own token is sent, in place of all that this process could sign in with."""

    token: Callable[[], str]
    """It is asked again whenever the API server refuses the last."""


@dataclass(frozen=True)
class Impersonated:
    """A person whom this process impersonates, with these groups and no other."""

    user: str
    groups: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.user.strip():
            raise ValueError("With no name, a request would run as this process.")


Person = Bearer | Impersonated


@dataclass(frozen=True)
class Target:
    """What a user may choose, as with kubectl's flags."""

    kubeconfig: str | os.PathLike[str] | None = None
    context: str | None = None
    as_user: str | None = None
    as_groups: tuple[str, ...] = ()
    database: str | None = field(default=None, repr=False)
    """Its URL. `None` leaves that to the environment, and an empty one means no database."""
    person: Person | None = field(default=None, repr=False)
    """For a server: whom the API server is to see in its place."""

    @property
    def database_url(self) -> str | None:
        """It may hold a password."""
        url = os.environ.get(DATABASE_VARIABLE) if self.database is None else self.database
        return url or None

    @property
    def flags(self) -> ClusterFlags:
        """With absolute paths, since a suggested command may be run in another directory."""
        given = _paths(self.kubeconfig) if self.kubeconfig else ()
        flags = ClusterFlags(tuple(str(path.absolute()) for path in given), self.context)
        if not (given or self.context):
            flags = _inherited_flags() or flags
        return replace(flags, has_database=self.database_url is not None)


def _inherited_flags() -> ClusterFlags | None:
    """Those of a parent such as `kubeffect run`, unless KUBECONFIG has been changed since."""
    with suppress(KeyError, TypeError, ValueError):
        kubeconfig, given, context = json.loads(os.environ[_FLAGS_VARIABLE])
        if kubeconfig == os.environ["KUBECONFIG"]:
            return ClusterFlags(tuple(given), context)
    return None


@contextmanager
def environment(target: Target) -> Iterator[dict[str, str]]:
    """The variables under which a child process, kubectl included, finds the same cluster."""

    def variables(*files: str) -> dict[str, str]:
        kubeconfig, flags = os.pathsep.join(files), target.flags
        handed_on = json.dumps([kubeconfig, flags.kubeconfigs, flags.context])
        return {"KUBECONFIG": kubeconfig, _FLAGS_VARIABLE: handed_on}

    paths = [str(Path(path).absolute()) for path in kubeconfig_files(target)]
    if not (target.context and paths):
        yield variables(*paths) if target.kubeconfig and paths else {}
        return
    # No variable names a context, but the first file to name one wins.
    with tempfile.NamedTemporaryFile("w", prefix="kubeffect-", suffix=".json") as first:
        json.dump({"apiVersion": "v1", "kind": "Config", "current-context": target.context}, first)
        first.flush()
        yield variables(first.name, *paths)


def kubeconfig_path(target: Target) -> str | os.PathLike[str]:
    return target.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"


def _paths(chosen: str | os.PathLike[str]) -> list[Path]:
    return [Path(path).expanduser() for path in os.fspath(chosen).split(os.pathsep) if path]


def kubeconfig_files(target: Target) -> list[str]:
    return [str(path) for path in _paths(kubeconfig_path(target)) if path.exists()]
