import pytest

from tests.faults.support import BUDGET, REFER_PAY
from tests.support.core import guard_with
from tests.support.redis_server import REDIS_SERVER, RedisServer


@pytest.fixture
def open_guard():
    """Guards with a budget of $10 an agent, and a tool "pay" that is referred. None outlives its test."""
    guards = []

    def open_guard(backend, mode="ENFORCE", **options):
        guards.append(guard_with(BUDGET, REFER_PAY, backend=backend, mode=mode, **options))
        return guards[-1]

    yield open_guard
    for guard in guards:
        guard.close()


@pytest.fixture
def server():
    """A Redis that loses all but its last SAVE when it is killed."""
    if not REDIS_SERVER:
        pytest.skip("needs redis-server on PATH")
    with RedisServer() as server:
        yield server
