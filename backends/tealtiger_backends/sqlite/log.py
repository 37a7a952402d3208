"""One namespace's log. The newest entries are rows of `log`, and older ones are compressed in `packs`.

A pack has the id of its last entry.
"""

import zlib
from sqlite3 import Connection

import msgspec

from tealtiger_backends.sqlite.layout import LOG_ROOM, layout_of

Entries = list[tuple[int, bytes]]

PACK_ENTRIES = 64
_decode = msgspec.msgpack.Decoder(Entries).decode


class Log:
    __slots__ = ("base", "db", "end", "id", "last_appended", "trimmed")

    def __init__(self, db: Connection, namespace: int) -> None:
        self.db = db
        self.id = namespace
        self.base = namespace * LOG_ROOM
        self.end = self.base + LOG_ROOM
        row = db.execute("SELECT trimmed FROM namespaces WHERE id = ?", (namespace,)).fetchone()
        self.trimmed: int = row[0] if row else 0
        self.last_appended = 0

    def _has_packs(self) -> bool:
        return layout_of(self.db) > 1

    def span(self) -> range:
        last = self._last_in("log") or self._last_without_rows()
        return range(self.trimmed + 1, max(self.trimmed, last) + 1)

    def _last_without_rows(self) -> int:
        """The writers know how far the log reached, so a log that was emptied does not pass for a new one."""
        query = "SELECT max(position) FROM writers WHERE namespace = ?"
        written = self.db.execute(query, (self.id,)).fetchone()[0] or 0
        return max(written, self._last_in("packs") if self._has_packs() else 0)

    def _last_in(self, table: str) -> int:
        last = self.db.execute(f"SELECT max(id) FROM {table} WHERE id < ?", (self.end,)).fetchone()[0]
        return max(0, (last or 0) - self.base)

    def read(self, start: int, limit: int) -> Entries:
        start = max(start, self.trimmed + 1)
        entries: Entries = []
        while len(entries) < limit and (pack := self._pack_from(start)):
            entries += pack[1]
            start = pack[0] + 1
        return entries[:limit] + self._rows(start, max(0, limit - len(entries)))

    def _rows(self, start: int, limit: int) -> Entries:
        query = "SELECT id - ?1, entry FROM log WHERE id >= ?1 + ?2 AND id < ?3 ORDER BY id LIMIT ?4"
        return self.db.execute(query, (self.base, start, self.end, limit)).fetchall()

    def _pack_from(self, start: int) -> tuple[int, Entries] | None:
        """The last position of the first pack that reaches `start`, and its entries from there on."""
        query = "SELECT id - ?1, entries FROM packs WHERE id >= ?1 + ?2 AND id < ?3 ORDER BY id LIMIT 1"
        row = self._has_packs() and self.db.execute(query, (self.base, start, self.end)).fetchone()
        if not row:
            return None
        try:
            return row[0], [item for item in _decode(zlib.decompress(row[1])) if item[0] >= start]
        except (zlib.error, msgspec.DecodeError, TypeError):
            return row[0], []  # A damaged pack reads as a gap, which verification reports.

    def append(self, entries: list[bytes]) -> int:
        """Returns the last position."""
        first = self.last_appended + 1 if self.last_appended else self.span().stop
        self.db.executemany("INSERT INTO log VALUES (?, ?)", enumerate(entries, self.base + first))
        self.last_appended = last = first + len(entries) - 1
        # Twice as many as are due, so that the rows from layout 1 are packed in time.
        for _ in range(2 * (last // PACK_ENTRIES - (first - 1) // PACK_ENTRIES)):
            oldest = self._rows(self.trimmed + 1, PACK_ENTRIES)
            if oldest[-1][0] > last - PACK_ENTRIES:
                break
            ids = self.base + oldest[0][0], self.base + oldest[-1][0]
            self.db.execute("DELETE FROM log WHERE id BETWEEN ? AND ?", ids)
            self._put_pack(oldest[-1][0], oldest)
        return last

    def _put_pack(self, last: int, entries: Entries) -> None:
        packed = zlib.compress(msgspec.msgpack.encode(entries), 4)
        self.db.execute("REPLACE INTO packs VALUES (?, ?)", (self.base + last, packed))

    def hide(self, before: int) -> None:
        span = self.span()
        if before > span.start:
            query = "UPDATE namespaces SET trimmed = ? WHERE id = ?"
            self.db.execute(query, (min(before, span.stop) - 1, self.id))

    def delete_hidden(self, most: int) -> bool:
        """Delete up to `most` rows, and say whether more may remain."""
        for table in ("log", "packs") if self._has_packs() else ("log",):
            hidden = f"SELECT id FROM {table} WHERE id > ?1 AND id <= ?1 + ?2 ORDER BY id LIMIT ?3"
            query = f"DELETE FROM {table} WHERE id IN ({hidden})"
            if self.db.execute(query, (self.base, self.trimmed, most)).rowcount:
                return True
        # The first pack that is left may start with hidden entries.
        if (pack := self._pack_from(self.trimmed + 1)) and 0 < len(pack[1]) < PACK_ENTRIES:
            self._put_pack(*pack)
        return False
