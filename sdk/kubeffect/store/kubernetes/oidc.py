"""A kubeconfig's `auth-provider: oidc`, whose tokens kubectl and we share through the file.

A refresh token may work only once, so the new one must be saved. The Python client's own refresh
also skips the check of the issuer's certificate.
"""

import base64
import fcntl
import json
import ssl
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

import yaml

from kubeffect.api.base import Json
from kubeffect.concurrency import reraise_if_from_signal, wall_time
from kubeffect.store.deadline import TIMEOUT
from kubeffect.store.errors import SignInFailed
from kubeffect.store.kubernetes.credentials import Credential

_EARLY_SECONDS = 10


def from_kubeconfig(path: Path, user: str, _: Credential) -> Credential:
    try:
        with path.open("rb") as file:
            # Processes take turns, so that only the first spends the refresh token.
            fcntl.flock(file, fcntl.LOCK_EX)
            settings = _read(file, user)[1]
            if _expiry(settings) <= wall_time():
                settings = _refresh(path, user, settings)
        return Credential(f"Bearer {settings['id-token']}", expires_at=_expiry(settings))
    except (OSError, HTTPException, LookupError, TypeError, ValueError, yaml.YAMLError) as error:
        reraise_if_from_signal(error)
        cause = str(error) if isinstance(error, OSError) else type(error).__name__
        cause = f"no {error}" if isinstance(error, KeyError) else cause
        raise SignInFailed(
            f"The OIDC token of {user} in {path} cannot be refreshed ({cause}). Sign in again."
        ) from None


def _read(file: IO[bytes], user: str) -> tuple[Json, Json]:
    """The whole file, and the user's settings within it."""
    content = yaml.safe_load(file)
    users = {entry["name"]: entry for entry in content["users"]}
    return content, users[user]["user"]["auth-provider"]["config"]


def _expiry(settings: Json) -> float:
    with suppress(LookupError, TypeError, ValueError):
        claims = json.loads(base64.urlsafe_b64decode(settings["id-token"].split(".")[1] + "=="))
        return float(claims["exp"]) - _EARLY_SECONDS
    return 0


def _refresh(path: Path, user: str, settings: Json) -> Json:
    # Opened first: a token that cannot be saved must not be spent.
    with path.open("r+b") as file:
        reply = _ask_issuer(settings, path.parent)
        content, settings = _read(file, user)
        settings["refresh-token"] = reply.get("refresh_token") or settings["refresh-token"]
        settings["id-token"] = reply.get("id_token", "")
        text = yaml.safe_dump(content, sort_keys=False).encode()
        file.seek(0)
        file.write(text)
        file.truncate()
    if not settings["id-token"]:
        raise KeyError("id_token")
    return settings


def _ask_issuer(settings: Json, directory: Path) -> Json:
    file = settings.get("idp-certificate-authority")
    data = base64.b64decode(settings.get("idp-certificate-authority-data", "")).decode()
    tls = ssl.create_default_context(cafile=directory / file if file else None, cadata=data or None)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def fetch(request: Request) -> Json:
        with urlopen(request, timeout=TIMEOUT, context=tls) as response:
            return dict(json.load(response))

    client, secret = settings["client-id"], settings.get("client-secret")
    form = {"grant_type": "refresh_token", "refresh_token": settings["refresh-token"]}
    discovery = f"{settings['idp-issuer-url'].rstrip('/')}/.well-known/openid-configuration"
    endpoint = fetch(Request(discovery))["token_endpoint"]
    request = Request(
        endpoint, urlencode(form if secret else form | {"client_id": client}).encode()
    )
    if secret:
        pair = base64.b64encode(f"{quote_plus(client)}:{quote_plus(secret)}".encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {pair}")
    return fetch(request)
