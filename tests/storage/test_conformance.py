"""The whole kit, on each backend."""

from functools import partial

import pytest

from tealtiger.storage import Batch, Record, conformance
from tealtiger_backends.memory import MemoryBackend
from tealtiger_backends.redis import RedisBackend
from tealtiger_backends.sqlite import SQLiteBackend
from tests.support.redis_server import needs_real_redis


class TestMemory(conformance.BackendConformance):
    @pytest.fixture
    def open_store(self):
        return partial(MemoryBackend, "memory://")


class TestSQLite(conformance.BackendConformance):
    @pytest.fixture
    def open_store(self):
        return partial(SQLiteBackend, "sqlite:///store.db")


class TestRedis(conformance.BackendConformance):
    @pytest.fixture
    def open_store(self, redis_url):
        return partial(RedisBackend, redis_url)

    @pytest.mark.parametrize("size", [0, 1000, pytest.param(32 << 20, marks=needs_real_redis)])
    def test_a_value_is_any_bytes(self, store, size):
        super().test_a_value_is_any_bytes(store, size)

    @needs_real_redis
    def test_a_batch_changes_more_records_than_one_command_takes(self, store):
        values = {("things", f"{number:05}"): b"%d" % number for number in range(9001)}
        store.commit(Batch("w", 1, writes=values))
        found = store.scan("things", limit=10_000)
        assert found == [(key, Record(value, "w.1")) for (_, key), value in values.items()]
        store.commit(Batch("w", 2, writes=dict.fromkeys(values) | {("things", "last"): b"kept"}))
        assert store.scan("things") == [("last", Record(b"kept", "w.2"))]
        assert not any(store.get(list(values)))
        assert store.commit(Batch("w", 3, after=2)).applied


@needs_real_redis
class TestRedisCluster(conformance.BackendConformance):
    @pytest.fixture
    def open_store(self, cluster_url):
        return partial(RedisBackend, cluster_url)
