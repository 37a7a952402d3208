"""A store in one SQLite file, which the processes of one machine share."""

from collections.abc import AsyncIterator, Sequence
from sqlite3 import Connection
from time import time_ns

from tealtiger.storage import ABSENT, Batch, Commit, Key, Record
from tealtiger_backends.following import follow
from tealtiger_backends.rules import adds_fit, to_bytes, to_text
from tealtiger_backends.sqlite.file import StoreFile
from tealtiger_backends.sqlite.layout import LOG_ROOM
from tealtiger_backends.sqlite.url import read_url

WRITE = "BEGIN IMMEDIATE"
TRIM_STEP = 5000
ONE_RECORD = "FROM records WHERE namespace = ? AND tbl = ? AND key = ?"


class SQLiteBackend:
    in_process = False

    def __init__(self, url: str, namespace: str = "default", create: bool = True) -> None:
        self._file = StoreFile(read_url(url), create)
        self._name = to_bytes(namespace)
        self._file.run(
            lambda db: db.execute("INSERT OR IGNORE INTO namespaces (name) VALUES (?)", (self._name,)), WRITE
        )
        self._id = self._file.run(
            lambda db: db.execute("SELECT id FROM namespaces WHERE name = ?", (self._name,)).fetchone()[0]
        )

    def commit(self, batch: Batch) -> Commit:
        commit = self._file.run(
            lambda db: self._commit(db, batch), WRITE if batch.changes_anything else "BEGIN"
        )
        if batch.erase and commit.applied:
            self._file.scrub()
        return commit

    def _commit(self, db: Connection, batch: Batch) -> Commit:
        now_ms = time_ns() // 1_000_000
        counters = {name: self._counter(db, name) for name in batch.adds}
        last = db.execute(
            "SELECT sequence, position FROM writers WHERE namespace = ? AND name = ?",
            (self._id, batch.writer),
        ).fetchone()
        if last and batch.sequence <= last[0]:
            return Commit(True, now_ms, counters, last[1] if batch.sequence == last[0] else 0, repeat=True)
        stale = {k: self._record(db, k) for k, v in batch.expect.items() if v != self._version(db, k)}
        if stale or not adds_fit(batch, counters):
            return Commit(False, now_ms, counters, stale=stale)
        if not batch.changes_anything:
            return Commit(True, now_ms, counters)
        for name, amount in batch.adds.items():
            if amount:
                counters[name] += amount
                db.execute(
                    "REPLACE INTO counters VALUES (?, ?, ?)", (self._id, to_bytes(name), counters[name])
                )
        for (table, key), value in batch.writes.items():
            where = (self._id, table, to_bytes(key))
            if value is None:
                db.execute(f"DELETE {ONE_RECORD}", where)
            else:
                db.execute("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", (*where, batch.version, value))
        position = 0
        if batch.entries:
            stop = self._span(db).stop
            db.executemany(
                "INSERT INTO log VALUES (?, ?)", enumerate(batch.entries, self._id * LOG_ROOM + stop)
            )
            position = stop + len(batch.entries) - 1
        db.execute(
            "REPLACE INTO writers VALUES (?, ?, ?, ?)", (self._id, batch.writer, batch.sequence, position)
        )
        return Commit(True, now_ms, counters, position)

    def _counter(self, db, name):
        row = db.execute(
            "SELECT value FROM counters WHERE namespace = ? AND name = ?", (self._id, to_bytes(name))
        ).fetchone()
        return row[0] if row else 0

    def _version(self, db, key):
        row = db.execute(f"SELECT version {ONE_RECORD}", (self._id, key[0], to_bytes(key[1]))).fetchone()
        return row[0] if row else ABSENT

    def _record(self, db, key):
        row = db.execute(
            f"SELECT value, version {ONE_RECORD}", (self._id, key[0], to_bytes(key[1]))
        ).fetchone()
        return Record(*row) if row else None

    def _span(self, db):
        base = self._id * LOG_ROOM
        trimmed, last = db.execute(
            "SELECT trimmed, (SELECT max(id) FROM log WHERE id < ?) FROM namespaces WHERE id = ?",
            (base + LOG_ROOM, self._id),
        ).fetchone()
        return range(trimmed + 1, max(trimmed, (last or 0) - base) + 1)

    def get(self, keys: Sequence[Key]) -> list[Record | None]:
        return self._file.run(lambda db: [self._record(db, key) for key in keys])

    def scan(self, table: str, after: str = "", limit: int = 1000) -> list[tuple[str, Record]]:
        query = "SELECT key, value, version FROM records WHERE namespace = ? AND tbl = ? AND key > ? ORDER BY key LIMIT ?"
        rows = self._file.run(
            lambda db: db.execute(query, (self._id, table, to_bytes(after), limit)).fetchall()
        )
        return [(to_text(key), Record(value, version)) for key, value, version in rows]

    def counters(self, names: Sequence[str]) -> list[int]:
        return self._file.run(lambda db: [self._counter(db, name) for name in names])

    def read_log(self, start: int, limit: int) -> list[tuple[int, bytes]]:
        base = self._id * LOG_ROOM
        query = "SELECT id - ?, entry FROM log WHERE id >= ? AND id < ? ORDER BY id LIMIT ?"
        return self._file.run(
            lambda db: db.execute(query, (base, base + start, base + LOG_ROOM, limit)).fetchall()
        )

    def log_span(self) -> range:
        return self._file.run(self._span)

    def trim_log(self, before: int) -> None:
        def trim(db):
            span, base = self._span(db), self._id * LOG_ROOM
            trimmed = min(max(before, span.start), span.stop) - 1
            db.execute("UPDATE namespaces SET trimmed = ? WHERE id = ?", (trimmed, self._id))
            db.execute("DELETE FROM log WHERE id BETWEEN ? AND ?", (base, base + trimmed))

        self._file.run(trim, WRITE)

    def follow_log(self, start: int) -> AsyncIterator[tuple[int, bytes]]:
        import asyncio

        return follow(lambda start, limit: asyncio.to_thread(self.read_log, start, limit), start)

    def close(self) -> None:
        self._file.close()
