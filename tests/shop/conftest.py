import os
import shutil
import sys
from pathlib import Path

import pytest

from examples.shop.local.shop import Shop
from tests.shop.guide import Guide


@pytest.fixture
def shop(space, proxy, tmp_path):
    """Its workers are executors, and reach the API server through `proxy`."""
    variables = {
        "KUBECONFIG": str(proxy.kubeconfig(space.kubeconfig("executor"))),
        "PATH": f"{space.cluster.kubectl.parent}:{Path(sys.executable).parent}:{os.defpath}",
    }
    with Shop(tmp_path / "shop", space.environment() | variables) as shop:
        shop.open()
        yield shop


@pytest.fixture
def guide(space, shop, tmp_path):
    administrator = shutil.copy(space.cluster.kubeconfig, tmp_path / "administrator.kubeconfig")
    in_namespace = ["config", "set-context", "--current", "--namespace", space.name]
    space.run(space.cluster.kubectl, "--kubeconfig", administrator, *in_namespace)
    return Guide(shop, lambda role: space.kubeconfig(role) if role else administrator)
