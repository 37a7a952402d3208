"""A primary that dies under a guard, and a replica that takes its place."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from redis.crc import key_slot

from tests.faults.support import codes, money
from tests.support.core import spend
from tests.support.redis_groups import SLOTS, running_cluster, running_pair, running_sentinel, wait_until
from tests.support.redis_server import RedisServer, free_port, needs_real_redis

QUICK_TO_FAIL_OVER = (
    "cluster-node-timeout 700",
    "repl-diskless-sync-delay 0",
    "cluster-replica-validity-factor 0",
)


@contextmanager
def sentinel_group():
    with running_pair() as (primary, replica), running_sentinel(primary) as sentinel:
        wait_until(lambda: sentinel.client().sentinel_slaves("store"))
        yield f"redis+sentinel://:pair-password@127.0.0.1:{sentinel.port}/store", primary, replica


@contextmanager
def cluster_with_a_replica():
    bus_port = free_port()
    with (
        running_cluster(*QUICK_TO_FAIL_OVER) as nodes,
        RedisServer("cluster-enabled yes", f"cluster-port {bus_port}", *QUICK_TO_FAIL_OVER) as replica,
    ):
        slot = key_slot(f"tealtiger:{os.environ['TEALTIGER_NAMESPACE']}".encode())
        primary = nodes[sum(slot >= SLOTS * third // 3 for third in (1, 2))]
        primary_id = primary.client().execute_command("CLUSTER", "MYID")
        for node in nodes:
            node.client().execute_command("CLUSTER", "MEET", "127.0.0.1", replica.port, bus_port)
        wait_until(lambda: primary_id in replica.client().execute_command("CLUSTER", "NODES"))
        replica.client().execute_command("CLUSTER", "REPLICATE", primary_id)
        wait_until(lambda: replica.client().info("replication").get("master_link_status") == "up")
        for node in nodes:
            wait_until(lambda node=node: b"slave" in node.client().execute_command("CLUSTER", "NODES"))
        yield "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in nodes), primary, replica


def fail_over(group, open_guard):
    with group() as (url, primary, replica), open_guard(url) as guard:
        confirming = open_guard(url + "?wait_replicas=1")
        spend(guard, 1)
        confirming.freeze("confirmed")
        # With the link cut, what follows reaches the primary alone.
        replica.pause()
        primary.client(password="pair-password" if "@" in url else None).client_kill_filter(_type="slave")
        guard.freeze("unconfirmed")
        spend(confirming, 2)
        primary.kill()
        replica.resume()

        assert guard.check_tool("coder", "search").reason_codes == ["BACKEND_UNAVAILABLE"]
        wait_until(lambda: guard.check_tool("coder", "search").allowed)
        # No replica is left to confirm anything, which must not hold up a restore.
        assert confirming.check_tool("coder", "search").allowed

        newcomer = open_guard(url)
        assert newcomer.is_frozen("confirmed") and newcomer.is_frozen("unconfirmed")
        assert money(newcomer) == (3, 0)
        assert "STORE_RESET" in codes(guard) and guard.verify_audit_trail().ok


@needs_real_redis
def test_a_guard_follows_a_failover_and_puts_back_what_the_replica_missed(open_guard):
    with ThreadPoolExecutor() as threads:  # at once, since both mostly wait
        list(threads.map(fail_over, [sentinel_group, cluster_with_a_replica], [open_guard] * 2))
