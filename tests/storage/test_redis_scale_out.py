"""Cluster, Sentinel and replicas, on real servers."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from redis.crc import key_slot

from tealtiger.storage import BackendMisconfigured, open_backend
from tealtiger_backends.redis import RedisBackend
from tests.storage.helpers import gives_up_in_time, spend, spent, try_commit
from tests.support.proxy import LossyProxy
from tests.support.redis_groups import running_pair, running_sentinel, wait_until
from tests.support.redis_server import needs_real_redis

pytestmark = needs_real_redis


@pytest.fixture
def nodes(cluster):
    return [node.client(password="cluster-password") for node in cluster]


@pytest.fixture
def dead_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def keys_of(node, namespace):
    return node.keys(f"{{tealtiger:{namespace}}}:*")


def test_namespaces_spread_over_a_cluster_and_each_stays_whole(cluster_url, nodes):
    homes = set()
    for namespace in map(str, range(12)):
        open_backend(cluster_url, namespace).commit(spend())
        counts = [len(keys_of(node, namespace)) for node in nodes]
        assert sorted(counts) == [0, 0, 4]
        homes.add(counts.index(4))
    assert len(homes) == 3


def test_a_namespace_is_followed_when_its_slot_moves(cluster, cluster_url, nodes):
    store = open_backend(cluster_url, "moving")
    store.commit(spend())
    source, target = sorted(nodes, key=lambda node: not keys_of(node, "moving"))[:2]
    keys, slot = keys_of(source, "moving"), key_slot(b"tealtiger:moving")
    source_id, target_id = (node.execute_command("CLUSTER", "MYID") for node in (source, target))
    target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)

    def move(keys):
        source.migrate("127.0.0.1", cluster[nodes.index(target)].port, keys, 0, 5000, auth="cluster-password")

    move(keys[:2])
    with ThreadPoolExecutor() as threads:
        during = threads.submit(store.commit, spend())
        time.sleep(0.1)
        move(keys[2:])
        time.sleep(0.1)
        for node in sorted(nodes, key=lambda node: node is not target):
            node.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
    assert during.result().counters == {"spent": 2}
    assert len(keys_of(target, "moving")) == 4


def test_one_live_node_in_the_url_is_enough(cluster_url, dead_port):
    url = cluster_url.replace("@", f"@127.0.0.1:{dead_port},")
    assert open_backend(url, "dead seed").commit(spend()).applied


def test_the_nodes_in_the_url_may_go_once_the_cluster_is_known(cluster):
    with LossyProxy(cluster[0].port) as seed:
        store = open_backend(seed.url.replace("://", "+cluster://:cluster-password@"), "lost seed")
    store.close()
    assert store.commit(spend()).applied


def test_a_plain_url_to_a_cluster_says_what_to_use(cluster_url):
    with pytest.raises(BackendMisconfigured, match=r"Use redis\+cluster://"):
        for namespace in map(str, range(12)):
            open_backend(cluster_url.replace("+cluster", ""), namespace)


def test_the_users_own_cluster_client(cluster, cluster_url):
    with redis.RedisCluster("127.0.0.1", cluster[0].port, password="cluster-password") as client:
        for namespace in ("own a", "own b", "own c"):
            RedisBackend(client, namespace).commit(spend())
            assert spent(open_backend(cluster_url, namespace)) == 1


def test_a_sentinel_failover_keeps_what_replicas_confirmed(dead_port):
    with running_pair() as (primary, replica), running_sentinel(primary, "requirepass watch") as sentinel:
        url = f"redis+sentinel://:pair-password@127.0.0.1:{dead_port},127.0.0.1:{sentinel.port}"
        for rest, problem in [
            ("/store", "add sentinel_password"),
            ("/store?sentinel_password=wrong", "refused the login"),
            ("/stoer?sentinel_password=watch", "does not know the service"),
        ]:
            with pytest.raises(BackendMisconfigured, match=problem):
                open_backend(url + rest)
        store = open_backend(f"{url}/store/1?sentinel_password=watch&wait_replicas=1")
        watchers = redis.Sentinel([("127.0.0.1", sentinel.port)], sentinel_kwargs={"password": "watch"})
        from_client = RedisBackend(watchers.master_for("store", password="pair-password", db=1))
        wait_until(lambda: watchers.discover_slaves("store"))
        confirmed = spend(replicate=True)
        store.commit(confirmed)

        primary.kill()
        batch = spend()
        assert wait_until(lambda: try_commit(store, batch)).counters == {"spent": 2}
        assert wait_until(lambda: try_commit(from_client, confirmed)).repeat
        assert spent(open_backend(f"redis://:pair-password@127.0.0.1:{replica.port}/1")) == 2


@pytest.fixture
def pair():
    with running_pair() as pair:
        yield pair


def test_only_marked_batches_wait_for_replicas_and_a_resend_waits_again(pair):
    primary, replica = pair
    with LossyProxy(primary.port) as proxy:
        store = open_backend(proxy.url.replace("//", "//:pair-password@") + "?wait_replicas=1")
        replica.pause()
        assert store.commit(spend()).applied
        batch = spend(replicate=True)
        proxy.replies_to_lose = 1
        with gives_up_in_time("0 of 1 replicas"):
            store.commit(batch)
        replica.resume()
        assert store.commit(batch).repeat
    assert replica.client(password="pair-password").hget("{tealtiger:default}:state", "c:spent") == b"2"


def test_a_demoted_primary_is_neither_written_nor_read(pair):
    primary, replica = pair
    store = open_backend(f"redis://:pair-password@127.0.0.1:{primary.port}")
    primary.client(password="pair-password").replicaof("127.0.0.1", replica.port)
    for call in (lambda: store.commit(spend()), store.log_span):
        with gives_up_in_time("is a replica"):
            call()
