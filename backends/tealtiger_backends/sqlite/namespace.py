"""The SQL for one namespace, inside a transaction that the caller holds."""

from sqlite3 import Connection
from time import time_ns

from tealtiger.storage import ABSENT, Batch, Commit, Key, Record
from tealtiger_backends.rules import adds_fit, to_bytes, to_text
from tealtiger_backends.sqlite import layout, records
from tealtiger_backends.sqlite.log import Log

ONE_RECORD = f"FROM records WHERE {records.ONE}"


class Namespace:
    """A namespace that has never been written has the id 0, which no row has."""

    __slots__ = ("db", "id", "name")

    def __init__(self, db: Connection, name: bytes, known_id: int) -> None:
        self.db = db
        self.name = name
        self.id = known_id or self._look_up()

    def _look_up(self) -> int:
        row = self.db.execute("SELECT id FROM namespaces WHERE name = ?", (self.name,)).fetchone()
        return row[0] if row else 0

    def commit(self, batch: Batch) -> Commit:
        now_ms = time_ns() // 1_000_000
        counters = {name: self.counter(name) for name in batch.adds}
        query = "SELECT sequence, position FROM writers WHERE namespace = ? AND name = ?"
        last = self.db.execute(query, (self.id, batch.writer)).fetchone()
        if last and batch.sequence <= last[0]:
            return Commit(True, now_ms, counters, last[1] if batch.sequence == last[0] else 0, repeat=True)
        if batch.after > (last[0] if last else 0):
            return Commit(False, now_ms, counters, forgotten=True)
        stale = {
            key: self.record(key) for key, version in batch.expect.items() if version != self._version(key)
        }
        if stale or not adds_fit(batch, counters):
            return Commit(False, now_ms, counters, stale=stale)
        return Commit(True, now_ms, counters, self._apply(batch, counters) if batch.changes_anything else 0)

    def _apply(self, batch: Batch, counters: dict[str, int]) -> int:
        execute = self.db.execute
        layout.upgrade(self.db)
        if not self.id:
            execute("INSERT INTO namespaces (name) VALUES (?)", (self.name,))
            self.id = self._look_up()
        for name, amount in batch.adds.items():
            if amount:
                counters[name] += amount
                self._set_counter(to_bytes(name), counters[name])
        for (table, key), value in batch.writes.items():
            records.write(self.db, (self.id, table, to_bytes(key)), batch.version, value)
        position = self.log().append(batch.entries) if batch.entries else 0
        execute("REPLACE INTO writers VALUES (?, ?, ?, ?)", (self.id, batch.writer, batch.sequence, position))
        # Last, so that a writer which sends only one batch can retire itself.
        for writer in batch.retire:
            execute("DELETE FROM writers WHERE namespace = ? AND name = ?", (self.id, writer))
        return position

    def _set_counter(self, name: bytes, value: int) -> None:
        if value:
            self.db.execute("REPLACE INTO counters VALUES (?, ?, ?)", (self.id, name, value))
        else:
            self.db.execute("DELETE FROM counters WHERE namespace = ? AND name = ?", (self.id, name))

    def counter(self, name: str) -> int:
        query = "SELECT value FROM counters WHERE namespace = ? AND name = ?"
        row = self.db.execute(query, (self.id, to_bytes(name))).fetchone()
        return row[0] if row else 0

    def _version(self, key: Key) -> str:
        row = self.db.execute(f"SELECT version {ONE_RECORD}", (self.id, key[0], to_bytes(key[1]))).fetchone()
        return row[0] if row else ABSENT

    def record(self, key: Key) -> Record | None:
        query = f"SELECT value, version {ONE_RECORD}"
        row = self.db.execute(query, (self.id, key[0], to_bytes(key[1]))).fetchone()
        return Record(*row) if row else None

    def scan(self, table: str, after: str, limit: int) -> list[tuple[str, Record]]:
        rows = self.db.execute(
            "SELECT key, value, version FROM records"
            " WHERE namespace = ? AND tbl = ? AND key > ? ORDER BY key LIMIT ?",
            (self.id, table, to_bytes(after), limit),
        ).fetchall()  # A half-read cursor in a traceback would keep its transaction open.
        return [(to_text(key), Record(value, version)) for key, value, version in rows]

    def log(self) -> Log:
        return Log(self.db, self.id)
