"""Several kubeconfig files as one, by kubectl's rule: the first file to set something wins.

The Python client's own merger takes the last `current-context`, which can be another ledger.
"""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

import kubernetes.client.models
import yaml
from kubernetes.config.kube_config import ConfigException, ConfigNode, KubeConfigLoader

from kubeffect.api.base import Json
from kubeffect.store.kubernetes import credentials
from kubeffect.store.kubernetes.credentials import CredentialSource

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_RENEWED_BY_US = ("auth-provider", "exec", "tokenFile")

# freezegun loads all that `dir` lists in every module, and the client's lazy models then fail to
# build. Without this, `freeze_time` would raise in any process that has used a ledger.
for _lazy in (kubernetes.client, kubernetes.client.models):
    vars(_lazy).pop("__dir__", None)


class Selection(NamedTuple):
    """The entries that a context names."""

    context: Json
    cluster: Json
    user: Json
    user_file: Path = Path()

    def address(self, settings: Any) -> SplitResult:
        address = urlsplit(self.cluster.get("server", "") if self.cluster else settings.host)
        if address.scheme not in ("http", "https") or not address.hostname or address.port == 0:
            raise ConfigException("its server is not a URL that starts with https:// or http://")
        return address

    def credential_source(self, authority: str | None, is_fixed: bool) -> CredentialSource | None:
        user = self.user
        if "auth-provider" in user and (name := user["auth-provider"]["name"]) != "oidc":
            raise ConfigException(f"kubectl has dropped the auth-provider {name}: use its plugin")
        if "tokenFile" in user:
            return partial(credentials.from_token_file, user["tokenFile"])
        if "auth-provider" in user and "token" not in user:
            from kubeffect.store.kubernetes import oidc  # Only this needs `fcntl`.

            return partial(oidc.from_kubeconfig, self.user_file, self.context["user"])
        if "exec" in user and not is_fixed:
            return partial(credentials.from_plugin, _checked(user["exec"]), self.cluster, authority)
        return None


def _checked(plugin: Json) -> Json:
    variables = [each.get(part) for each in plugin.get("env") or () for part in ("name", "value")]
    words = [plugin.get("command"), plugin.get("apiVersion"), *(plugin.get("args") or ())]
    if not all(isinstance(word, str) for word in (*words, *variables)):
        raise ConfigException("a plugin's command, apiVersion, args and env must be strings")
    return plugin


def load(paths: Sequence[str], context: str | None, settings: Any) -> Selection:
    """Also fills in `settings`, a `kubernetes.client.Configuration`, with what never expires."""
    current, entries = _merge(paths)
    if not (context := context or current):
        raise ConfigException("it sets no current-context")
    merged = ConfigNode("the kubeconfig", {kind: [*entries[kind].values()] for kind in entries})
    loader = KubeConfigLoader(merged, active_context=context)
    active = loader.current_context["context"]
    chosen = Selection(active, entries["clusters"][active["cluster"]].value["cluster"], {})
    if entry := entries["users"].get(active.get("user")):
        chosen = chosen._replace(user=dict(entry.value["user"]), user_file=entry.path)
        for name in _RENEWED_BY_US:
            entry.value["user"].pop(name, None)
    loader.load_and_set(settings)
    if settings.ssl_ca_cert and not settings.verify_ssl:
        raise ConfigException("it has both a certificate-authority and insecure-skip-tls-verify")
    return chosen


def _merge(paths: Sequence[str]) -> tuple[str | None, dict[str, dict[str, Any]]]:
    current = None
    entries: dict[str, dict[str, Any]] = {"clusters": {}, "contexts": {}, "users": {}}
    for path in (Path(path).absolute() for path in paths):
        content = yaml.safe_load(path.read_bytes()) or {}
        current = current or content.get("current-context")
        for kind, known in entries.items():
            for entry in content.get(kind) or ():
                name, key = entry["name"], kind.removesuffix("s")
                if sum(other["name"] == name for other in content[kind]) > 1:
                    raise ConfigException(f"{path} has two {kind} named {name}")
                if entry.get(key):
                    entry[key] = _resolved(entry[key], path.parent)
                known.setdefault(name, ConfigNode(f"{kind}[name={name}]", entry, path))
    return current, entries


def _resolved(fields: Json, directory: Path) -> Json:
    """An empty field is unset, and a path is relative to the file that holds it."""
    fields = {name: value for name, value in fields.items() if value not in ("", None)}
    if os.sep in (plugin := fields.get("exec", {})).get("command", ""):
        fields["exec"] = plugin | {"command": str(directory / plugin["command"])}
    return fields | {name: str(directory / fields[name]) for name in _PATHS if name in fields}
