"""Optimistic transactions.

A step reads cached records and asks for changes. The commit checks every version that the step
read, so the usual transaction is one round trip and is never stale. On a conflict it runs again.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import msgspec

from tealtiger.actions import GovernanceMode, Labels, Row, has_labels
from tealtiger.cache import BoundedCache
from tealtiger.storage import Backend, Batch, Commit, Key, Record
from tealtiger.store.chain import ChainHasher, Writer
from tealtiger.store.tables import (
    FORMAT_VERSION,
    MISSING,
    NAMESPACE,
    NAMESPACE_KEY,
    REMINDERS,
    TABLES,
    Namespace,
    Reminder,
    Table,
    Unreadable,
    Versioned,
    is_behind,
    timed_key,
)

T = TypeVar("T")

_MAX_CACHED = 50_000
_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
_encode = msgspec.json.Encoder().encode


class Reader:
    """Reads a backend, and holds what this process last saw in it."""

    def __init__(self, backend: Backend, audit_key: str | None = None) -> None:
        self.backend = backend
        self.hasher = ChainHasher(audit_key)
        self.cache: BoundedCache[Key, Versioned] = BoundedCache(_MAX_CACHED)
        self.restorable: dict[Key, Versioned] = {}
        """The cache of the records that a restore would put back, so it drops nothing."""
        self.unsaved: dict[Key, None] = {}
        """Those of them that have changed since they went to the outage file."""
        self.counters: BoundedCache[str, int] = BoundedCache(_MAX_CACHED)
        self.clock_offset = time.time() * 1000 - monotonic() * 1000

    def now(self) -> int:
        """The store's clock in ms, carried forward from its answers."""
        return int(monotonic() * 1000 + self.clock_offset)

    def ask(self, writer: str = "nobody", sequence: int = 0) -> Commit:
        """Read the store's clock, and whether it remembers a commit."""
        return self._round_trip(Batch(writer, sequence))

    def _round_trip(self, batch: Batch) -> Commit:
        sent_ms = monotonic() * 1000
        answer = self.backend.commit(batch)
        # The store read its clock at some point of the call. An offset that agrees with that is kept,
        # or a slow answer would put our clock back by the time that it took.
        least = answer.now_ms - monotonic() * 1000
        if not least <= self.clock_offset <= answer.now_ms + 1 - sent_ms:
            self.clock_offset = least
        return answer

    def last_seen(self, table: Table[T], key: str) -> T | None:
        where = (table.name, key)
        value: T | None = (self.restorable.get(where) or self.cache.get(where, MISSING))[1]
        return value

    def remember(self, where: Key, versioned: Versioned) -> None:
        table = TABLES[where[0]]
        if table.restored and (where in self.restorable or is_behind(table, None, versioned[1])):
            earlier, self.restorable[where] = self.restorable.get(where, MISSING), versioned
            if is_behind(table, earlier[1], versioned[1]):
                self.unsaved[where] = None
        elif versioned is MISSING:
            self.cache.pop(where, None)
        elif table.cached:
            self.cache.put(where, versioned)

    def read(self, table: Table[T], keys: Sequence[str]) -> list[T]:
        """Those of the records that exist."""
        records = self.backend.get([(table.name, key) for key in keys]) if keys else []
        return [table.decode(record.value) for record in records if record is not None]

    def scan(
        self, table: Table[T], prefix: str = "", *, after: str = "", page_size: int = 500
    ) -> Iterator[tuple[str, T]]:
        for key, record in self.scan_records(table, prefix, after=after, page_size=page_size):
            yield key, table.decode(record.value)

    def scan_records(
        self, table: Table[Any], prefix: str = "", *, after: str = "", page_size: int = 500
    ) -> Iterator[tuple[str, Record]]:
        after = after or prefix
        while True:
            page = self.backend.scan(table.name, after, page_size)
            for after, record in page:
                if not after.startswith(prefix):
                    return
                yield after, record
            if len(page) < page_size:
                return


class Transaction(Batch, kw_only=True, gc=False):
    """A batch under construction. A step may run more than once, so it must change nothing else.

    Users' policies call it too. A bad key or amount raises at the call, where only its check fails.
    """

    store: Reader
    chain: Writer
    now: int
    """The store's clock, in ms."""
    mode: GovernanceMode
    """For entries that name none."""
    refused: Mapping[str, int]
    """The counters that came back with this step's earlier conflicts."""
    namespace: Namespace = None  # type: ignore[assignment]  # `begin` sets it, before any step runs
    seen: dict[Key, Versioned] = {}
    """What the step has read, since other threads may change the cache meanwhile."""
    changed: dict[Key, Versioned] = {}
    """What the step has fetched or written."""
    offline: bool = False
    """It reads the last values seen, during an outage, and is never committed."""
    may_have_applied: bool = False
    """It has been sent, and not refused."""
    earlier: "Transaction | None" = None
    """The steps that go before this one in the same commit. See `join`."""
    joined: tuple[tuple[Context, list[bytes]], ...] = ()
    """The entries of each step that has joined, with the context of its caller."""

    def begin(self) -> None:
        namespace, hasher = self.get(NAMESPACE, NAMESPACE_KEY), self.store.hasher
        if namespace is None:
            namespace = Namespace.new(hasher)
            self.put(NAMESPACE, NAMESPACE_KEY, namespace)
        elif namespace.format > FORMAT_VERSION or namespace.key_check != hasher.key_check:
            raise namespace.refusal()
        self.namespace = namespace
        if self.chain.prunings != namespace.prunings:
            self.chain.start_chain(namespace.prunings)

    def keyed_hash(self, data: bytes) -> str:
        """A hash that only the guards on this store can compute."""
        return self.store.hasher.keyed_hash(self.namespace.secret, self.namespace.salt, data)

    def later_than(self, last_ms: int) -> int:
        """The time of a change. Such times only rise, so a fall means lost data."""
        return max(self.now, last_ms + 1)

    def get(self, table: Table[T], key: str) -> T | None:
        """The cached value. It may be wrong, in which case the step runs again."""
        where = (table.name, key)
        versioned = self.changed.get(where) or self.seen.get(where)
        if versioned is None:
            if not isinstance(key, str):
                raise _bad_key(key)
            store = self.store
            versioned = self.seen[where] = store.restorable.get(where) or store.cache.get(where, MISSING)
            self.expect[where] = versioned[0]
        value: T | None = versioned[1]
        if value is Unreadable:
            raise Unreadable(f"A record in the table {table.name!r} does not have that table's type.")
        return value

    def fetch(self, table: Table[T], key: str) -> T | None:
        """The stored value, at the cost of a read."""
        if not isinstance(key, str):
            raise _bad_key(key)
        self.prefetch([(table.name, key)])
        return self.get(table, key)

    def prefetch(self, records: Sequence[Key]) -> None:
        """Fetch many in one read."""
        if wanted := [where for where in records if where not in self.changed]:
            for where, record in zip(wanted, self.store.backend.get(wanted), strict=True):
                self.changed[where] = TABLES[where[0]].load(record)
                self.expect.setdefault(where, self.changed[where][0])

    def put(self, table: Table[T], key: str, value: T) -> None:
        if not isinstance(key, str):
            raise _bad_key(key)
        self.writes[table.name, key] = _encode(value)
        self.changed[table.name, key] = (self.version, value)

    def delete(self, table: Table[Any], key: str) -> None:
        if not isinstance(key, str):
            raise _bad_key(key)
        self.writes[table.name, key] = None
        self.changed[table.name, key] = MISSING

    def expire(self, table: Table[Any], key: str, due_ms: int) -> None:
        """Have a record deleted once its `expires_at` has passed. Once per record is enough."""
        if not isinstance(key, str):
            raise _bad_key(key)
        self.put(REMINDERS, timed_key(due_ms, f"{table.name}/{key}"), Reminder(table.name, key))

    def cancel_expiry(self, table: Table[Any], key: str, due_ms: int) -> None:
        self.delete(REMINDERS, timed_key(due_ms, f"{table.name}/{key}"))

    def has_room(self, counter: str, amount: int, most: int) -> bool:
        """Whether a counter could rise by `amount` and stay within `most`.

        The answer is yes until the store has said no. The commit applies only if a yes was true.
        """
        if type(amount) is not int or type(most) is not int or not isinstance(counter, str):
            raise _bad_counter(counter, amount, most)
        added = self.adds.setdefault(counter, 0)
        if self.refused.get(counter, 0) + self._added_earlier(counter) + amount > most:
            return False
        limit = most - amount + added
        self.limits[counter] = min(limit, self.limits.get(counter, limit))
        return True

    def last_count(self, counter: str) -> int:
        """A counter before this step, as far as is known. The commit does not check it."""
        count = self.refused[counter] if counter in self.refused else self.store.counters.get(counter, 0)
        return count + self._added_earlier(counter)

    def fetch_counts(self, counters: Sequence[str]) -> list[int]:
        """The same, at the cost of a read."""
        stored = zip(counters, self.store.backend.counters(counters), strict=True)
        return [count + self._added_earlier(counter) for counter, count in stored]

    def _added_earlier(self, counter: str) -> int:
        return self.earlier.adds.get(counter, 0) if self.earlier else 0

    def add(self, counter: str, amount: int) -> None:
        if type(amount) is not int or not isinstance(counter, str):
            raise _bad_counter(counter, amount)
        added = self.adds.get(counter, 0) + amount
        # The store would refuse such a commit each time that it was tried.
        if not (_LOWEST <= added <= _HIGHEST and _LOWEST <= self.refused.get(counter, 0) + added <= _HIGHEST):
            raise OverflowError("A counter must stay within 64 bits.")
        self.adds[counter] = added
        if counter in self.limits:  # `has_room` bounds the value before this commit
            self.limits[counter] += amount

    def log(self, row: Row, mode: GovernanceMode | None = None) -> None:
        row.timestamp_ms, row.mode = row.timestamp_ms or self.now, mode or self.mode
        self.entries.append(self.chain.line(row, self.entries))

    def discard_changes(self) -> None:
        """Start again. What was read is still checked, since it may be why the step gave up."""
        self.changed = {where: value for where, value in self.changed.items() if where not in self.writes}
        self.limits = {name: limit - self.adds[name] for name, limit in self.limits.items()}
        self.writes, self.adds = {}, dict.fromkeys(self.adds, 0)
        self.entries = [*self.earlier.entries] if self.earlier else []
        self.begin()

    def join(self, step: "Step") -> bool:
        """Run a step as a transaction of its own that commits right after what is here, in the same batch.

        It reads what is stored, and not this batch's writes. So if it has read a record that those change,
        it would meet a conflict: nothing is added, and the answer is False.
        """
        where = (NAMESPACE.name, NAMESPACE_KEY)
        own = Transaction(
            self.writer,
            self.sequence,
            expect={where: self.expect[where]},
            entries=[*self.entries],
            store=self.store,
            chain=self.chain,
            now=self.now,
            mode=self.mode,
            refused=self.refused,
            namespace=self.namespace,
            seen={where: self.seen[where]},
            earlier=self,
        )
        step(own)
        for where, version in own.expect.items():
            if where in self.writes or self.expect.get(where, version) != version:
                return False
        self.expect |= own.expect
        self.seen |= own.seen
        self.writes |= own.writes
        self.changed |= own.changed
        for name, amount in own.adds.items():
            self.adds[name] = self.adds.get(name, 0) + amount
            if name in self.limits:
                self.limits[name] += amount
        for name, limit in own.limits.items():
            self.limits[name] = min(limit, self.limits.get(name, limit))
        self.joined += ((copy_context(), own.entries[len(self.entries) :]),)
        self.entries = own.entries
        self.retire += own.retire
        self.erase |= own.erase
        self.replicate |= own.replicate
        return True


def forget_by_labels(table: str) -> Callable[[str, Any, Labels], "Step | None"]:
    """The `on_forget` of a table whose values have `labels`. A record ends as it would at its expiry."""

    def remove(key: str, tx: Transaction) -> None:
        if (value := tx.fetch(TABLES[table], key)) is not None:
            tx.delete(TABLES[table], key)
            if on_expiry := TABLES[table].on_expiry:
                on_expiry(tx, key, value)

    return lambda key, value, labels: partial(remove, key) if has_labels(value.labels, labels) else None


def _bad_key(key: object) -> TypeError:
    return TypeError(f"A record's key must be a str, not {type(key).__name__}.")


def _bad_counter(*given: object) -> TypeError:
    types = ", ".join(type(value).__name__ for value in given)
    return TypeError(f"A counter takes a str as its name and an int as each number, not ({types}).")


Step = Callable[[Transaction], object]
