"""Turns a verifier pod's container into a command for this machine."""

import os
import re
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path

from kubeffect.api.base import Json
from kubeffect.files import write_private
from kubeffect.local import kubeconfig
from kubeffect.local.node.sources import CannotStartContainer, PodSources, unsupported

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_TMP = "/tmp"
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
# The operator gives a verifier's pod none of these.
_UNSUPPORTED = {"initContainers", "activeDeadlineSeconds", "envFrom", "workingDir", "subPath"}


@dataclass(frozen=True)
class Launch:
    command: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    working_directory: Path
    termination_message: Path


def prepare(sources: PodSources, home: Path) -> Launch:
    """Write the pod's files under `home`. Raises `CannotStartContainer`."""
    spec = sources.pod["spec"]
    container, *others = spec["containers"]
    mounts = container.get("volumeMounts", ())
    if fields := _UNSUPPORTED & set(spec).union(container, *mounts):
        raise unsupported(", ".join(sorted(fields)))
    if others:
        raise unsupported("a second container")
    if not container.get("command"):
        raise CannotStartContainer(
            "the stand-in node has no image to take an entrypoint from: set command"
        )
    volumes = {
        volume["name"]: sources.volume(volume, home / "volumes" / volume["name"])
        for volume in spec.get("volumes", ())
    }
    places = {mount["mountPath"]: volumes[mount["name"]] for mount in mounts}
    launch = launch_of(container, sources.value, places, home)
    launch.env.setdefault("HOSTNAME", sources.pod["metadata"]["name"])
    if account := places.get(_ACCOUNT):  # Its files are not where clients look for them.
        server, token = sources.client.config.server, {"tokenFile": str(account / "token")}
        cluster = {"server": server, "certificate-authority": str(account / "ca.crt")}
        path = kubeconfig.write(home / "kubeconfig", cluster, "pod", token, sources.namespace)
        launch.env.setdefault("KUBECONFIG", str(path))
    return launch


def launch_of(
    container: Json, value_from: Callable[[Json], str | None], mounts: dict[str, Path], home: Path
) -> Launch:
    """`mounts` says where on this machine each mount path is."""
    variables: dict[str, str] = {}
    for entry in container.get("env", ()):
        if "valueFrom" not in entry:
            variables[entry["name"]] = _expand(entry.get("value", ""), variables)
        elif (value := value_from(entry["valueFrom"])) is not None:
            variables[entry["name"]] = value
    message, scratch = write_private(home / "termination-log", ""), home / "scratch"
    scratch.mkdir(exist_ok=True)
    places = {container["terminationMessagePath"]: message, **mounts}
    env = {
        "HOME": str(scratch),
        "TMPDIR": str(places.get(_TMP, scratch)),
        **{name: _relocate(value, places) for name, value in variables.items()},
    }
    env["PATH"] = os.pathsep.join([str(_console_scripts()), env.get("PATH", _SYSTEM_PATH)])
    words = [*container["command"], *container.get("args", ())]
    command = [_relocate(_expand(word, variables), places) for word in words]
    return Launch(command, env, scratch, message)


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """As a kubelet does: `$$` is a dollar sign, and an unknown `$(NAME)` stays as it is."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda found: "$" if found[1] is None else variables.get(found[1], found[0]),
        text,
    )


def _relocate(text: str, places: Mapping[str, Path]) -> str:
    """With no mounts, a path into a volume has to name where that volume really is."""
    for mount in sorted(places, key=len, reverse=True):
        if text == mount or text.startswith(f"{mount}/"):
            stays = mount == _TMP and _exists_in_tmp(text)
            return text if stays else f"{places[mount]}{text.removeprefix(mount)}"
    return text


def _exists_in_tmp(text: str) -> bool:
    """The pod's /tmp starts empty, so what this machine has there stands for the image's files."""
    top = text.removeprefix(_TMP).lstrip("/").partition("/")[0]
    # It may be a list of paths, as in PATH.
    return any(name and os.path.lexists(f"{_TMP}/{name}") for name in (top, top.partition(":")[0]))


def _console_scripts() -> Path:
    # After `pip install --user`, they are not beside the interpreter.
    for distribution in distributions(name="kubeffect"):
        for file in distribution.files or ():
            if file.name == "kubeffect-verifier":
                return Path(file.locate()).resolve().parent
    return Path(sysconfig.get_path("scripts"))
