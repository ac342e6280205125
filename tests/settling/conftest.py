import pytest

from tests.operator.shop import Shop


@pytest.fixture
def shop(served, provider):
    return Shop(served, provider)


@pytest.fixture
def unserved_shop(unserved, provider):
    """Its operator is down."""
    return Shop(unserved, provider)
