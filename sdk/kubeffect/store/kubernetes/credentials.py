"""What proves who we are: a fixed token, a token file, or a credential plugin.

The Python client can run a plugin too. But it goes on as nobody when that fails, runs it for every
request in a token's last five minutes, and never renews a certificate.
"""

import base64
import importlib.util
import json
import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from kubeffect.api.base import Json
from kubeffect.concurrency import reraise_if_from_signal, unpatched, wall_time
from kubeffect.store.errors import SignInFailed

_TOKEN_FILE_SECONDS = 60
_PLUGIN_SECONDS = 300
_SHOWN_CHARACTERS = 500
_PLUGIN_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_INFO = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")


@dataclass(frozen=True)
class Credential:
    authorization: str | None = field(default=None, repr=False)
    certificate: str | None = field(default=None, repr=False)
    """In PEM, with its key."""
    expires_at: float = math.inf

    def __post_init__(self) -> None:
        # http.client would refuse it too, but with an error that quotes it.
        if (text := self.authorization) and not (text.isascii() and text.isprintable()):
            raise SignInFailed(
                "The token cannot be used (it holds a line break or is not ASCII). "
                "Sign in again, or replace it in the kubeconfig."
            )


CredentialSource = Callable[[Credential], Credential]
"""Given the last credential, the next one. It may be slow."""


def from_token_file(path: str, last: Credential) -> Credential:
    token = ""
    try:
        token = Path(path).read_text("latin-1").strip()
    except OSError as error:
        reraise_if_from_signal(error)
    # While the file is being replaced, the last token still serves.
    if not (authorization := f"Bearer {token}" if token else last.authorization):
        raise SignInFailed(f"The token file {path} is empty, or cannot be read.")
    return Credential(authorization, expires_at=wall_time() + _TOKEN_FILE_SECONDS)


def from_bearer(token: Callable[[], str], _: Credential) -> Credential:
    if not (text := token()):
        raise SignInFailed("The person has no token. Sign in again.")
    return Credential(f"Bearer {text}")


def from_plugin(plugin: Json, cluster: Json, authority: str | None, _: Credential) -> Credential:
    is_interactive = plugin.get("interactiveMode") != "Never" and os.isatty(0)
    if plugin.get("interactiveMode") == "Always" and not is_interactive:
        raise _failure(plugin, "needs a terminal, and standard input is not one")
    spec: Json = {"interactive": is_interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster, authority)
    kind = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential"}
    output = _run(plugin, json.dumps({**kind, "spec": spec}, default=str), is_interactive)
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        reply = json.loads(output)
        if kind.items() <= reply.items() and (credential := _credential(reply["status"])):
            return credential
    # What it printed may be a secret.
    raise _failure(plugin, f"printed no {plugin['apiVersion']} ExecCredential with a credential")


def _credential(status: Json) -> Credential | None:
    token, certificate = status.get("token"), status.get("clientCertificateData")
    if not (token or certificate):
        return None
    expiry = status.get("expirationTimestamp")
    return Credential(
        f"Bearer {token.strip()}" if token else None,
        f"{certificate}\n{status['clientKeyData']}" if certificate else None,
        datetime.fromisoformat(expiry).timestamp() if expiry else math.inf,
    )


def _cluster_info(cluster: Json, authority: str | None) -> Json:
    info = {name: cluster[name] for name in _CLUSTER_INFO if name in cluster}
    if authority:
        info["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
    extensions = {each.get("name"): each.get("extension") for each in cluster.get("extensions", ())}
    return info | {"config": extensions.get(_PLUGIN_EXTENSION)}


@cache
def _own_subprocess_module() -> Any:
    """gevent rewrites the shared one, so that it works only on the main thread."""
    spec: Any = importlib.util.find_spec("subprocess")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    # gevent's `close` waits for its event loop, which `Popen` would be holding up.
    vars(module)["os"] = SimpleNamespace(**vars(os) | {"close": unpatched("os", "close")})
    return module


def _run(plugin: Json, request: str, is_interactive: bool) -> bytes:
    variables = {variable["name"]: variable["value"] for variable in plugin.get("env") or ()}
    subprocess = _own_subprocess_module()
    try:
        process = subprocess.Popen(
            [plugin["command"], *(plugin.get("args") or ())],
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": request},
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            # A person may have to read a prompt or a device code.
            stderr=None if is_interactive or os.isatty(2) else subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        reraise_if_from_signal(error)
        hint = plugin.get("installHint", "")
        raise _failure(plugin, f"cannot be started ({error})", hint) from None
    with process:
        try:
            output, errors = process.communicate(timeout=_PLUGIN_SECONDS)
        except subprocess.TimeoutExpired:
            raise _failure(plugin, f"did not end within {_PLUGIN_SECONDS}s") from None
        finally:
            process.kill()
    if process.returncode or not output:
        said = (errors or b"").decode(errors="replace")
        what = f"exited with {process.returncode}" if process.returncode else "printed nothing"
        raise _failure(plugin, what, said)
    return bytes(output)


def _failure(plugin: Json, what: str, detail: str = "") -> SignInFailed:
    detail = " ".join(detail.split())[-_SHOWN_CHARACTERS:]
    ending = f": {detail}" if detail else "."
    return SignInFailed(f"The credential plugin {plugin['command']} {what}{ending}")
