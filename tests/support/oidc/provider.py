"""npm's `oidc-provider`, on loopback over HTTPS."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

from examples.proxy.local import node
from kubeffect.files import write_private
from kubeffect.local.binaries import fetch
from kubeffect.local.daemon import Daemon
from tests.support.oidc import certificates

CLIENT, SECRET = "inbox", "the-inbox's-client-secret"
PUBLIC_CLIENT = "public"
"""It has no secret, and the API server does not take its tokens."""

_HERE = Path(__file__).parent


class OidcProvider:
    def __init__(self, directory):
        directory.mkdir(parents=True, exist_ok=True)
        self.directory, self.ca_file = directory, directory / "ca.crt"
        if not self.ca_file.exists():
            node.install(directory, *(_HERE / "packages.txt").read_text().split())
            certificates.create(
                directory, provider="CN=provider", administrator="CN=inbox,O=system:masters"
            )
        self._daemon, self._accounts = Daemon(directory, "provider"), {}
        # To a browser, that is another site than the inbox's 127.0.0.1.
        self.issuer = f"https://localhost:{self._daemon.port()}"
        clients = [
            {"client_id": CLIENT, "client_secret": SECRET},
            {"client_id": PUBLIC_CLIENT, "token_endpoint_auth_method": "none"},
        ]
        self._write("settings.json", {"issuer": self.issuer, "clients": clients})
        self._write("accounts.json", {})
        (directory / "issued.jsonl").write_text("")
        program = shutil.copy(_HERE / "provider.mjs", directory)
        self._daemon.ensure([fetch(node.NODE) / "node", program])
        self._daemon.wait_until(lambda: "listening" in self._daemon.log.read_text())

    def close(self):
        self._daemon.stop()

    def account(self, name, *, seconds=3600, renews=True, **claims):
        """Adds or replaces it. `seconds` is an ID token's life. A claim of `None` is left out."""
        claims = {"email": name, "email_verified": True} | claims
        claims = {claim: value for claim, value in claims.items() if value is not None}
        self._accounts[name] = {"claims": claims, "seconds": seconds, "renews": renews}
        self._write("accounts.json", self._accounts)
        return name

    def remove(self, name):
        del self._accounts[name]
        self._write("accounts.json", self._accounts)

    @contextmanager
    def down(self):
        """It hangs up on every request, and forgets nothing."""
        (flag := self.directory / "down").touch()
        try:
            yield
        finally:
            flag.unlink()

    def renewals(self, name):
        return sum((e["account"], e["grant"]) == (name, "refresh_token") for e in self._issued())

    def secrets(self):
        """Every code and token so far, and the client's secret."""
        return [SECRET, *(secret for entry in self._issued() for secret in entry["secrets"])]

    def _issued(self):
        return map(json.loads, (self.directory / "issued.jsonl").read_text().split("\n")[:-1])

    def _write(self, name, content):
        write_private(self.directory / name, json.dumps(content))
