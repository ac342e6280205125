"""When a credential is replaced, and what callers meet meanwhile."""

import base64
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import aiohttp
import pytest
import yaml

from kubeffect.store.errors import SignInFailed, Unavailable
from kubeffect.store.kubernetes import config


@pytest.fixture
def skip_ahead(monkeypatch):
    def skip(seconds):
        monkeypatch.setattr(config, "wall_time", lambda: time.time() + seconds)

    return skip


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).strftime("%FT%TZ")


def token(seen):
    return seen["authorization"][0].removeprefix("Bearer ")


def test_a_plugin_runs_once_for_each_token_however_short(echo, skip_ahead):
    echo.issue(token="first", expirationTimestamp=in_seconds(290))
    echo.configure(echo.plugin())
    client = echo.client()
    echo.issue(token="second", expirationTimestamp=in_seconds(900))

    skip_ahead(200)
    assert token(echo.from_client(client)) == "first"
    skip_ahead(300)
    with ThreadPoolExecutor(4) as threads:
        assert {*map(token, threads.map(echo.from_client, [client] * 4))} == {"second"}
    assert len(echo.plugin_runs) == 2


@pytest.mark.parametrize("sender", ["from_client", "from_kopf"])
def test_a_plugins_certificate_is_renewed(echo, skip_ahead, sender):
    echo.issue(**echo.certificate("etcd"), expirationTimestamp=in_seconds(290))
    echo.configure(echo.plugin())
    client, send = echo.client(), getattr(echo, sender)
    assert send(client) == echo.from_kubectl() == {"certificate": "etcd"}

    echo.issue(**echo.certificate("apiserver"))
    skip_ahead(300)

    assert send(client) == echo.from_kubectl() == {"certificate": "apiserver"}


def test_a_slow_plugin_holds_no_request_past_its_timeout_and_is_not_started_again(echo, skip_ahead):
    echo.issue(token="first", expirationTimestamp=in_seconds(290))
    echo.configure(echo.plugin("[ ! -p gate ] || cat gate"))
    client = echo.client()
    os.mkfifo(gate := echo.directory / "gate")
    echo.issue(token="second")
    skip_ahead(300)

    for _ in range(2):
        with pytest.raises(Unavailable, match="plugin"):
            client.request("GET", "/echo", timeout=0.1)
    gate.write_text("")

    assert (token(echo.from_client(client)), len(echo.plugin_runs)) == ("second", 2)


def test_a_plugin_that_fails_later_is_reported_until_it_works_again(echo, skip_ahead):
    echo.issue(token="first", expirationTimestamp=in_seconds(290))
    echo.configure(echo.plugin())
    client = echo.client()
    (echo.directory / "issued").unlink()
    skip_ahead(300)

    with pytest.raises(SignInFailed, match="exited with 1: cat: issued"):
        echo.from_client(client)
    with pytest.raises(aiohttp.ClientConnectionError, match="exited with 1"):
        echo.from_kopf(client)
    assert echo.seen == []

    echo.issue(token="second")
    assert token(echo.from_client(client)) == "second"


def test_a_token_file_is_read_again_and_may_be_away_for_a_moment(echo, skip_ahead):
    (file := echo.directory / "token").write_text("first")
    echo.configure({"tokenFile": "token"})
    client = echo.client()
    file.unlink()
    skip_ahead(61)
    assert token(echo.from_client(client)) == "first"
    file.write_text("second")
    skip_ahead(200)
    assert token(echo.from_client(client)) == "second"


@pytest.mark.parametrize("watch", ["ours", "kopf's"])
def test_a_watch_that_is_refused_has_a_new_token_for_its_next_try(echo, watch):
    def start():
        return echo.from_kopf(client) if watch == "kopf's" else [*client.lines("/echo", {}, 60)]

    echo.configure({"token": "revoked"})
    client = echo.client()
    echo.refused.add("Bearer revoked")
    echo.configure({"token": "new"})

    with pytest.raises(Exception, match=r"401|refused our credentials"):
        start()
    start()

    assert [*map(token, echo.seen)] == ["revoked", "new"]


def jwt(lifetime):
    claims = json.dumps({"exp": int(time.time()) + lifetime}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"


class Issuer:
    """Each of its refresh tokens works once."""

    def __init__(self, echo, **settings):
        self.echo, self.refreshes, self.lifetime = echo, 0, 200
        echo.routes["/token"] = self.refresh
        discovery = {"token_endpoint": f"{echo.url}/token"}
        echo.routes["/.well-known/openid-configuration"] = lambda _: (200, discovery)
        settings = {
            "idp-issuer-url": echo.url,
            "idp-certificate-authority": echo.authority,
            "client-id": "kubectl",
            "id-token": jwt(-1),
            "refresh-token": "hunter0",
        } | settings
        echo.configure({"auth-provider": {"name": "oidc", "config": settings}})

    def refresh(self, request):
        if parse_qs(request.body)["refresh_token"] != [f"hunter{self.refreshes}"]:
            return 400, {"error": "invalid_grant"}
        self.refreshes += 1
        self.login = request.headers["Authorization"]
        tokens = {"id_token": jwt(self.lifetime), "refresh_token": f"hunter{self.refreshes}"}
        return 200, {"access_token": "unused", **tokens}

    def expire(self):
        content = yaml.safe_load(self.echo.kubeconfig.read_text())
        content["users"][0]["user"]["auth-provider"]["config"]["id-token"] = jwt(-1)
        self.echo.kubeconfig.write_text(yaml.safe_dump(content))


@pytest.mark.parametrize("secret", [{}, {"client-secret": "s +/"}], ids=["public", "with a secret"])
def test_kubectls_oidc_login_survives_our_refresh_and_ours_survives_its(echo, skip_ahead, secret):
    issuer = Issuer(echo, **secret)
    with ThreadPoolExecutor(3) as threads:
        client, *_ = threads.map(lambda _: echo.client(), range(3))
    assert (echo.from_client(client), issuer.refreshes) == (echo.from_kubectl(), 1)
    our_login = issuer.login

    issuer.expire()
    issuer.lifetime = 900
    refreshed = echo.from_kubectl()
    skip_ahead(300)

    assert (echo.from_client(client), issuer.refreshes) == (refreshed, 2)
    assert not secret or our_login == issuer.login


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"refresh-token": "hunter9"}, "400"), ({"idp-certificate-authority": ""}, "CERTIFICATE")],
)
def test_an_oidc_refresh_that_fails_is_reported_and_changes_nothing(echo, settings, cause):
    issuer = Issuer(echo, **settings)
    before = echo.kubeconfig.read_text()
    with pytest.raises(SignInFailed, match=cause) as refusal:
        echo.client()
    assert "hunter" not in str(refusal.value)
    assert (echo.kubeconfig.read_text(), issuer.refreshes) == (before, 0)
    assert echo.kubectl().returncode
