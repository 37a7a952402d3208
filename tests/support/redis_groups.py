"""A Redis Cluster and a Sentinel group, made of real servers on loopback."""

import time
from contextlib import ExitStack, contextmanager

from tests.support.redis_server import RedisServer, free_port

SLOTS = 16384


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return result


@contextmanager
def running_cluster(*config, **client_options):
    """Three primaries that share the slots evenly."""
    with ExitStack() as stack:
        bus_ports = [free_port() for _ in range(3)]
        nodes = [
            stack.enter_context(RedisServer("cluster-enabled yes", f"cluster-port {port}", *config))
            for port in bus_ports
        ]
        clients = [stack.enter_context(node.client(**client_options)) for node in nodes]
        for index, client in enumerate(clients):
            client.execute_command("CLUSTER SET-CONFIG-EPOCH", index + 1)
            client.execute_command("CLUSTER ADDSLOTSRANGE", SLOTS * index // 3, SLOTS * (index + 1) // 3 - 1)
        for index, client in enumerate(clients):
            client.execute_command("CLUSTER MEET", "127.0.0.1", nodes[index - 1].port, bus_ports[index - 1])
        wait_until(
            lambda: all(each.execute_command("CLUSTER INFO")["cluster_state"] == "ok" for each in clients)
        )
        yield nodes


@contextmanager
def running_pair(password="pair-password"):
    """A primary and a replica that has caught up with it."""
    login = (f"requirepass {password}", f"masterauth {password}", "repl-diskless-sync-delay 0")
    with (
        RedisServer(*login) as primary,
        RedisServer(*login, f"replicaof 127.0.0.1 {primary.port}") as replica,
        primary.client(password=password) as client,
    ):
        wait_until(lambda: client.set("ready", 1) and client.wait(1, 100))
        yield primary, replica


@contextmanager
def running_sentinel(primary, *config, password="pair-password"):
    """One Sentinel that watches a pair as the service "store", and is quick to fail over."""
    watch = [
        f"sentinel monitor store 127.0.0.1 {primary.port} 1",
        f"sentinel auth-pass store {password}",
        "sentinel down-after-milliseconds store 1000",
        "sentinel failover-timeout store 2000",
    ]
    with RedisServer(*watch, *config, sentinel=True) as sentinel:
        yield sentinel
