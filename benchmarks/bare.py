"""The least that a store must do for a decision: add to a counter and append an entry, atomically."""

import sqlite3
import tempfile
from contextlib import closing, contextmanager

import redis

from tests.support.redis_server import REDIS_SERVER, RedisServer

ENTRY = b"e" * 400  # the size of one of ours
NO_REDIS = "Not measured: what needs `redis-server` on PATH."

_SCRIPT = """
redis.call('XADD', KEYS[2], '*', 'entry', ARGV[2])
return redis.call('INCRBY', KEYS[1], ARGV[1])
"""
_TABLES = """
PRAGMA journal_mode = WAL;
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER) WITHOUT ROWID;
CREATE TABLE log (id INTEGER PRIMARY KEY, entry BLOB);
INSERT INTO counters VALUES ('spent', 0);
"""


@contextmanager
def shared_stores():
    """The URLs of an empty SQLite file and, if there is a server to start, of an empty Redis, by name."""
    with tempfile.TemporaryDirectory() as folder:
        urls = {"SQLite": f"sqlite:///{folder}/store.db"}
        with closing(sqlite3.connect(_bare_file(urls["SQLite"]))) as db:
            db.executescript(_TABLES)
        if REDIS_SERVER is None:
            yield urls
            return
        with RedisServer() as server:
            yield {**urls, "Redis": server.url}


def notes(urls):
    return [] if "Redis" in urls else [NO_REDIS]


def operation(url):
    """A function that makes one bare operation on that kind of store."""
    if url.startswith("redis"):
        script = redis.Redis.from_url(url).register_script(_SCRIPT)
        return lambda: script(["spent", "log"], [1, ENTRY])
    db = sqlite3.connect(_bare_file(url), timeout=60, isolation_level=None)
    db.execute("PRAGMA synchronous = FULL")

    def transaction():
        db.execute("BEGIN IMMEDIATE")
        db.execute("UPDATE counters SET value = value + 1 WHERE name = 'spent'")
        db.execute("INSERT INTO log (entry) VALUES (?)", (ENTRY,))
        db.execute("COMMIT")

    return transaction


def _bare_file(url):
    return f"{url.removeprefix('sqlite:///')}.bare"
