from contextlib import closing
from pathlib import Path

import pytest

from examples.proxy.local import node
from tests.support.browser import Tabs, chromium
from tests.support.oidc.fixtures import oidc_cluster  # noqa: F401


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tabs(browser):
    """A script's error, or a breach of the content security policy, fails the test."""
    with closing(Tabs(browser)) as tabs:
        yield tabs
    assert tabs.complaints == []


@pytest.fixture(scope="session")
def axe(tmp_path_factory):
    """Its source."""
    home = tmp_path_factory.mktemp("axe")
    node.install(home, *Path(__file__).with_name("packages.txt").read_text().split())
    return (home / "node_modules/axe-core/axe.min.js").read_text()
