"""What can go wrong with one Redis server."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tealtiger.storage import BackendMisconfigured, BackendUnavailable, Batch, open_backend
from tests.storage.helpers import KEY, gives_up_in_time, spend, spent
from tests.support.proxy import LossyProxy
from tests.support.redis_server import RedisServer, needs_real_redis

pytestmark = needs_real_redis

STATE = "{tealtiger:default}:state"


@pytest.fixture
def proxy(server):
    with LossyProxy(server.port) as proxy:
        yield proxy


def test_a_commit_is_one_round_trip(proxy):
    store = open_backend(proxy.url)
    before = proxy.script_calls
    store.commit(spend())
    assert store.commit(spend(expect={KEY: "stale.1"})).stale[KEY].value == b"value"
    assert proxy.script_calls == before + 2


def test_checks_and_reads_write_nothing(server):
    store = open_backend(server.url)
    assert store.commit(Batch("w", 1, adds={"unseen": 0}, limits={"unseen": 5})).applied
    assert not store.commit(spend(limits={"spent": 0})).applied
    assert server.client().keys() == []
    store.commit(Batch("w", 2, adds={"unseen": 0}, entries=[b"e"]))
    assert not server.client().hexists(STATE, "c:unseen")


def test_a_deleted_record_leaves_nothing_behind(server):
    store = open_backend(server.url)
    store.commit(Batch("w", 1, writes={KEY: b"secret"}))
    store.commit(Batch("w", 2, writes={KEY: None}, erase=True))
    assert server.client().keys() == [STATE.encode()]


@pytest.mark.parametrize("hang_up", [True, False])
def test_a_lost_reply_is_asked_for_again_and_counts_once(proxy, hang_up):
    store = open_backend(proxy.url)
    proxy.hang_up, proxy.replies_to_lose = hang_up, 1
    answer = store.commit(spend(limits={"spent": 1}))
    assert (answer.applied, answer.repeat, answer.position, answer.counters) == (True, True, 1, {"spent": 1})
    assert spent(store) == 1


def test_two_lost_replies_are_an_outage_and_a_later_resend_counts_once(proxy):
    store, batch = open_backend(proxy.url), spend()
    proxy.replies_to_lose = 2
    with gives_up_in_time():
        store.commit(batch)
    assert store.commit(batch).repeat
    assert spent(store) == 1


def test_a_restart_goes_unnoticed_however_many_connections_it_cut():
    with RedisServer(durable=True) as server:
        store = open_backend(server.url)
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(store.commit, [spend() for _ in range(50)]))
        server.restart()
        assert store.commit(spend()).counters == {"spent": 51}


def test_a_flushed_script_cache_goes_unnoticed(server):
    store = open_backend(server.url)
    server.client().script_flush()
    assert store.commit(spend()).applied


def test_a_server_that_is_down_at_the_start_is_an_outage_and_not_a_mistake(server):
    server.kill()
    store = open_backend(server.url)
    with gives_up_in_time(f"{server.port}.*refused"):
        store.commit(spend())
    server.start()
    assert store.commit(spend()).applied


def test_each_kind_of_stall_ends_in_time_and_is_recovered_from(server, monkeypatch):
    """The stalls run side by side, as each takes the full time."""

    def commit(store, batch):
        with gives_up_in_time():
            store.commit(batch)

    with RedisServer() as healthy, LossyProxy(healthy.port) as proxy:
        stalled, trickling = open_backend(server.url), open_backend(proxy.url)
        unresolved = open_backend(f"redis://localhost:{healthy.port}", "other")
        unresolved.close()
        look_up = socket.getaddrinfo

        def slow_look_up(host, *arguments):
            time.sleep(5 if host == "localhost" else 0)
            return look_up(host, *arguments)

        monkeypatch.setattr(socket, "getaddrinfo", slow_look_up)
        server.pause()
        proxy.seconds_per_byte = 0.5
        calls = [(store, spend()) for store in [stalled] * 20 + [trickling, unresolved]]
        with ThreadPoolExecutor(len(calls)) as threads:
            list(threads.map(commit, *zip(*calls, strict=True)))

        monkeypatch.setattr(socket, "getaddrinfo", look_up)
        server.resume()
        proxy.seconds_per_byte = 0
        assert all(store.commit(batch).applied for store, batch in calls)
        assert [spent(stalled), spent(trickling), spent(unresolved)] == [20, 1, 1]


def test_a_full_server_applies_no_half_batch_and_can_be_trimmed(server):
    store, client = open_backend(server.url), server.client()
    client.config_set("maxmemory", client.info()["used_memory"] + 2_000_000)
    applied = 0
    with pytest.raises(BackendUnavailable, match="maxmemory"):
        for number in range(1000):
            writes = {("things", str(number)): b"v"}
            applied += store.commit(
                Batch("w", number, {}, writes, {"n": 1}, entries=[bytes(100_000)] * 3)
            ).applied
    client.config_set("maxmemory", client.info()["used_memory"] - 500_000)
    with gives_up_in_time("maxmemory"):
        store.commit(Batch("x", 1, writes={("things", "0"): None}, adds={"n": 1}))
    assert store.commit(Batch("x", 2, adds={"n": 0})).counters == {"n": applied}
    assert (len(store.scan("things")), len(store.log_span())) == (applied, 3 * applied)
    store.trim_log(store.log_span().stop)
    assert store.commit(spend()).applied


@pytest.mark.parametrize("policy", ["allkeys-lru", "allkeys-lfu", "allkeys-random"])
def test_a_policy_that_could_evict_our_keys_is_refused_even_without_config(policy):
    with (
        RedisServer("maxmemory 100mb", f"maxmemory-policy {policy}", 'rename-command CONFIG ""') as server,
        pytest.raises(BackendMisconfigured, match=policy),
    ):
        open_backend(server.url)


@pytest.mark.parametrize(("memory", "policy"), [("100mb", "volatile-lru"), ("0", "allkeys-lru")])
def test_a_policy_that_cannot_evict_our_keys_is_accepted(memory, policy):
    with RedisServer(f"maxmemory {memory}", f"maxmemory-policy {policy}") as server:
        assert open_backend(server.url).commit(spend()).applied
        assert server.client().info()["db0"]["expires"] == 0


def test_the_policy_is_checked_again_on_reconnecting(server):
    store = open_backend(server.url)
    server.client().config_set("maxmemory", "100mb", "maxmemory-policy", "allkeys-lru")
    server.client().client_kill_filter(_type="normal")
    with gives_up_in_time("allkeys-lru"):
        store.commit(spend())


def test_a_newer_layout_is_refused_and_left_alone(server):
    store, client = open_backend(server.url), server.client()
    store.commit(spend())
    assert client.hincrby(STATE, "layout") == 2
    before = client.hgetall(STATE)
    with pytest.raises(BackendMisconfigured, match="2 is newer"):
        open_backend(server.url)
    with gives_up_in_time("2 is newer"):
        store.commit(spend())
    assert client.hgetall(STATE) == before
