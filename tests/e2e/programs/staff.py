"""A stand-in OIDC provider, and someone who uses the inbox. `tests/inbox` has a real provider."""

import base64
import ipaddress
import json
import socket
import ssl
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import serving
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from joserfc import jwt
from joserfc.jwk import RSAKey

URL, CLIENT, SECRET = sys.argv[1:]
ADDRESS, KEY = socket.gethostbyname(socket.gethostname()), RSAKey.generate_key(2048)
ISSUER = f"https://{ADDRESS}:8443"
claims = {}


class Provider(BaseHTTPRequestHandler):
    def do_GET(self):
        places = ("authorization_endpoint", "token_endpoint", "jwks_uri")
        keys = [KEY.as_dict(private=False)]
        self.reply(200, {"issuer": ISSUER, "keys": keys, **dict.fromkeys(places, ISSUER)})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        known = base64.b64encode(f"{CLIENT}:{SECRET}".encode()).decode()
        if self.headers["Authorization"] != f"Basic {known}":
            return self.reply(401, {"error": "invalid_client"})
        now = int(time.time())
        own = {"iss": ISSUER, "aud": CLIENT, "sub": "1", "iat": now, "exp": now + 3600}
        token = jwt.encode({"alg": "RS256"}, claims | own, KEY)
        return self.reply(200, {"access_token": "-", "token_type": "Bearer", "id_token": token})

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


class Ingress(httpx.HTTPTransport):
    address = None

    def handle_request(self, request):
        url = request.url.copy_with(scheme="http", host=self.address, port=8080)
        return super().handle_request(
            httpx.Request(request.method, url, headers=request.headers, stream=request.stream)
        )


def start_provider():
    name, now, day = x509.Name.from_rfc4514_string("CN=provider"), datetime.now(UTC), timedelta(1)
    own = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(ADDRESS))])
    builder = x509.CertificateBuilder(name, name, KEY.public_key, 1, now - day, now + day)
    signed = builder.add_extension(own, False).sign(KEY.private_key, hashes.SHA256())
    certificate = signed.public_bytes(serialization.Encoding.PEM)
    Path("/tmp/provider.pem").write_bytes(certificate + KEY.as_pem(private=True))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("/tmp/provider.pem")
    server = ThreadingHTTPServer(("", 8443), Provider)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return {"issuer": ISSUER, "certificate": certificate.decode()}


provider, browser = start_provider(), httpx.Client(base_url=URL, transport=Ingress(), timeout=50)


def answer(address=None, path=None, sign_in=None, form=None, file=None, follow=True):
    if address is None:
        return provider
    Ingress.address = address
    if sign_in:
        asked = httpx.URL(browser.get("/auth/login").headers["location"]).params
        claims.update(sign_in, nonce=asked["nonce"])
        path = f"{asked['redirect_uri']}?code=1&state={asked['state']}"
    files = file and {"file": ("doubts.csv", file)}
    method = "GET" if form is None else "POST"
    reply = browser.request(method, path, data=form, files=files, follow_redirects=follow)
    return {"status": reply.status_code, "path": reply.url.path, "text": reply.text}


serving.serve(answer)
