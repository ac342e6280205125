from contextlib import closing

import pytest

from kubeffect_verifiers.job import Concurrency
from tests.support.space import RBAC, Space
from tests.support.waiting import eventually
from tests.verifiers.harness import TOKEN, Provider, secret_variables


@pytest.fixture
def set_secrets(monkeypatch):
    def set_secrets(**values):
        for variable, value in secret_variables(**values).items():
            monkeypatch.setenv(variable, value)

    return set_secrets


@pytest.fixture
def one_at_a_time(monkeypatch):
    """So that a Job's requests come in a known order."""
    for reader in ("http_source.HttpReader", "postgres_source.PostgresReader"):
        monkeypatch.setattr(f"kubeffect_verifiers.{reader}.concurrency", Concurrency(1, 1))


@pytest.fixture
def volume(tmp_path, monkeypatch):
    (directory := tmp_path / "volume").mkdir()
    monkeypatch.setenv("KUBEFFECT_VOLUME", str(directory))
    return directory


@pytest.fixture(scope="session")
def readable(cluster, tmp_path_factory):
    """A namespace whose account `viewer` may read ConfigMaps, and a resource that is not there."""
    with closing(Space(cluster, tmp_path_factory.mktemp("readable"))) as space:
        space.kubeconfig("viewer")
        rule = {
            "apiGroups": [""],
            "resources": ["configmaps", "nothings"],
            "verbs": ["get", "list"],
        }
        name = {"metadata": {"name": "read"}}
        space.admin.request("POST", space.path("roles", root=RBAC), name | {"rules": [rule]})
        binding = {
            "roleRef": {"kind": "Role", "name": "read"},
            "subjects": [{"kind": "ServiceAccount", "name": "viewer", "namespace": space.name}],
        }
        space.admin.request("POST", space.path("rolebindings", root=RBAC), name | binding)
        asking = ("auth", "can-i", "list", "configmaps")
        eventually(lambda: space.kubectl(*asking, role="viewer", check=False).returncode == 0)
        yield space


@pytest.fixture
def serve(set_secrets):
    set_secrets(token=f"{TOKEN}\n")
    providers = []

    def serve(*replies, tls=None):
        providers.append(Provider(replies, tls))
        return providers[-1]

    yield serve
    for provider in providers:
        provider.stop()
