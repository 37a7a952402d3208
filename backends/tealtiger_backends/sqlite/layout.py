"""The tables of a store, and the stamp that tells our files from any other."""

from sqlite3 import Connection

from tealtiger_backends.rules import Unusable

APPLICATION_ID = int.from_bytes(b"Teal")
LAYOUT = 1

PAGE_BYTES = 2048
"""Each record has a page of padding, which pushes its value out to overflow pages.

Rows leave copies behind as SQLite moves them between pages, even with secure_delete.
Overflow pages never move, and are zeroed when freed. Small pages keep the padding cheap.
"""

LOG_ROOM = 2**42
"""A log row's id is namespace * LOG_ROOM + position, so that an append touches no index."""

SCHEMA = f"""
CREATE TABLE namespaces (
    id INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE, trimmed INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE records (
    namespace INTEGER, tbl TEXT, key BLOB, version TEXT NOT NULL, padding BLOB, value BLOB NOT NULL,
    PRIMARY KEY (namespace, tbl, key)
);
CREATE TABLE counters (
    namespace INTEGER, name BLOB, value INTEGER NOT NULL, PRIMARY KEY (namespace, name)
) WITHOUT ROWID;
CREATE TABLE writers (
    namespace INTEGER, name TEXT, sequence INTEGER NOT NULL, position INTEGER NOT NULL,
    PRIMARY KEY (namespace, name)
) WITHOUT ROWID;
CREATE TABLE log (id INTEGER PRIMARY KEY, entry BLOB NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {LAYOUT}
"""


def prepare(db: Connection, path: str, create: bool) -> None:
    """Check that the file is ours, or make it so if it is blank. Any other file is only read."""
    blank = _is_blank(db, path)
    if blank and not create:
        raise Unusable(f"There is no store at {path}: the file is empty.")
    if create:
        db.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        db.execute("PRAGMA journal_mode = WAL")
    if blank:
        with db:
            db.execute("BEGIN IMMEDIATE")
            if _is_blank(db, path):  # Another process may have come first.
                for statement in SCHEMA.split(";"):
                    db.execute(statement)


def _is_blank(db: Connection, path: str) -> bool:
    application, layout, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or layout or tables):
        return True
    if application != APPLICATION_ID:
        raise Unusable(f"{path} is another application's database. Give the store its own file.")
    if layout > LAYOUT:
        raise Unusable(
            f"{path} has layout {layout}, newer than this release's {LAYOUT}. Upgrade ag2-tealtiger."
        )
    return False
