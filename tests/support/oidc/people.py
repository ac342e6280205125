"""An inbox that many share, and someone who uses it without a browser."""

import html
import os
import re
import secrets
import ssl
from contextlib import suppress

import httpx
import yaml

from kubeffect.inbox.config import SECRET_VARIABLE
from tests.support.inbox import InboxProcess
from tests.support.oidc.provider import CLIENT, SECRET
from tests.support.operator import free_port

PUBLIC_URL = "https://inbox.shop.example"


def start_shared(cluster, directory, *flags, url=PUBLIC_URL, oidc=(), variables=(), **settings):
    """With no `url` it is its own address, where a browser can reach it."""
    port, provider = free_port(), cluster.provider
    own = {"issuer": provider.issuer, "clientId": CLIENT, "caFile": str(provider.ca_file)}
    settings |= {"url": url or f"http://127.0.0.1:{port}", "oidc": own | dict(oidc)}
    file = directory / f"inbox-{secrets.token_hex(4)}.yaml"
    file.write_text(yaml.safe_dump(settings))
    environment = os.environ | {
        "KUBECONFIG": str(cluster.server_kubeconfig),
        SECRET_VARIABLE: SECRET,
        "no_proxy": "localhost,127.0.0.1",
        **dict(variables),
    }
    flags = ("--config", file, "--listen", port, *flags)
    return InboxProcess(environment, file.with_suffix(".log"), *flags)


class _Ingress(httpx.HTTPTransport):
    """It ends TLS for the inbox's public name."""

    def __init__(self, inbox):
        super().__init__()
        self._to = httpx.URL(inbox.url)

    def handle_request(self, request):
        url = request.url.copy_with(scheme="http", host=self._to.host, port=self._to.port)
        return super().handle_request(
            httpx.Request(request.method, url, headers=request.headers, stream=request.stream)
        )


class Person(httpx.Client):
    """`seen` is all that the inbox has sent them, headers included."""

    def __init__(self, inbox, provider):
        super().__init__(
            base_url=PUBLIC_URL,
            mounts={PUBLIC_URL: _Ingress(inbox)},
            verify=ssl.create_default_context(cafile=provider.ca_file),
            trust_env=False,
            timeout=60,
            event_hooks={"response": [self._note]},
        )
        self.seen = ""

    def _note(self, reply):
        if str(reply.url).startswith(PUBLIC_URL):
            reply.read()
            self.seen += f"{reply.headers.raw}{html.unescape(reply.text)}"

    def callback(self, account, path="/bulk"):
        """Where the provider sends them back to, not yet visited."""
        with suppress(KeyError):  # Or the provider would not ask who they are.
            self.cookies.clear("localhost.local")
        form = self.get("/auth/login", params={"next": path}, follow_redirects=True)
        assert "/interaction/" in form.url.path, form.text
        resume = self.post(form.url, data={"account": account}).headers["location"]
        return self.get(resume).headers["location"]

    def sign_in(self, account, path="/bulk"):
        """Returns the page that it ends on."""
        return self.get(self.callback(account, path), follow_redirects=True)

    def is_signed_in(self):
        return self.get("/bulk").status_code == 200

    def submit(self, path, files=None, **fields):
        """By hand, with a good CSRF token."""
        fields = {"csrf": field_of(self.get("/bulk"), "csrf")} | fields
        return self.post(path, data=fields, files=files, follow_redirects=True)


def field_of(page, name):
    found = re.search(rf'name="{name}"[^>]*\svalue="([^"]*)"', page.text)
    assert found, page.text
    return html.unescape(found[1])
