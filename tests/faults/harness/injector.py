"""Faults in the workers, and in each kind of store."""

import os
import resource
import signal
import sqlite3
import time
from contextlib import contextmanager, suppress
from functools import partial

from tests.faults.harness.clerk import Clerk
from tests.faults.harness.workers import DEATHS_IN_A_CALL, SHORT_PATIENCE
from tests.faults.support import FORK
from tests.support.postgres_server import PostgresServer
from tests.support.proxy import LossyProxy
from tests.support.redis_groups import wait_until
from tests.support.redis_server import RedisServer

_ORDERS = ["answer lost after a commit", "fork after use"]
_FATAL_ORDERS = [*DEATHS_IN_A_CALL, "kill in mid-commit", "exit without close"]
_INTERRUPTS = 20
"""In one fault, since few of a decision's moments are dangerous."""


def a_while(crew):
    """Shorter than the workers' patience, longer, or longer than their holds too."""
    time.sleep(crew.random.choice([0.05, 0.4, 0.7]))


def pause_worker(crew):
    pid = crew.random.choice(crew.slots).process.pid
    os.kill(pid, signal.SIGSTOP)
    a_while(crew)
    os.kill(pid, signal.SIGCONT)


def kill(number, crew):
    crew.random.choice(crew.slots).restart(number)


def tell(slots, order):
    for slot in slots:
        slot.order.value = order.encode()
    wait_until(lambda: not any(slot.order.value for slot in slots))


def give_order(order, crew):
    tell([slot := crew.random.choice(crew.slots)], order)
    if order in _FATAL_ORDERS:
        wait_until(lambda: not slot.process.is_alive())
        slot.restart()


def interrupt(crew):
    """Ctrl-C, after which the same guard must still reach its store."""
    slot = crew.random.choice([slot for slot in crew.slots if slot.role.clerk is Clerk])
    tell([slot], "catch up")  # A worker that is still starting has no handler yet.
    enough, deadline = slot.interrupts.value + _INTERRUPTS, time.monotonic() + 60
    while slot.interrupts.value < enough:
        assert time.monotonic() < deadline, "An interrupted worker has stopped deciding."
        os.kill(slot.process.pid, signal.SIGINT)
        time.sleep(crew.random.uniform(0, 0.004))
    tell([slot], "catch up")


WORKER_FAULTS = {
    "SIGKILL at any moment": partial(kill, signal.SIGKILL),
    "SIGTERM at any moment": partial(kill, signal.SIGTERM),
    "interrupts": interrupt,
    "paused worker": pause_worker,
    **{order: partial(give_order, order) for order in _ORDERS + _FATAL_ORDERS},
}
ENDS_IN_AN_OUTAGE = {
    "SIGKILL during an outage": partial(kill, signal.SIGKILL),
    "SIGTERM during an outage": partial(kill, signal.SIGTERM),
    "exit during an outage": partial(give_order, "exit without close"),
}


@contextmanager
def between(begin, end):
    begin()
    try:
        yield
    finally:
        end()


def outage_faults(outages):
    """Each outage is a context manager. It is a fault by itself, and the setting for a worker's end."""

    def alone(outage, crew):
        with outage():
            a_while(crew)

    def with_an_end(end, crew):
        with crew.random.choice(list(outages.values()))():
            time.sleep(SHORT_PATIENCE + crew.random.uniform(0, 0.2))
            end(crew)
            end(crew)

    faults = {name: partial(alone, outage) for name, outage in outages.items()}
    return faults | {name: partial(with_an_end, end) for name, end in ENDS_IN_AN_OUTAGE.items()}


@contextmanager
def locked(path):
    """By a process of its own, since a worker that is forked meanwhile must inherit no connection."""
    is_held = FORK.Event()

    def hold():
        db = sqlite3.connect(path, timeout=0, isolation_level=None)
        while not db.in_transaction:  # SQLite's own wait would starve among the workers.
            with suppress(sqlite3.OperationalError):
                db.execute("BEGIN IMMEDIATE")
            time.sleep(0.001)
        is_held.set()
        signal.pause()

    holder = FORK.Process(target=hold)
    holder.start()
    try:
        assert is_held.wait(60), "A worker never lets go of the store's lock."
        yield
    finally:
        holder.kill()
        holder.join()


def fill_disk(crew):
    """The outage files cannot be written either, so entries wait in memory, and no worker may end yet."""
    tell(crew.slots, "catch up")
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    for slot in crew.slots:
        resource.prlimit(slot.process.pid, resource.RLIMIT_FSIZE, (0, unlimited[1]))
    a_while(crew)
    for slot in crew.slots:
        resource.prlimit(slot.process.pid, resource.RLIMIT_FSIZE, unlimited)
    tell(crew.slots, "catch up")


@contextmanager
def sqlite_store(folder):
    """Each store gives its URLs, of which the last may be a proxy's, and its faults."""
    path = folder / "store.db"
    faults = outage_faults({"long lock": partial(locked, path)})
    yield [f"sqlite:///{path}"], faults | ({"full disk": fill_disk} if hasattr(resource, "prlimit") else {})


def server_outages(server):
    return {
        "server killed and restarted": partial(between, server.kill, server.start),
        "stalled server": partial(between, server.pause, server.resume),
    }


def lose_replies(proxy, crew):
    proxy.hang_up = crew.random.random() < 0.7
    proxy.replies_to_lose = crew.random.choice([1, 2, 4])
    wait_until(lambda: not proxy.replies_to_lose)


@contextmanager
def redis_store(folder):
    # Frequent rewrites keep the append-only file, and so each restart, short.
    with (
        RedisServer("auto-aof-rewrite-min-size 8mb", durable=True) as server,
        LossyProxy(server.port) as proxy,
        server.client() as client,
    ):
        limit = partial(client.config_set, "maxmemory")
        full = partial(between, partial(limit, 1), partial(limit, 0))
        faults = outage_faults(server_outages(server) | {"out of memory": full})
        faults["flushed script cache"] = lambda crew: client.script_flush()
        faults["lost replies"] = partial(lose_replies, proxy)
        yield [server.url, proxy.url], faults


@contextmanager
def postgres_store(folder):
    with PostgresServer(durable=True) as server, LossyProxy.before(server.url) as proxy:

        def end_sessions(crew):
            with server.client() as client:
                others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
                client.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")

        read_only = partial(server.set, "default_transaction_read_only")
        full = partial(between, partial(read_only, "on"), partial(read_only, "off"))
        faults = outage_faults(server_outages(server) | {"read-only server": full})
        faults |= {"sessions ended by the server": end_sessions, "lost replies": partial(lose_replies, proxy)}
        yield [server.url, proxy.url], faults


STORES = {"sqlite": sqlite_store, "redis": redis_store, "postgres": postgres_store}
