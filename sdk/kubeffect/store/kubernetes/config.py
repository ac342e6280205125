"""Where the API server is and how to sign in, found as kubectl would find it."""

import os
import ssl
import tempfile
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from kubeffect.api.base import Json
from kubeffect.concurrency import reraise_if_from_signal, wall_time
from kubeffect.listening import is_loopback
from kubeffect.store.errors import Misconfigured, SignInFailed
from kubeffect.store.kubernetes import proxies
from kubeffect.store.kubernetes.credentials import Credential, CredentialSource, from_bearer
from kubeffect.store.target import Bearer, Impersonated, Target, kubeconfig_files, kubeconfig_path

if TYPE_CHECKING:
    from kubeffect.store.kubernetes.kubeconfig import Selection

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_LEAST_CREDENTIAL_SECONDS = 1

Headers = tuple[tuple[str, str], ...]


@dataclass(frozen=True, eq=False, repr=False)
class ClientConfig:
    """All that any HTTP client needs to reach the API server, until `has_expired`."""

    server: str
    server_name: str | None
    authority: str | None
    tls: ssl.SSLContext
    proxy: proxies.ProxyConfig | None
    cluster: str
    namespace: str
    impersonation: Headers
    credential: Credential
    source: CredentialSource | None

    @property
    def headers(self) -> Headers:
        token = self.credential.authorization
        return (*self.impersonation, *([("Authorization", token)] if token else []))

    def has_expired(self) -> bool:
        return wall_time() >= self.credential.expires_at

    def renewed(self) -> Self:
        new = self.source(self.credential) if self.source else self.credential
        # One that is born expired would otherwise be replaced for every request.
        new = replace(new, expires_at=max(new.expires_at, wall_time() + _LEAST_CREDENTIAL_SECONDS))
        if new.certificate == self.credential.certificate:
            return replace(self, credential=new)
        tls = _tls_context(self.authority, self.tls.verify_mode != ssl.CERT_NONE)
        if new.certificate:
            _present(tls, new.certificate)
        return replace(self, credential=new, tls=tls)


def load(target: Target) -> ClientConfig:
    return read(target).renewed()


def exists(target: Target) -> bool:
    """Whether any cluster was chosen, or this is a pod that can sign in to its own."""
    is_pod = "KUBERNETES_SERVICE_HOST" in os.environ and SERVICE_ACCOUNT.exists()
    return bool(target.kubeconfig or kubeconfig_files(target) or is_pod)


def read(target: Target) -> ClientConfig:
    """Without running a plugin."""
    chosen, found = kubeconfig_path(target), kubeconfig_files(target)
    if not found and (target.kubeconfig or "KUBERNETES_SERVICE_HOST" not in os.environ):
        raise Misconfigured(
            f"There is no kubeconfig at {chosen}. Point KUBECONFIG at one, "
            "or start a local cluster with `kubeffect up`."
        )
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, load_incluster_config

    from kubeffect.store.kubernetes import kubeconfig

    settings = Configuration()
    try:
        if found:
            return _configure(settings, kubeconfig.load(found, target.context, settings), target)
        load_incluster_config(settings)
        context = {"namespace": (SERVICE_ACCOUNT / "namespace").read_text().strip()}
        user = {"tokenFile": str(SERVICE_ACCOUNT / "token")}
        return _configure(settings, kubeconfig.Selection(context, {}, user), target)
    except Misconfigured:
        raise
    except Exception as error:
        reraise_if_from_signal(error)
        # A parser's error quotes the file, and the file holds credentials.
        cause = str(error) if isinstance(error, ConfigException | OSError) else type(error).__name__
        raise Misconfigured(_why_unusable(found, target, cause)) from None


def _configure(settings: Any, chosen: "Selection", target: Target) -> ClientConfig:
    address = chosen.address(settings)
    # Without the password that a URL may hold.
    server = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"
    authority = settings.ssl_ca_cert and Path(settings.ssl_ca_cert).read_text("ascii", "ignore")
    tls = _tls_context(authority, settings.verify_ssl)
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file)
    proxy = proxies.choose(server, chosen.cluster.get("proxy-url"))
    # No credential crosses a network in the clear.
    is_local = proxy is None and is_loopback(address.hostname)
    is_private = is_local or address.scheme == "https"
    token = settings.api_key.get("BearerToken", "").strip() if is_private else ""
    is_fixed = bool(token or settings.cert_file)
    own = ClientConfig(
        server=server,
        server_name=settings.tls_server_name,
        authority=authority,
        tls=tls,
        proxy=proxy,
        cluster=chosen.context.get("cluster", server),
        namespace=chosen.context.get("namespace") or "default",
        impersonation=_impersonation(target, chosen.user),
        credential=Credential(token or None),
        source=chosen.credential_source(authority, is_fixed) if is_private else None,
    )
    if isinstance(target.person, Impersonated):
        named = Target(as_user=target.person.user, as_groups=target.person.groups)
        return replace(own, impersonation=_impersonation(named, {}))
    if isinstance(target.person, Bearer):
        if not is_private:
            raise Misconfigured(f"{server} is not HTTPS, so nobody's token is sent to it.")
        # The API server would prefer our client certificate to their token.
        plain = _tls_context(authority, settings.verify_ssl)
        theirs = partial(from_bearer, target.person.token)
        return replace(own, tls=plain, impersonation=(), credential=Credential(), source=theirs)
    return own


def _impersonation(target: Target, user: Json) -> Headers:
    """The Python client ignores a kubeconfig's `as`, and would act with more power than kubectl."""
    name = target.as_user or user.get("as")
    details = [("Group", group) for group in target.as_groups or user.get("as-groups", ())]
    details += [("Uid", user["as-uid"])] if "as-uid" in user else []
    for key, values in user.get("as-user-extra", {}).items():
        details += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    if not name:
        if details:
            raise Misconfigured(
                "To impersonate a group, a uid or an extra, also name a user: --as USER."
            )
        return ()
    headers = tuple((f"Impersonate-{part}", value) for part, value in [("User", name), *details])
    for header, value in headers:
        if not value.isprintable():
            raise Misconfigured(
                f"{value!r:.80} cannot be sent as {header}. Remove its control characters."
            )
    return headers


def _tls_context(authority: str | None, verifies: bool) -> ssl.SSLContext:
    tls = ssl.create_default_context(cadata=authority)
    # Many clusters' own authorities lack extensions that Python 3.13 began to demand.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not verifies:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return tls


def _present(tls: ssl.SSLContext, certificate: str) -> None:
    try:
        with tempfile.NamedTemporaryFile("w") as file:  # `ssl` reads a key only from a file.
            file.write(certificate)
            file.flush()
            tls.load_cert_chain(file.name)
    except OSError as error:
        reraise_if_from_signal(error)
        raise SignInFailed(f"The plugin's certificate cannot be used ({error}).") from None


def _why_unusable(paths: list[str], target: Target, cause: str) -> str:
    if paths:
        view = target.flags.add_to("kubectl config view")
        return f"The kubeconfig {os.pathsep.join(paths)} cannot be used ({cause}). Check `{view}`."
    return (
        f"This pod's service account cannot be used ({cause}). "
        "Set `automountServiceAccountToken: true` on the pod."
    )
