"""Writes each record's value to a place that SQLite never moves, so that erasing it leaves no copy.

Rows leave copies behind as SQLite moves them between pages, even with secure_delete. It moves no row of
a table that is only appended to and overwritten at the same size. So a small value goes in a row of
`cells`, which is zeroed and used again but never deleted. A large value follows a page of padding,
which pushes it out to overflow pages. Those never move either, and are zeroed when freed.
"""

from sqlite3 import Connection

from tealtiger_backends.sqlite.layout import PAGE_BYTES

Where = tuple[int, str, bytearray]
"""A namespace's id, a table and a key."""

ONE = "namespace = ? AND tbl = ? AND key = ?"
CELL_STEP = 8
LARGEST_CELL = PAGE_BYTES - 48


def write(db: Connection, where: Where, version: str, value: bytes | None) -> None:
    query = f"SELECT cell, (SELECT length(data) FROM cells WHERE id = cell) FROM keys WHERE {ONE}"
    old = db.execute(query, where).fetchone()
    cell, room = old or (None, 0)
    if old and not cell:
        db.execute(f"DELETE FROM padded WHERE {ONE}", where)
    elif cell and (value is None or len(value) > room):
        _fill(db, cell, room, b"")
        db.execute("INSERT INTO free_cells VALUES (?, ?)", (room, cell))
        cell = None
    if value is None:
        db.execute(f"DELETE FROM keys WHERE {ONE}", where)
        return
    if cell:
        _fill(db, cell, room, value)
    elif len(value) <= LARGEST_CELL:
        cell = _place(db, value)
    else:
        db.execute(f"INSERT INTO padded VALUES (?, ?, ?, '', zeroblob({PAGE_BYTES}), ?)", (*where, value))
    db.execute("REPLACE INTO keys VALUES (?, ?, ?, ?, ?, ?)", (*where, version, cell, len(value)))


def _place(db: Connection, value: bytes) -> int | None:
    """Put a value in the smallest free cell that suits it, or else in a new one."""
    room = (len(value) // CELL_STEP + 1) * CELL_STEP
    query = "SELECT room, id FROM free_cells WHERE room BETWEEN ?1 AND 2 * ?1 ORDER BY room, id LIMIT 1"
    free: tuple[int, int] | None = db.execute(query, (room,)).fetchone()
    if free is None:
        return db.execute("INSERT INTO cells (data) VALUES (?)", (value.ljust(room, b"\0"),)).lastrowid
    db.execute("DELETE FROM free_cells WHERE room = ? AND id = ?", free)
    room, cell = free
    _fill(db, cell, room, value)
    return cell


def _fill(db: Connection, cell: int, room: int, value: bytes) -> None:
    db.execute("UPDATE cells SET data = ? WHERE id = ?", (value.ljust(room, b"\0"), cell))
