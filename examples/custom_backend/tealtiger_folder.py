"""folder://PATH keeps each namespace in a JSON file, which is read and rewritten whole under a lock.

That keeps the protocol in plain view. It is too slow for a store of any size.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from tealtiger.storage import ABSENT, BackendMisconfigured, BackendUnavailable, Batch, Commit, Key, Record

INT64 = range(-(2**63), 2**63)


@dataclass
class Contents:
    """What a file holds. Bytes are written in hex."""

    tables: dict[str, dict[str, tuple[str, str]]] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)
    writers: dict[str, tuple[int, int]] = field(default_factory=dict)
    log: list[str] = field(default_factory=list)
    first: int = 1

    def record(self, key: Key) -> Record | None:
        stored = self.tables.get(key[0], {}).get(key[1])
        return Record(bytes.fromhex(stored[0]), stored[1]) if stored else None

    def stale(self, batch: Batch) -> dict[Key, Record | None]:
        current = {key: self.record(key) for key in batch.expect}
        return {
            key: now for key, now in current.items() if batch.expect[key] != (now.version if now else ABSENT)
        }

    def apply(self, batch: Batch, totals: dict[str, int]) -> int:
        for (table, key), value in batch.writes.items():
            if value is None:
                self.tables.get(table, {}).pop(key, None)
            else:
                self.tables.setdefault(table, {})[key] = (value.hex(), batch.version)
        self.counters |= {name: total for name, total in totals.items() if batch.adds[name]}
        self.log += [entry.hex() for entry in batch.entries]
        position = self.first + len(self.log) - 1 if batch.entries else 0
        self.writers[batch.writer] = (batch.sequence, position)
        for writer in batch.retire:
            self.writers.pop(writer, None)
        return position


class FolderBackend:
    in_process = False

    def __init__(self, url: str, namespace: str, create: bool) -> None:
        folder = Path(url.removeprefix("folder://")).absolute()
        if create:
            folder.mkdir(mode=0o700, exist_ok=True)
        if not folder.is_dir():
            raise BackendMisconfigured(f"There is no store at {folder}.")
        self._path = folder / f"{sha256(ascii(namespace).encode()).hexdigest()}.json"
        self.location = f"folder {self._path}"

    @contextmanager
    def _locked(self) -> Iterator[Contents]:
        try:
            with self._path.with_suffix(".lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                try:
                    yield self._read()
                finally:
                    fcntl.flock(lock, fcntl.LOCK_UN)  # A forked child may have the file open too.
        except OSError as error:
            raise BackendUnavailable(str(error)) from error

    def _read(self) -> Contents:
        """Needs no lock, since the file is only ever replaced whole."""
        try:
            return Contents(**json.loads(self._path.read_text()))
        except FileNotFoundError:
            return Contents()
        except (OSError, ValueError) as error:
            raise BackendUnavailable(str(error)) from error

    def _save(self, contents: Contents) -> None:
        with self._path.with_suffix(".new").open("w") as draft:
            draft.write(json.dumps(vars(contents)))
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, self._path)

    def commit(self, batch: Batch) -> Commit:
        with self._locked() as contents:
            now_ms = time.time_ns() // 1_000_000
            counters = {name: contents.counters.get(name, 0) for name in batch.adds}
            last = contents.writers.get(batch.writer)
            if last and batch.sequence <= last[0]:
                return Commit(
                    True, now_ms, counters, last[1] if batch.sequence == last[0] else 0, repeat=True
                )
            if batch.after > (last[0] if last else 0):
                return Commit(False, now_ms, counters, forgotten=True)
            totals = {name: counters[name] + amount for name, amount in batch.adds.items()}
            stale = contents.stale(batch)
            over_limit = any(totals[name] > limit for name, limit in batch.limits.items())
            overflows = any(number not in INT64 for number in [*totals.values(), *batch.adds.values()])
            if stale or over_limit or overflows:
                return Commit(False, now_ms, counters, stale=stale)
            if not batch.changes_anything:
                return Commit(True, now_ms, counters)
            position = contents.apply(batch, totals)
            self._save(contents)
            return Commit(True, now_ms, totals, position)

    def get(self, keys: Sequence[Key]) -> list[Record | None]:
        return list(map(self._read().record, keys))

    def scan(self, table: str, after: str = "", limit: int = 1000) -> list[tuple[str, Record]]:
        contents = self._read()
        keys = sorted(key for key in contents.tables.get(table, {}) if key > after)[:limit]
        return [(key, record) for key in keys if (record := contents.record((table, key)))]

    def counters(self, names: Sequence[str]) -> list[int]:
        counters = self._read().counters
        return [counters.get(name, 0) for name in names]

    def read_log(self, start: int, limit: int) -> list[tuple[int, bytes]]:
        contents = self._read()
        start = max(start, contents.first)
        return list(enumerate(map(bytes.fromhex, contents.log[start - contents.first :][:limit]), start))

    def log_span(self) -> range:
        contents = self._read()
        return range(contents.first, contents.first + len(contents.log))

    def trim_log(self, before: int) -> None:
        with self._locked() as contents:
            count = min(max(before - contents.first, 0), len(contents.log))
            del contents.log[:count]
            contents.first += count
            self._save(contents)

    def close(self) -> None:
        pass
