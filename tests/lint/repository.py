"""Writes manifests in the current folder, and runs the commands on them."""

import re
from pathlib import Path

import yaml
from click.testing import CliRunner

from kubeffect.cli import main

HTTP = {"url": "https://pay.example.com/{idempotencyKey}", "records": "body", "match": "true"}
HTTP["complete"] = "status == 200"


def manifest(kind, name, namespace, spec):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    whole = {"apiVersion": "kubeffect.io/v1alpha1", "kind": kind, "metadata": metadata}
    spec = {name: value for name, value in spec.items() if value is not None}
    return yaml.safe_dump(whole | {"spec": spec}, sort_keys=False, explicit_start=True)


def policy(name="refunds", namespace=None, verifier=None, **spec):
    checked = {"verification": {"verifier": verifier}} if verifier else {}
    return manifest("EffectPolicy", name, namespace, {"actions": ["refund"], **checked, **spec})


def verifier(name="pay", namespace=None, http=None, **spec):
    spec = {"strength": "IndependentSystem", "http": HTTP | (http or {}), **spec}
    return manifest("EffectVerifier", name, namespace, spec)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def run(*arguments, stdin=None):
    return CliRunner().invoke(main, arguments, input=stdin, catch_exceptions=False)


def said(result):
    """Each finding, as `severity code`. Every line but the summary must be one."""
    lines = result.stdout.splitlines()[:-1]
    return [re.fullmatch(r".+?:\d+: (\w+ \w+): .+", line)[1] for line in lines]
