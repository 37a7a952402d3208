"""A store in Redis, which any number of machines share. The work is done in store.lua."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

from tealtiger.storage import BackendMisconfigured, Batch, Commit, Key, Record
from tealtiger_backends.following import follow
from tealtiger_backends.redis.link import Link
from tealtiger_backends.redis.primary import Client, Finder, connect_like
from tealtiger_backends.redis.url import read_url
from tealtiger_backends.rules import HIGHEST, LOWEST, check_at_start, to_bytes, to_text

NEVER_FITS = (0, 1, 0)


class RedisBackend:
    """Opened from a URL, or from a redis-py client whose settings it copies.

    A namespace needs no creating here, so `create` has no effect.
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
            self._link = Link(Finder(settings, keys[0]).connect, keys)
        elif isinstance(url, Client):
            self._link = Link(partial(connect_like, url, keys[0]), keys)
        else:
            raise BackendMisconfigured("RedisBackend takes a URL, or a blocking redis.Redis or RedisCluster.")
        self._wait_replicas = wait_replicas
        check_at_start(self.log_span)

    def _run(self, *arguments: bytes | int) -> Any:
        return self._link.run(arguments)

    def commit(self, batch: Batch) -> Commit:
        mode, replicas = b"check", 0
        if batch.changes_anything:
            replicas = self._wait_replicas if batch.replicate else 0
            mode = b"replicate" if replicas else b"write"
        summary, *stale = self._link.run([b"commit", mode, *_flatten(batch)], replicas)
        outcome, seconds, microseconds, position, *values = summary.split()
        now_ms = int(seconds) * 1000 + int(microseconds) // 1000
        counters = dict(zip(batch.adds, map(int, values), strict=True))
        if outcome == b"refused":
            return Commit(False, now_ms, counters, stale=dict(_records(stale)))
        if outcome == b"applied":
            for name, amount in batch.adds.items():
                counters[name] += amount
        return Commit(True, now_ms, counters, int(position), repeat=outcome == b"repeat")

    def get(self, keys: Sequence[Key]) -> list[Record | None]:
        return [record for _, record in _records(self._run(b"get", *map(_record_name, keys)))]

    def scan(self, table: str, after: str = "", limit: int = 1000) -> list[tuple[str, Record]]:
        # ";" is the character after ":", so it closes the table's range.
        reply = self._run(b"scan", b"(" + _record_name((table, after)), to_bytes(f"(v:{table};"), limit)
        return [(key, record) for (_, key), record in _records(reply) if record]

    def counters(self, names: Sequence[str]) -> list[int]:
        return [int(value) for value in self._run(b"counters", *map(_counter_name, names))]

    def read_log(self, start: int, limit: int) -> list[tuple[int, bytes]]:
        reply = iter(self._run(b"read", max(start, 1), limit) if limit else ())
        return [(int(stamp.removesuffix(b"-0")), entry) for stamp, entry in zip(reply, reply, strict=True)]

    def log_span(self) -> range:
        return range(*self._run(b"span"))

    def trim_log(self, before: int) -> None:
        self._run(b"trim", before)

    def follow_log(self, start: int) -> AsyncIterator[tuple[int, bytes]]:
        return follow(lambda start, limit: asyncio.to_thread(self.read_log, start, limit), start)

    def close(self) -> None:
        self._link.close()


def _flatten(batch: Batch) -> list[bytes | int]:
    """The batch as store.lua takes it: each section follows its length."""
    flat: list[bytes | int] = [to_bytes(f"w:{batch.writer}"), batch.sequence, to_bytes(batch.version)]
    flat.append(len(batch.adds))
    for name, amount in batch.adds.items():
        # Lua cannot add 64-bit numbers, so it is told the range that the counter must start in.
        limit = min(batch.limits.get(name, HIGHEST), HIGHEST)
        terms = (amount, LOWEST - amount, limit - amount) if LOWEST <= amount <= HIGHEST else NEVER_FITS
        flat += _counter_name(name), *terms
    flat.append(len(batch.expect))
    for key, version in batch.expect.items():
        flat += _record_name(key), to_bytes(version)
    flat += len(batch.entries), *batch.entries
    deleted = [_record_name(key) for key, value in batch.writes.items() if value is None]
    flat.append(len(batch.writes) - len(deleted))
    for key, value in batch.writes.items():
        if value is not None:
            flat += _record_name(key), value
    flat += len(deleted), *deleted
    return flat


def _counter_name(name: str) -> bytes:
    return to_bytes(f"c:{name}")


def _record_name(key: Key) -> bytes:
    return to_bytes(f"v:{key[0]}:{key[1]}")


def _records(reply: list[bytes]) -> Iterator[tuple[Key, Record | None]]:
    items = iter(reply)
    for name, value, version in zip(items, items, items, strict=True):
        _, table, key = to_text(name).split(":", 2)
        yield (table, key), Record(value, to_text(version)) if version else None
