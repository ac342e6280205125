from contextlib import closing
from functools import cache

import pytest

from kubeffect.testing import MemoryLedger
from tests.finishing.shop import POLICIES, Shop
from tests.support.space import Space


@pytest.fixture(scope="module")
def site(served):
    for action, spec in POLICIES.items():
        served.policy(action, actions=[action], **spec)
    served.ledger_of = cache(served.ledger)
    return served


@pytest.fixture
def served_shop(site, provider):
    return Shop(provider, site.ledger_of)


@pytest.fixture
def unserved_shop(cluster, tmp_path, provider):
    """With no operator."""
    with closing(Space(cluster, tmp_path)) as space:
        for action, spec in POLICIES.items():
            space.policy(action, actions=[action], **spec)
        shop = Shop(provider, space.ledger)
        shop.space = space
        yield shop


@pytest.fixture
def memory_shop(provider):
    ledger = MemoryLedger()
    for action, spec in POLICIES.items():
        ledger.policy(action, actions=[action], **spec)
    return Shop(provider, lambda role: ledger)


@pytest.fixture(params=["memory_shop", "served_shop"])
def shop(request):
    return request.getfixturevalue(request.param)
