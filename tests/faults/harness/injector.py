"""Faults in the workers, and in each kind of store."""

import os
import resource
import signal
import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from tests.faults.harness.workers import DEATHS_IN_A_CALL
from tests.support.proxy import LossyProxy
from tests.support.redis_groups import wait_until
from tests.support.redis_server import RedisServer

_ORDERS = ["answer lost after a commit", "fork after use"]
_FATAL_ORDERS = [*DEATHS_IN_A_CALL, "kill in mid-commit", "exit without close"]


def a_while(crew):
    """Shorter than the workers' patience, or longer."""
    time.sleep(crew.random.choice([0.05, 0.5, 0.8]))


def kill_at_random(crew):
    crew.random.choice(crew.slots).restart()


def pause_worker(crew):
    pid = crew.random.choice(crew.slots).process.pid
    os.kill(pid, signal.SIGSTOP)
    a_while(crew)
    os.kill(pid, signal.SIGCONT)


def give_order(order, crew):
    slot = crew.random.choice(crew.slots)
    slot.order.value = order.encode()
    wait_until(lambda: not slot.order.value)
    if order in _FATAL_ORDERS:
        wait_until(lambda: not slot.process.is_alive())
        slot.restart()


WORKER_FAULTS = {
    "kill at any moment": kill_at_random,
    "paused worker": pause_worker,
    **{order: partial(give_order, order) for order in _ORDERS + _FATAL_ORDERS},
}


def hold_lock(path, crew):
    with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        a_while(crew)


def fill_disk(crew, kill=False):
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    for slot in crew.slots:
        resource.prlimit(slot.process.pid, resource.RLIMIT_FSIZE, (0, unlimited[1]))
    a_while(crew)
    if kill:
        kill_at_random(crew)
    for slot in crew.slots:
        resource.prlimit(slot.process.pid, resource.RLIMIT_FSIZE, unlimited)


@contextmanager
def sqlite_store(folder):
    """Gives the store's URLs and its faults, like `redis_store`."""
    path = folder / "store.db"
    faults = {"long lock": partial(hold_lock, path)}
    if hasattr(resource, "prlimit"):
        faults |= {"full disk": fill_disk, "kill during an outage": partial(fill_disk, kill=True)}
    yield [f"sqlite:///{path}"], faults


class RedisFaults:
    def __init__(self, server, proxy, client):
        self.server, self.proxy, self.client = server, proxy, client

    def restart(self, crew, kill=False):
        self.server.kill()
        a_while(crew)
        if kill:
            kill_at_random(crew)
        self.server.start()

    def stall(self, crew):
        self.server.pause()
        a_while(crew)
        self.server.resume()

    def exhaust_memory(self, crew):
        self.client.config_set("maxmemory", 1)
        a_while(crew)
        self.client.config_set("maxmemory", 0)

    def flush_scripts(self, crew):
        self.client.script_flush()

    def lose_replies(self, crew):
        self.proxy.hang_up = crew.random.random() < 0.7
        self.proxy.replies_to_lose = crew.random.choice([1, 2, 8])
        wait_until(lambda: not self.proxy.replies_to_lose)


@contextmanager
def redis_store(folder):
    with ExitStack() as stack:
        # Frequent rewrites keep the append-only file, and so each restart, short.
        server = stack.enter_context(RedisServer("auto-aof-rewrite-min-size 8mb", durable=True))
        proxy = stack.enter_context(LossyProxy(server.port))
        redis = RedisFaults(server, proxy, stack.enter_context(server.client()))
        faults = {
            "server killed and restarted": redis.restart,
            "kill during an outage": partial(redis.restart, kill=True),
            "stalled server": redis.stall,
            "out of memory": redis.exhaust_memory,
            "flushed script cache": redis.flush_scripts,
            "lost replies": redis.lose_replies,
        }
        yield [server.url, proxy.url], faults


STORES = {"sqlite": sqlite_store, "redis": redis_store}
