"""A store in Redis, which any number of machines share. The work is done in store.lua."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote

from redis import RedisCluster

from tealtiger.storage import BackendMisconfigured, Batch, Commit, Key, Record
from tealtiger_backends.redis.link import Link
from tealtiger_backends.redis.primary import Client, Finder, connect_like
from tealtiger_backends.redis.url import read_url
from tealtiger_backends.rules import HIGHEST, LOWEST, check_at_start, to_bytes, to_text

ONLY_READS, NEVER_FITS = b"", b"0 1 0"
"""Special terms for an add: none at all, and a range with nothing in it."""


class RedisBackend:
    """Opened from a URL, or from a redis-py client whose settings it copies.

    A namespace needs no creating here. Without `create`, a user who may only read is accepted.
    """

    in_process = False

    def __init__(
        self, url: str | Client, namespace: str = "default", create: bool = True, *, wait_replicas: int = 0
    ) -> None:
        tag = quote(to_bytes(namespace), safe="")
        keys = [f"{{tealtiger:{tag}}}:{part}".encode() for part in ("state", "values", "index", "log")]
        if isinstance(url, str):
            settings = read_url(url)
            wait_replicas = max(wait_replicas, settings.wait_replicas)
            place = _place(settings.service, settings.addresses, settings.database)
            self._link = Link(Finder(settings, keys[0]).connect, keys)
        elif isinstance(url, Client):
            place = _place_of(url)
            self._link = Link(partial(connect_like, url, keys[0]), keys)
        else:
            raise BackendMisconfigured("RedisBackend takes a URL, or a blocking redis.Redis or RedisCluster.")
        self.location = f"redis {place} {tag}"
        self._wait_replicas = wait_replicas
        check_at_start(partial(self._link.probe, writes=create, waits=create and wait_replicas > 0))

    def _run(self, *arguments: bytes) -> Any:
        return self._link.run(arguments)

    def commit(self, batch: Batch) -> Commit:
        mode, replicas = b"check", 0
        if batch.changes_anything:
            replicas = self._wait_replicas if batch.replicate else 0
            mode = b"replicate" if replicas else b"write"
        reply = self._link.run([b"commit", mode, *_flatten(batch)], replicas or None)
        *stale, summary = reply if isinstance(reply, list) else [reply]
        outcome, seconds, microseconds, position, *values = summary.split()
        now_ms = int(seconds) * 1000 + int(microseconds) // 1000
        counters = dict(zip(batch.adds, map(int, values), strict=True))
        if outcome == b"refused":
            return Commit(False, now_ms, counters, stale=dict(_records(stale)))
        if outcome == b"forgotten":
            return Commit(False, now_ms, counters, forgotten=True)
        if outcome == b"applied":
            for name, amount in batch.adds.items():
                counters[name] += amount
        return Commit(True, now_ms, counters, int(position), repeat=outcome == b"repeat")

    def get(self, keys: Sequence[Key]) -> list[Record | None]:
        return [record for _, record in _records(self._run(b"get", *map(_record_name, keys)))]

    def scan(self, table: str, after: str = "", limit: int = 1000) -> list[tuple[str, Record]]:
        # ";" is the character after ":", so it closes the table's range.
        bounds = b"(" + _record_name((table, after)), to_bytes(f"(v:{table};")
        reply = self._run(b"scan", *bounds, b"%d" % limit)
        return [(key, record) for (_, key), record in _records(reply) if record]

    def counters(self, names: Sequence[str]) -> list[int]:
        return [int(value) for value in self._run(b"counters", *map(_counter_name, names))]

    def read_log(self, start: int, limit: int) -> list[tuple[int, bytes]]:
        reply = iter(self._run(b"read", b"%d" % max(start, 1), b"%d" % limit) if limit else ())
        return [(int(stamp.removesuffix(b"-0")), entry) for stamp, entry in zip(reply, reply, strict=True)]

    def log_span(self) -> range:
        return range(*self._run(b"span"))

    def trim_log(self, before: int) -> None:
        self._run(b"trim", b"%d" % before)

    def close(self) -> None:
        self._link.close()


def _flatten(batch: Batch) -> list[bytes]:
    """The batch as store.lua takes it: its id, section lengths, the names to read, and then the sections."""
    names = [*map(_counter_name, batch.adds), *map(_record_name, batch.expect), to_bytes(f"w:{batch.writer}")]
    sections = [_terms(amount, batch.limits.get(name, HIGHEST)) for name, amount in batch.adds.items()]
    sections += map(to_bytes, batch.expect.values())
    sections += batch.entries
    deleted = [to_bytes(f"w:{writer}") for writer in batch.retire]
    puts = 0
    for key, value in batch.writes.items():
        if value is None:
            deleted.append(_record_name(key))
        else:
            sections += _record_name(key), value
            puts += 1
    lengths = len(batch.adds), len(batch.expect), len(batch.entries), puts
    head = b"%d" % batch.sequence, to_bytes(batch.version), b"%d %d %d %d %d" % (batch.after, *lengths)
    return [*head, *names, *sections, *deleted]


@lru_cache(maxsize=256)
def _terms(amount: int, limit: int) -> bytes:
    """The amount, and the least and most that its counter may start at: Lua cannot add 64-bit numbers."""
    if not LOWEST <= amount <= HIGHEST:
        return NEVER_FITS
    if amount == 0 and limit >= HIGHEST:
        return ONLY_READS
    return b"%d %d %d" % (amount, LOWEST - amount, min(limit, HIGHEST) - amount)


@lru_cache(maxsize=256)
def _counter_name(name: str) -> bytes:
    return to_bytes(f"c:{name}")


def _record_name(key: Key) -> bytes:
    return to_bytes(f"v:{key[0]}:{key[1]}")


def _records(reply: list[bytes]) -> Iterator[tuple[Key, Record | None]]:
    items = iter(reply)
    for name, value, version in zip(items, items, items, strict=True):
        _, table, key = to_text(name).split(":", 2)
        yield (table, key), Record(value, to_text(version)) if version else None


def _place(service: str, addresses: Sequence[tuple[str, int]], database: int) -> str:
    hosts = sorted(f"{host.lower().replace('127.0.0.1', 'localhost')}:{port}" for host, port in addresses)
    return f"{','.join(hosts)}/{service}/{database}"


def _place_of(client: Client) -> str:
    if isinstance(client, RedisCluster):
        # Older clients forget which nodes they were given.
        nodes = getattr(client, "startup_nodes", None) or client.nodes_manager.startup_nodes.values()
        return _place("", [(node.host, node.port) for node in nodes], 0)
    pool = client.connection_pool
    named = pool.connection_kwargs
    address = (named.get("path") or named.get("host", ""), named.get("port", 6379))
    return _place(getattr(pool, "service_name", ""), [address], named.get("db", 0))
