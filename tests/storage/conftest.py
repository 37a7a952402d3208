import pytest

from tests.support.redis_groups import running_cluster
from tests.support.redis_server import RedisServer


@pytest.fixture
def server():
    """A Redis of the test's own, to break."""
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def cluster():
    with running_cluster("requirepass cluster-password", password="cluster-password") as nodes:
        yield nodes


@pytest.fixture
def cluster_url(cluster):
    return f"redis+cluster://:cluster-password@127.0.0.1:{cluster[0].port}"
