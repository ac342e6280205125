import pytest

from tests.support.browser import chromium
from tests.support.oidc.fixtures import oidc_cluster  # noqa: F401


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser
