"""What this machine last saw in a store, which is what a restore puts back.

Records go to the outage file as soon as they change. Counters change with every call, so a thread
writes them a second later.
"""

import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from time import monotonic, sleep
from typing import Any, NamedTuple

from msgspec.structs import replace

from tealtiger.cache import BoundedCache
from tealtiger.forks import ForkAware
from tealtiger.names import nameless_key
from tealtiger.storage import Key
from tealtiger.store.outage_file import OutageFile
from tealtiger.store.tables import DAY_MS, NAMESPACE, NAMESPACE_KEY, TABLES, Namespace, Table, newer_fields
from tealtiger.store.transaction import Reader

_DELAY_SECONDS = 1.0
_POLL_SECONDS = 0.05
_COUNTERS_KEPT_MS = 45 * DAY_MS
_UNKNOWN_VERSION = "?"


class Count(NamedTuple):
    """Of two, the greater is the later."""

    reset_ms: int
    """When any counter had last been reset."""
    value: int
    seen_ms: int


class Change(NamedTuple):
    """A commit that the store acknowledged."""

    made_ms: int = 0
    writer: str = "nobody"
    sequence: int = 0


class LastSeen(ForkAware):
    def __init__(self, store: Reader, file: OutageFile | None, prefix: str) -> None:
        """It keeps the counters whose names start with `prefix`."""
        self.change = Change()
        self._store = store
        self._file = file
        self._prefix = prefix
        self._counts: BoundedCache[str, Count] = BoundedCache(50_000)
        self.after_fork(in_child=True)
        self.watch_forks()
        if file is not None:
            self.change = dict(file.scan("commits", Change)).get("last", self.change)
        for where, value in self.records().items():
            store.restorable[where] = (_UNKNOWN_VERSION, value)
        self._saved_change = self.change

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._unsaved: dict[str, Count] = {}
            self._thread: threading.Thread | None = None
            self._saving = threading.RLock()

    def note(self, reset_ms: int, counters: Mapping[str, int], now_ms: int) -> None:
        """After each commit."""
        for name, value in counters.items():
            if name.startswith(self._prefix) and (reset_ms, value) > self._counts.get(name, (0, 0))[:2]:
                self._unsaved[name] = self._counts.put(name, Count(reset_ms, value, now_ms))
        if self._store.unsaved:
            self.save()
        elif self._thread is None and self._is_unsaved():
            thread = threading.Thread(target=self._save_soon, name="tealtiger-last-seen", daemon=False)
            try:
                thread.start()
                self._thread = thread
            except RuntimeError:  # No thread can start while the interpreter exits.
                self.save()

    def records(self) -> dict[Key, Any]:
        """Other processes on this machine may have filed some that this one has never read."""
        records = {where: value for where, (_, value) in self._store.restorable.copy().items()}
        for table in [table for table in TABLES.values() if table.restored]:
            for key, value in self._file.scan(table.name, table.value_type) if self._file else ():
                records[table.name, key] = merged(table, records.get((table.name, key)), value)
        return records

    def counts(self) -> dict[str, Count]:
        counts = dict.copy(self._counts)
        for name, count in self._file.scan("counters", Count) if self._file else ():
            counts[name] = max(count, counts.get(name, count))
        return {
            name: count
            for name, count in counts.items()
            if count.value and count.reset_ms >= counts.get(_forgotten(name), count).reset_ms
        }

    def save(self) -> None:
        with self._saving:
            records: dict[str, dict[str, Any]] = {}
            for where in _drain(self._store.unsaved):
                records.setdefault(where[0], {})[where[1]] = self._in_file_form(where)
            counts, change, earlier = _drain(self._unsaved), self.change, self._saved_change
            self._saved_change = change
            if self._file is None:
                return
            for name, values in records.items():
                self._file.merge(name, values, partial(merged, TABLES[name]))
            if counts:
                self._file.merge("counters", counts, max)
            if change is not earlier:
                self._file.merge("commits", {"last": change}, _later)
            if change.made_ms // DAY_MS > earlier.made_ms // DAY_MS:
                old_ms, filed = change.made_ms - _COUNTERS_KEPT_MS, self._file.scan("counters", Count)
                self._file.delete("counters", [name for name, count in filed if count.seen_ms < old_ms])

    def forget(self, counters: list[str]) -> None:
        self.save()
        for name in counters:
            self._counts.pop(name, None)
        if self._file is not None:
            namespace = self._store.last_seen(NAMESPACE, NAMESPACE_KEY)
            ended = Count(namespace.reset_ms if namespace else 0, 0, self._store.now())
            self._file.merge("counters", {_forgotten(name): ended for name in counters}, max)
            self._file.delete("counters", counters, erase=True)

    def _in_file_form(self, where: Key) -> object:
        value = self._store.restorable[where][1]
        return value.upgraded(self._store.hasher) if isinstance(value, Namespace) else value

    def _is_unsaved(self) -> bool:
        return bool(self._unsaved) or self.change is not self._saved_change

    def _save_soon(self) -> None:
        """Not a daemon, so that it also saves as the process exits."""
        due = monotonic() + _DELAY_SECONDS
        while True:
            sleep(_POLL_SECONDS)
            if monotonic() > due or not (self._is_unsaved() and threading.main_thread().is_alive()):
                break
        self._thread = None
        self.save()


def merged(table: Table[Any], stored: Any, seen: Any) -> Any:
    """The later of each group of fields, so that what an operator did since a loss stands."""
    if stored is None:
        return seen
    fields = {name: getattr(seen, name) for name in newer_fields(table, stored, seen)}
    for name in (name for group in table.restored for name in group):
        if isinstance(members := getattr(seen, name), frozenset):
            fields[name] = members | getattr(stored, name)
    return replace(stored, **fields)


def _forgotten(counter: str) -> str:
    """Under this name the file says when a counter was forgotten, since other processes still hold it."""
    return nameless_key(counter)


def _later(new: Change, old: Change) -> Change:
    return old if 0 < old.made_ms - new.made_ms < 60_000 else new  # Any further ahead, its clock was wrong.


def _drain(items: dict[Any, Any]) -> dict[Any, Any]:
    """Takes all the items, while other threads may add more."""
    taken = {}
    with suppress(KeyError):
        for _ in range(len(items)):
            key, value = items.popitem()
            taken[key] = value
    return taken
