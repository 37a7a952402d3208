"""A store in this process's memory. Each one that is opened is new and private."""

import threading
from collections.abc import Sequence
from itertools import islice
from time import time_ns

from sortedcontainers import SortedList

from tealtiger.storage import ABSENT, BackendMisconfigured, Batch, Commit, ForkAware, Key, Record
from tealtiger_backends.rules import adds_fit


class MemoryBackend(ForkAware):
    in_process = True
    location = "memory"

    def __init__(self, url: str = "memory://", namespace: str = "default", create: bool = True) -> None:
        if url != "memory://":
            raise BackendMisconfigured(
                "Nothing may follow memory://. To share a store, use sqlite:///file.db."
            )
        self._lock = threading.Lock()
        self._records: dict[Key, Record] = {}
        self._sorted_keys = SortedList()
        self._counters: dict[str, int] = {}
        self._log: list[bytes] = []
        self._trimmed = 0
        self._last_batch: dict[str, tuple[int, int]] = {}
        self._unfinished: tuple[Batch, dict[str, int], int] | None = None
        self.watch_forks()

    def commit(self, batch: Batch) -> Commit:
        with self._lock:
            self._finish()
            now_ms = time_ns() // 1_000_000
            counters = {}
            for name in batch.adds:
                counters[name] = self._counters.get(name, 0)
            last = self._last_batch.get(batch.writer)
            if last and batch.sequence <= last[0]:
                return Commit(
                    True, now_ms, counters, last[1] if batch.sequence == last[0] else 0, repeat=True
                )
            if batch.after and batch.after > (last[0] if last else 0):
                return Commit(False, now_ms, counters, forgotten=True)
            stale = {}
            for key in batch.expect:
                record = self._records.get(key)
                if batch.expect[key] != (ABSENT if record is None else record.version):
                    stale[key] = record
            if stale or (counters and not adds_fit(batch, counters)):
                return Commit(False, now_ms, counters, stale=stale)
            if not (batch.entries or batch.changes_anything):
                return Commit(True, now_ms, counters)
            for name in counters:
                counters[name] += batch.adds[name]
            self._unfinished = batch, counters, len(self._log)
            return Commit(True, now_ms, counters, self._apply(*self._unfinished))

    def _apply(self, batch: Batch, totals: dict[str, int], log_length: int) -> int:
        """It can run again from the start, so that a batch which Ctrl-C cut short is still applied whole."""
        for name in totals:
            if totals[name]:
                self._counters[name] = totals[name]
            elif name in self._counters:
                del self._counters[name]
        if batch.writes:
            self._write(batch.writes, batch.version)
        self._log[log_length:] = batch.entries
        position = self._trimmed + len(self._log) if batch.entries else 0
        self._last_batch[batch.writer] = (batch.sequence, position)
        for writer in batch.retire:
            self._last_batch.pop(writer, None)
        self._unfinished = None
        return position

    def _finish(self) -> None:
        if self._unfinished:
            self._sorted_keys = SortedList(self._records)  # It may have been left half changed.
            self._apply(*self._unfinished)

    def _write(self, writes: dict[Key, bytes | None], version: str) -> None:
        for key, value in writes.items():
            if value is not None:
                if key not in self._records:
                    self._sorted_keys.add(key)
                self._records[key] = Record(value, version)
            elif self._records.pop(key, None):
                self._sorted_keys.remove(key)

    def get(self, keys: Sequence[Key]) -> list[Record | None]:
        with self._lock:
            self._finish()
            return [self._records.get(key) for key in keys]

    def scan(self, table: str, after: str = "", limit: int = 1000) -> list[tuple[str, Record]]:
        with self._lock:
            self._finish()
            keys = self._sorted_keys.irange((table, after), (table + "\0",), inclusive=(False, False))
            return [(key[1], self._records[key]) for key in islice(keys, limit)]

    def counters(self, names: Sequence[str]) -> list[int]:
        with self._lock:
            self._finish()
            return [self._counters.get(name, 0) for name in names]

    def read_log(self, start: int, limit: int) -> list[tuple[int, bytes]]:
        with self._lock:
            self._finish()
            skipped = max(0, start - 1 - self._trimmed)
            return list(enumerate(self._log[skipped : skipped + limit], self._trimmed + skipped + 1))

    def log_span(self) -> range:
        with self._lock:
            self._finish()
            return range(self._trimmed + 1, self._trimmed + len(self._log) + 1)

    def trim_log(self, before: int) -> None:
        with self._lock:
            self._finish()
            count = min(max(0, before - 1 - self._trimmed), len(self._log))
            self._log, self._trimmed = self._log[count:], self._trimmed + count

    def close(self) -> None:
        pass

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, in_child: bool) -> None:
        self._lock.release()
