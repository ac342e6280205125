"""A spec of each kind for the shared refund record, and the examples."""

import os
from functools import cache
from pathlib import Path

import yaml

from kubeffect.local.binaries import fetch
from tests.verifiers.harness import CRITERIA, from_secret

EXAMPLES = Path(__file__).parents[2] / "examples" / "verifiers"


def example(name):
    """Its documents, by kind."""
    documents = yaml.safe_load_all((EXAMPLES / f"{name}.yaml").read_text())
    return {document["kind"]: document for document in documents}


@cache
def shell_path():
    """Stands in for an image with curl and jq."""
    # The stand-in node rewrites a value that starts with /tmp, and the cache may be there.
    return f"/nonexistent:{fetch('curl>=8.4', 'jq>=1.7')}:{os.defpath}"


def _spec(kind, source):
    fields = {name: value for name, value in source.items() if value is not None}
    return {"strength": "IndependentSystem", kind: fields}


def _over_text(place):
    """The shared criteria, for a system that keeps every field as text."""
    criteria = {name: text.replace("record.", f"{place}.") for name, text in CRITERIA.items()}
    return criteria | {"match": f"int({place}.amount) == args.amount"}


def postgres_spec(query, **fields):
    return _spec("postgres", {"dsn": from_secret("dsn"), "query": query, **CRITERIA, **fields})


def transaction_spec():
    return _spec("postgres", {"dsn": from_secret("dsn"), "transaction": {}})


def kubernetes_spec(**fields):
    source = {"serviceAccountName": "reader", "apiVersion": "v1", "resource": "configmaps"}
    return _spec("kubernetes", source | _over_text("record.data") | fields)


def s3_spec(endpoint, bucket, **fields):
    keys = {"accessKeyId": from_secret("id"), "secretAccessKey": from_secret("secret")}
    source = {"endpoint": endpoint, "bucket": bucket, **keys}
    return _spec("s3", source | _over_text("record.metadata") | fields)


def file_spec(path="refunds", form="JSONLines", **fields):
    source = {"volume": {"configMap": {"name": "refunds"}}, "path": path, "format": form}
    return _spec("file", source | (_over_text("record") if form == "CSV" else CRITERIA) | fields)
