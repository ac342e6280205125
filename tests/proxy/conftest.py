import secrets
from contextlib import closing

import pytest

from tests.support.http_proxy import Upstream


@pytest.fixture(scope="module")
def upstream():
    with closing(Upstream()) as upstream:
        yield upstream


@pytest.fixture
def order():
    """An id of this test's own, since a module's tests share a proxy and an upstream."""
    return f"o{secrets.token_hex(6)}"


@pytest.fixture(scope="module")
def shop(unserved):
    """A namespace with a policy that allows all, and no operator."""
    unserved.policy()
    return unserved
