"""The least that a store must do for a decision: add to a counter and append an entry, atomically."""

import sqlite3
import tempfile
from contextlib import closing, contextmanager

import psycopg
import redis

from tests.support.postgres_server import POSTGRES, PostgresServer
from tests.support.redis_server import REDIS_SERVER, RedisServer

ENTRY = b"e" * 400  # the size of one of ours
NO_REDIS = "Not measured: what needs `redis-server` on PATH."
NO_POSTGRES = "Not measured: what needs PostgreSQL's server."

_SCRIPT = """
redis.call('XADD', KEYS[2], '*', 'entry', ARGV[2])
return redis.call('INCRBY', KEYS[1], ARGV[1])
"""
_FUNCTION = """
CREATE TABLE counters (name text PRIMARY KEY, value bigint);
CREATE TABLE log (id bigserial PRIMARY KEY, entry bytea);
INSERT INTO counters VALUES ('spent', 0);
CREATE FUNCTION bare(amount bigint, line bytea, OUT total bigint) LANGUAGE plpgsql AS $$ BEGIN
    UPDATE counters SET value = value + amount WHERE name = 'spent' RETURNING value INTO total;
    INSERT INTO log (entry) VALUES (line);
END $$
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


@contextmanager
def postgres_store():
    """The URL of an empty PostgreSQL with fsync on, by name, if there is a server to start."""
    if POSTGRES is None:
        yield {}
        return
    with PostgresServer(durable=True) as server:
        with server.client() as client:
            client.execute(_FUNCTION)
        yield {"PostgreSQL": server.url}


def notes(urls):
    return [] if "Redis" in urls else [NO_REDIS]


def operation(url):
    """A function that makes one bare operation on that kind of store."""
    if url.startswith("redis"):
        script = redis.Redis.from_url(url).register_script(_SCRIPT)
        return lambda: script(["spent", "log"], [1, ENTRY])
    if url.startswith("postgres"):
        cursor = psycopg.connect(url, autocommit=True).cursor()
        return lambda: cursor.execute("SELECT bare(%s, %s)", (1, ENTRY)).fetchone()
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
