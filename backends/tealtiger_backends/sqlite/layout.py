"""The tables of a store, and the stamp that tells our files from any other."""

from sqlite3 import Connection

from tealtiger_backends.rules import Unusable

APPLICATION_ID = int.from_bytes(b"Teal")
PAGE_BYTES = 2048

LOG_ROOM = 2**42
"""A log row's id is namespace * LOG_ROOM + position, so that an append touches no index."""

_REFUSE = "BEGIN SELECT RAISE(ABORT, 'the store has a newer layout. Upgrade ag2-tealtiger'); END"

STEPS = [
    f"""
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
    PRAGMA application_id = {APPLICATION_ID}
    """,
    # No value is copied: each stays in `padded` until it is next written. `records` reads the same in
    # both layouts, so reading needs no upgrade, and a running process of layout 1 still sees every freeze.
    f"""
    ALTER TABLE records RENAME TO padded;
    CREATE TABLE keys (
        namespace INTEGER, tbl TEXT, key BLOB, version TEXT NOT NULL, cell INTEGER, size INTEGER,
        PRIMARY KEY (namespace, tbl, key)
    ) WITHOUT ROWID;
    INSERT INTO keys SELECT namespace, tbl, key, version, NULL, NULL FROM padded ORDER BY 1, 2, 3;
    CREATE TABLE cells (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE free_cells (room INTEGER, id INTEGER, PRIMARY KEY (room, id)) WITHOUT ROWID;
    CREATE TABLE packs (id INTEGER PRIMARY KEY, entries BLOB NOT NULL);
    CREATE VIEW records AS SELECT namespace, tbl, key, version, NULL AS padding, coalesce(
        (SELECT substr(data, 1, size) FROM cells WHERE id = cell),
        (SELECT value FROM padded WHERE namespace = k.namespace AND tbl = k.tbl AND key = k.key)
    ) AS value FROM keys AS k;
    CREATE TRIGGER refuse_put INSTEAD OF INSERT ON records {_REFUSE};
    CREATE TRIGGER refuse_delete INSTEAD OF DELETE ON records {_REFUSE}
    """,
]
"""Step N turns layout N into layout N + 1. A released step never changes."""

LAYOUT = len(STEPS)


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
                upgrade(db)


def layout_of(db: Connection) -> int:
    layout: int = db.execute("PRAGMA user_version").fetchone()[0]
    if layout > LAYOUT:
        raise Unusable(
            f"The store has layout {layout}, newer than this release's {LAYOUT}. Upgrade ag2-tealtiger."
        )
    return layout


def upgrade(db: Connection) -> None:
    """Part of the caller's write transaction, so it happens once, and whole or not at all."""
    for layout in range(layout_of(db), LAYOUT):
        for statement in STEPS[layout].split(";\n"):
            db.execute(statement)
        db.execute(f"PRAGMA user_version = {layout + 1}")


def _is_blank(db: Connection, path: str) -> bool:
    application, layout, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or layout or tables):
        return True
    if application != APPLICATION_ID:
        raise Unusable(f"{path} is another application's database. Give the store its own file.")
    layout_of(db)
    return False
