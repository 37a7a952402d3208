"""A store in Redis, which any number of machines share. The work is done in store.lua."""

from collections.abc import AsyncIterator, Iterator, Sequence
from importlib.resources import files
from urllib.parse import quote

import redis

from tealtiger.storage import BackendUnavailable, Batch, Commit, Key, Record
from tealtiger_backends.following import follow
from tealtiger_backends.rules import HIGHEST, LOWEST, to_bytes, to_text

SCRIPT = files(__package__).joinpath("store.lua").read_bytes()


class RedisBackend:
    in_process = False

    def __init__(self, url: str, namespace: str = "default", create: bool = True) -> None:
        tag = quote(to_bytes(namespace), safe="")
        self._keys = [f"{{tealtiger:{tag}}}:{part}".encode() for part in ("state", "values", "index", "log")]
        self._client = redis.Redis.from_url(url, socket_timeout=1.5, socket_connect_timeout=1.5, protocol=2)
        self._script = self._client.register_script(SCRIPT)

    def _run(self, *arguments):
        try:
            return self._script(self._keys, arguments)
        except redis.RedisError as error:
            raise BackendUnavailable(str(error)) from None

    def commit(self, batch: Batch) -> Commit:
        mode = b"write" if batch.changes_anything else b"check"
        summary, *stale = self._run(b"commit", mode, *_flatten(batch))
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
        return [(int(id.removesuffix(b"-0")), entry) for id, entry in zip(reply, reply, strict=True)]

    def log_span(self) -> range:
        return range(*self._run(b"span"))

    def trim_log(self, before: int) -> None:
        self._run(b"trim", before)

    def follow_log(self, start: int) -> AsyncIterator[tuple[int, bytes]]:
        import asyncio

        return follow(lambda start, limit: asyncio.to_thread(self.read_log, start, limit), start)

    def close(self) -> None:
        self._client.close()


def _flatten(batch: Batch) -> list[bytes | int]:
    """The batch as store.lua takes it: each section follows its length."""
    flat: list[bytes | int] = [to_bytes(f"w:{batch.writer}"), batch.sequence, to_bytes(batch.version)]
    flat.append(len(batch.adds))
    for name, amount in batch.adds.items():
        # Lua cannot add 64-bit numbers, so it is told the range that the counter must start in.
        limit = min(batch.limits.get(name, HIGHEST), HIGHEST)
        flat += _counter_name(name), amount, LOWEST - amount, limit - amount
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
