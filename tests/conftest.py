import gc
import os
import signal
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import settings

from kubeffect.local.cluster import LocalCluster
from tests.support.provider import Provider
from tests.support.proxy import Proxy
from tests.support.space import Space

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell has this after `kubeffect up --postgres`. No test's call may go to that database.
os.environ.pop("KUBEFFECT_DATABASE_URL", None)

# A background job starts with SIGINT ignored, and would pass that on to the programs under test.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# Workers side by side are short of CPU, not of memory. A run in one process keeps the defaults.
_IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
if _IS_WORKER:
    for name, value in {"GOGC": "400", "GOMAXPROCS": "1", "ETCD_UNSAFE_NO_FSYNC": "true"}.items():
        os.environ.setdefault(name, value)
    gc.set_threshold(20_000)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """A file with few tests tends to have long ones. Started last, it would leave a core idle."""
    if _IS_WORKER:
        sizes = Counter(item.path for item in items)
        items.sort(key=lambda item: (sizes[item.path], item.path))


def pytest_collection_finish():
    gc.freeze()  # Or each full collection looks through every module and every test.


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A real control plane with the stand-in node, and no operator.

    KUBEFFECT_TEST_CLUSTER names a directory whose cluster is reused, and left running.
    """
    kept = os.environ.get("KUBEFFECT_TEST_CLUSTER")
    cluster = LocalCluster(Path(kept) if kept else tmp_path_factory.mktemp("cluster"))
    cluster.up(operator=False)
    yield cluster
    if not kept:
        cluster.down()


def pytest_generate_tests(metafunc):
    if (marker := metafunc.definition.get_closest_marker("stores")) and (
        "store_kind" in metafunc.fixturenames
    ):
        metafunc.parametrize("store_kind", marker.args, indirect=True, scope="module")


@pytest.fixture(scope="module")
def store_kind(request):
    """By the marker `stores`. KUBEFFECT_TEST_STORE=postgres tries any other test on rows."""
    return getattr(request, "param", os.environ.get("KUBEFFECT_TEST_STORE", "cluster"))


def _new_space(request, store_kind, directory):
    cluster = request.getfixturevalue("cluster")
    if store_kind == "cluster":
        return Space(cluster, directory)
    from tests.support.rows import RowSpace

    return RowSpace(cluster, directory, request.getfixturevalue("ledger_database"))


@pytest.fixture
def space(request, store_kind, tmp_path):
    """A new namespace with no policy and no operator."""
    with closing(_new_space(request, store_kind, tmp_path)) as space:
        yield space


@pytest.fixture
def rows(request, tmp_path):
    """A `space` whose Effects are rows."""
    with closing(_new_space(request, "postgres", tmp_path)) as space:
        yield space


@pytest.fixture(scope="module")
def served(request, store_kind, tmp_path_factory):
    """A namespace with an operator, which a module's tests share."""
    with closing(_new_space(request, store_kind, tmp_path_factory.mktemp("served"))) as space:
        space.start_operator()
        yield space


@pytest.fixture(scope="module")
def unserved(request, store_kind, tmp_path_factory):
    """A `space` that a module's tests share, and that spares them an operator's start."""
    with closing(_new_space(request, store_kind, tmp_path_factory.mktemp("unserved"))) as space:
        yield space


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import Postgres

    with closing(Postgres()) as postgres:
        yield postgres


@pytest.fixture(scope="session")
def ledger_database(postgres):
    """A database with the schema, which all namespaces on rows share."""
    from tests.support.rows import LedgerDatabase

    with closing(LedgerDatabase(postgres)) as database:
        yield database


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    from tests.support.s3 import S3

    with closing(S3(tmp_path_factory.mktemp("s3"))) as s3:
        yield s3


@pytest.fixture
def provider():
    with closing(Provider()) as provider:
        yield provider


@pytest.fixture
def proxy(cluster):
    with closing(Proxy(cluster.operator_kubeconfig)) as proxy:
        yield proxy
