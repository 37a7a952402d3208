"""Real ways for a store to fail. Each gives a URL, and a context manager during which the store is down."""

import resource
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from tests.faults.support import set_patience
from tests.support.postgres_server import PostgresServer, needs_postgres
from tests.support.redis_server import RedisServer, needs_real_redis


@contextmanager
def _between(begin, end):
    begin()
    try:
        yield
    finally:
        end()


@contextmanager
def locked_file(name="store.db"):
    @contextmanager
    def outage():
        with closing(sqlite3.connect(name, timeout=30, isolation_level=None)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            yield

    yield f"sqlite:///{name}", outage


@contextmanager
def full_disk():
    """No file of this process can grow or change, so a test must print nothing meanwhile."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit(size):
        return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))

    yield "sqlite:///store.db", lambda: _between(limit(0), limit(limits[0]))


@contextmanager
def missing_file():
    here, away = Path("store.db"), Path("away.db")
    yield "sqlite:///store.db", lambda: _between(lambda: here.rename(away), lambda: away.rename(here))


@contextmanager
def restarted_server():
    with RedisServer(durable=True) as server:
        yield server.url, lambda: _between(server.kill, server.start)


@contextmanager
def stalled_server():
    with RedisServer() as server:
        yield server.url, lambda: _between(server.pause, server.resume)


@contextmanager
def full_server():
    with RedisServer() as server, server.client() as client:

        def limit(size):
            return lambda: client.config_set("maxmemory", size)

        yield server.url, lambda: _between(limit(1), limit(0))


@contextmanager
def restarted_postgres():
    with PostgresServer() as server:
        yield server.url, lambda: _between(server.kill, server.start)


@contextmanager
def stalled_postgres():
    with PostgresServer() as server:
        yield server.url, lambda: _between(server.pause, server.resume)


@contextmanager
def read_only_postgres():
    """Hosted servers turn read-only when their disk is nearly full."""
    with PostgresServer() as server:

        def read_only(value):
            return lambda: server.set("default_transaction_read_only", value)

        yield server.url, lambda: _between(read_only("on"), read_only("off"))


@contextmanager
def impatient():
    """Makes a stall an outage in a tenth of a second."""
    with pytest.MonkeyPatch.context() as patch:
        set_patience(0.1, patch.setattr)
        yield


EVERY_OUTAGE = [
    locked_file,
    full_disk,
    missing_file,
    *(pytest.param(each, marks=needs_real_redis) for each in (restarted_server, stalled_server, full_server)),
    *(
        pytest.param(each, marks=needs_postgres)
        for each in (restarted_postgres, stalled_postgres, read_only_postgres)
    ),
]
