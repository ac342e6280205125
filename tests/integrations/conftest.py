from contextlib import closing

import pytest

from tests.integrations.clients import Call, with_async_httpx, with_httpx, with_requests
from tests.integrations.fake_server import Server, refusing
from tests.integrations.mail_server import MailServer
from tests.support.space import Space


@pytest.fixture(scope="session")
def clients_space(cluster, tmp_path_factory):
    with closing(Space(cluster, tmp_path_factory.mktemp("integrations"))) as space:
        space.policy(
            actions=["shop.*", "payments.*", "stripe.*", "db.*"], lease="1h", maxDuration="2h"
        )
        space.policy("capped", actions=["capped.*"], lease="2s", maxDuration="2s")
        yield space, space.ledger()


@pytest.fixture
def call(clients_space):
    return Call(*clients_space)


@pytest.fixture(params=[with_httpx, with_async_httpx, with_requests])
def send(request):
    return request.param


@pytest.fixture
def server():
    with closing(Server()) as server:
        yield server


@pytest.fixture
def mail():
    with closing(MailServer()) as mail:
        yield mail


@pytest.fixture
def refusing_port():
    with refusing() as port:
        yield port


@pytest.fixture
def refusing_url(refusing_port):
    return f"http://127.0.0.1:{refusing_port}"
