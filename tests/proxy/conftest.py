import secrets
from contextlib import closing

import pytest

from tests.support.http_proxy import Upstream
from tests.support.space import Space


@pytest.fixture(scope="module")
def upstream():
    with closing(Upstream()) as upstream:
        yield upstream


@pytest.fixture
def order():
    """An id of this test's own, since a module's tests share a proxy and an upstream."""
    return f"o{secrets.token_hex(6)}"


@pytest.fixture(scope="module")
def unserved(cluster, tmp_path_factory):
    """A namespace that a module's tests share, and that spares them an operator's start."""
    with closing(Space(cluster, tmp_path_factory.mktemp("unserved"))) as space:
        yield space


@pytest.fixture(scope="module")
def shop(unserved):
    """The same, with a policy that allows all."""
    unserved.policy()
    return unserved
