"""The SQL for one namespace, inside a transaction that the caller holds."""

from sqlite3 import Connection
from time import time_ns

from tealtiger.storage import ABSENT, Batch, Commit, Key, Record
from tealtiger_backends.rules import adds_fit, to_bytes, to_text
from tealtiger_backends.sqlite import layout, records
from tealtiger_backends.sqlite.log import Log

ONE_RECORD = f"FROM records WHERE {records.ONE}"
MOST_KNOWN = 2048


class Namespace:
    """A namespace that has never been written has the id 0, which no row has.

    It remembers what it reads and writes. After its transaction has committed, it can serve the next
    one too if it `is_current`, which spares a commit most of its queries.
    """

    def __init__(self, db: Connection, name: bytes, known_id: int) -> None:
        self.db = db
        self.name = name
        self.id = known_id or self._look_up()
        self._others_commits = _data_version(db)
        self._own_changes = db.total_changes
        self._versions: dict[Key, str] = {}
        self._counters: dict[str, int] = {}
        self._writers: dict[str, tuple[int, int] | None] = {}
        self._log: Log | None = None

    def is_current(self, db: Connection) -> bool:
        """Whether nothing else has written to the file since, through this connection or another."""
        return (
            db is self.db
            and db.total_changes == self._own_changes
            and _data_version(db) == self._others_commits
            and len(self._versions) + len(self._counters) + len(self._writers) < MOST_KNOWN
        )

    def _look_up(self) -> int:
        row = self.db.execute("SELECT id FROM namespaces WHERE name = ?", (self.name,)).fetchone()
        return row[0] if row else 0

    def commit(self, batch: Batch) -> Commit:
        now_ms = time_ns() // 1_000_000
        counters = {name: self.counter(name) for name in batch.adds}
        last = self._last_batch(batch.writer)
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
        if self._log is None:  # The first write.
            layout.upgrade(self.db)
            if not self.id:
                execute("INSERT INTO namespaces (name) VALUES (?)", (self.name,))
                self.id = self._look_up()
            self._log = self.log()
        for name, amount in batch.adds.items():
            if amount:
                counters[name] += amount
                self._set_counter(name, counters[name])
        version = batch.version
        for key, value in batch.writes.items():
            records.write(self.db, (self.id, key[0], _blob(key[1])), version, value)
            self._versions[key] = ABSENT if value is None else version
        position = self._log.append(batch.entries) if batch.entries else 0
        execute("REPLACE INTO writers VALUES (?, ?, ?, ?)", (self.id, batch.writer, batch.sequence, position))
        self._writers[batch.writer] = batch.sequence, position
        # Last, so that a writer which sends only one batch can retire itself.
        for writer in batch.retire:
            execute("DELETE FROM writers WHERE namespace = ? AND name = ?", (self.id, writer))
            self._writers[writer] = None
        self._own_changes = self.db.total_changes
        return position

    def _last_batch(self, writer: str) -> tuple[int, int] | None:
        if writer not in self._writers:
            query = "SELECT sequence, position FROM writers WHERE namespace = ? AND name = ?"
            self._writers[writer] = self.db.execute(query, (self.id, writer)).fetchone()
        return self._writers[writer]

    def _set_counter(self, name: str, value: int) -> None:
        if value:
            self.db.execute("REPLACE INTO counters VALUES (?, ?, ?)", (self.id, _blob(name), value))
        else:
            self.db.execute("DELETE FROM counters WHERE namespace = ? AND name = ?", (self.id, _blob(name)))
        self._counters[name] = value

    def counter(self, name: str) -> int:
        if name not in self._counters:
            query = "SELECT value FROM counters WHERE namespace = ? AND name = ?"
            row = self.db.execute(query, (self.id, _blob(name))).fetchone()
            self._counters[name] = row[0] if row else 0
        return self._counters[name]

    def _version(self, key: Key) -> str:
        if key not in self._versions:
            row = self.db.execute(f"SELECT version {ONE_RECORD}", (self.id, key[0], _blob(key[1]))).fetchone()
            self._versions[key] = row[0] if row else ABSENT
        return self._versions[key]

    def record(self, key: Key) -> Record | None:
        query = f"SELECT value, version {ONE_RECORD}"
        row = self.db.execute(query, (self.id, key[0], _blob(key[1]))).fetchone()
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


def _data_version(db: Connection) -> int:
    """A number that changes when another connection commits."""
    version: int = db.execute("PRAGMA data_version").fetchone()[0]
    return version


def _blob(text: str) -> bytearray:
    """sqlite3 binds a bytearray at once, where for bytes it first looks for an adapter."""
    return bytearray(to_bytes(text))
