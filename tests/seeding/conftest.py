import secrets

import pytest
from click.testing import CliRunner

from kubeffect.cli import main


@pytest.fixture(scope="module")
def shop(served):
    served.policy(actions=["refund", "mail"])
    return served


@pytest.fixture
def key():
    return f"order:{secrets.token_hex(4)}"


@pytest.fixture
def seed(shop):
    def seed(rows, *flags, role="restorer", header="action,key,result\n", via=None):
        kubeconfig = via.kubeconfig(shop.kubeconfig(role)) if via else shop.kubeconfig(role)
        where = ("--kubeconfig", str(kubeconfig), "-n", shop.name)
        return CliRunner().invoke(main, ["seed", "-f", "-", *where, *flags], input=header + rows)

    return seed
