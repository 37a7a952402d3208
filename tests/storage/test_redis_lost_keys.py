"""Some of a namespace's four keys are evicted or deleted."""

import os
from itertools import combinations

import pytest
import redis

from ag2_tealtiger import TealTigerGuard
from tealtiger.storage import ABSENT, Batch, open_backend
from tests.storage.helpers import KEY, spend
from tests.support.redis_server import needs_real_redis

pytestmark = needs_real_redis

PARTS = ("state", "values", "index", "log")
SUBSETS = [subset for size in (1, 2, 3) for subset in combinations(PARTS, size) if subset != ("log",)]


def lose(url, parts):
    with redis.Redis.from_url(url) as client:
        client.delete(*(f"{{tealtiger:{os.environ['TEALTIGER_NAMESPACE']}}}:{part}" for part in parts))


def resets(guard):
    return sum(b"STORE_RESET" in line for _, line in guard.store.backend.read_log(1, 100))


@pytest.fixture
def store(redis_url):
    store = open_backend(redis_url, os.environ["TEALTIGER_NAMESPACE"])
    store.commit(Batch("w", 1, writes={KEY: b"value"}, adds={"n": 5}, entries=[b"a", b"b", b"c"]))
    store.trim_log(2)
    return store


@pytest.mark.parametrize("parts", SUBSETS, ids="+".join)
def test_what_is_left_is_kept_whole_and_each_writer_is_told(store, redis_url, parts):
    lose(redis_url, parts)

    [record] = store.get([KEY])
    assert (record and record.value) == (None if "values" in parts else b"value")
    assert store.scan(KEY[0]) == ([(KEY[1], record)] if record else [])
    assert store.counters(["n"]) == [0 if "state" in parts else 5]
    assert store.commit(Batch("w", 1)).repeat is ("state" not in parts)
    assert store.commit(Batch("w", 2, after=1)).forgotten
    later = spend(expect={KEY: record.version if record else ABSENT})
    assert store.commit(later).position == (1 if {"state", "log"} <= set(parts) else 4)
    check = Batch(later.writer, 2, expect={KEY: later.version}, after=1)
    assert store.commit(check).forgotten and store.commit(check).applied


def test_the_span_still_covers_a_lost_log(store, redis_url):
    lose(redis_url, ["log"])

    assert store.commit(Batch("w", 2, after=1, entries=[b"d"])).position == 4
    assert (store.log_span(), store.read_log(1, 10)) == (range(2, 5), [(4, b"d")])


def test_a_store_whose_records_were_all_deleted_has_lost_nothing(store):
    store.commit(Batch("w", 2, writes={KEY: None}))

    assert store.commit(Batch("w", 3, expect={KEY: ABSENT}, after=2)).applied


@pytest.mark.parametrize("parts", [*SUBSETS, PARTS], ids="+".join)
def test_a_running_guard_restores_its_freeze(redis_url, parts):
    with TealTigerGuard(backend=redis_url, mode="ENFORCE") as guard:
        guard.freeze("coder")
        lose(redis_url, parts)

        assert guard.check_tool("other", "search").allowed and resets(guard) == 1
        assert TealTigerGuard(backend=redis_url).is_frozen("coder")


@pytest.mark.parametrize("parts", SUBSETS, ids="+".join)
def test_a_guard_that_starts_later_records_the_loss(redis_url, parts):
    with TealTigerGuard(backend=redis_url, state_dir="one machine") as first:
        first.freeze("coder")
    lose(redis_url, parts)

    with TealTigerGuard(backend=redis_url, state_dir="another") as later:
        assert later.is_frozen("coder") is ("values" not in parts)
        assert later.check_tool("other", "search").allowed and later.check_tool("other", "search").allowed
        assert resets(later) == 1


def test_a_new_process_can_read_repair_and_trim_a_full_server(server):
    store, client = open_backend(server.url), server.client()
    for _ in range(30):
        store.commit(Batch(os.urandom(4).hex(), 1, writes={KEY: b"value"}, entries=[bytes(100_000)]))
    client.script_flush()
    client.delete("{tealtiger:default}:index")
    client.config_set("maxmemory", client.info()["used_memory"] - 1_000_000)

    store = open_backend(server.url, create=False)
    assert len(store.scan(KEY[0])) == len(store.read_log(30, 5)) == 1
    store.trim_log(30)
    assert store.commit(spend()).position == 31
