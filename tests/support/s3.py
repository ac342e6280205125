"""A real S3 server on loopback: SeaweedFS, which checks each request's signature."""

import json
import secrets
import subprocess
from contextlib import suppress
from urllib.parse import quote

import httpx
from awscrt.auth import AwsCredentialsProvider

from kubeffect.local.binaries import fetch
from kubeffect.local.control_plane import tuning
from kubeffect_verifiers.s3_source import sign
from tests.support.operator import free_port
from tests.support.waiting import eventually

READER = "reader"
SECRET_KEY = "key-s3cr3t"

_RIGHTS = {"app": ["Admin", "Read", "List", "Write"], READER: ["Read", "List"]}
_PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


class S3:
    """Its methods act as the application. The access key `reader` may only read and list."""

    def __init__(self, directory):
        identities = [
            {"name": name, "actions": may, "credentials": [_key(name)]}
            for name, may in _RIGHTS.items()
        ]
        (directory / "s3.json").write_text(json.dumps({"identities": identities}))
        program = fetch("seaweedfs==4.18") / "weed"
        ports = {flag: free_port() for flag in _PORTS}
        self.port = ports["s3.port"]
        self.url = f"http://127.0.0.1:{self.port}"
        command = [
            *(program, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.peers=none", "-master.telemetry=false", "-master.volumeSizeLimitMB=8"),
            *("-volume.max=1000", "-volume.minFreeSpace=1MiB", "-filer.localSocket=filer.sock"),
            *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"),
            *(f"-{flag}={port}" for flag, port in ports.items()),
        ]
        self._log = directory / "log"
        with self._log.open("w") as log:
            environment = {"HOME": str(directory), "TMPDIR": str(directory), **tuning()}
            self._process = subprocess.Popen(
                command, cwd=directory, env=environment, stdout=log, stderr=log
            )
        self._client = httpx.Client(base_url=self.url, trust_env=False, timeout=60)
        eventually(self._stores)

    def bucket(self):
        name = f"b-{secrets.token_hex(4)}"
        self.request("PUT", f"/{name}")
        return name

    def put(self, bucket, key, content=b"", headers=None):
        self.request("PUT", f"/{bucket}/{quote(key)}", content, headers)

    def request(self, method, target, content=b"", headers=None):
        request = self._client.build_request(method, target, content=content, headers=headers)
        sign(request, "us-east-1", AwsCredentialsProvider.new_static("app", SECRET_KEY))
        return self._client.send(request).raise_for_status()

    def close(self):
        self._client.close()
        self._process.kill()
        self._process.wait()

    def _stores(self):
        assert self._process.poll() is None, self._log.read_text()
        with suppress(httpx.HTTPError):
            self.put(self.bucket(), "ready", b"yes")
            return True


def _key(name):
    return {"accessKey": name, "secretKey": SECRET_KEY}
