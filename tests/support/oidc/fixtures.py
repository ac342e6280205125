"""For a conftest.py to import: a real OIDC provider, and an API server that trusts it."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.oidc.cluster import TrustingCluster
from tests.support.oidc.provider import OidcProvider


@pytest.fixture(scope="session")
def oidc_cluster(tmp_path_factory):
    """With its `provider`. KUBEFFECT_TEST_OIDC_CLUSTER keeps it, for one run at a time."""
    kept = os.environ.get("KUBEFFECT_TEST_OIDC_CLUSTER")
    directory = Path(kept) if kept else tmp_path_factory.mktemp("oidc")
    with closing(OidcProvider(directory / "provider")) as provider:
        cluster = TrustingCluster(directory / "cluster", provider)
        try:
            cluster.start()
            yield cluster
        finally:
            if not kept:
                cluster.down()
