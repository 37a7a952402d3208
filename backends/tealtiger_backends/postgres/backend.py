"""A store in PostgreSQL, which any number of machines share. The work is done in schema.sql."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from importlib.resources import files

import psycopg
from psycopg import errors

from tealtiger.storage import BackendUnavailable, Batch, Commit, Key, Record
from tealtiger_backends.postgres.connection import Argument, Rows
from tealtiger_backends.postgres.pool import deadline_from_now, shared_pool
from tealtiger_backends.postgres.url import place_of, read_url
from tealtiger_backends.rules import HIGHEST, LOWEST, Unusable, check_at_start, to_bytes, to_text

LAYOUT = 1
COMMIT = b"CALL tealtiger.commit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)"

MISSING = (errors.InvalidSchemaName, errors.UndefinedFunction, errors.UndefinedTable)
MADE_BY_ANOTHER = (errors.DuplicateSchema, errors.DuplicateFunction, errors.UniqueViolation)


class PostgresBackend:
    in_process = False

    def __init__(self, url: str, namespace: str = "default", create: bool = True) -> None:
        conninfo, pool_size = read_url(url)
        self.location = f"postgresql {place_of(conninfo)} {namespace!r}"
        self._pool = shared_pool(conninfo, pool_size)
        self._namespace = sha256(to_bytes(namespace)).digest()[:16]
        self._create = create
        check_at_start(self.log_span)

    def _run(self, query: bytes, *arguments: Argument) -> Rows:
        deadline, arguments = deadline_from_now(), (self._namespace, *arguments)
        try:
            try:
                return self._pool.run(query, arguments, deadline)
            except MISSING:
                self._prepare(deadline)
            return self._pool.run(query, arguments, deadline)
        except psycopg.Error as error:
            raise _explain(error) from None

    def _prepare(self, deadline: float) -> None:
        """Make the schema if there is none, and refuse one that is newer."""
        try:
            [(layout,)] = self._pool.run(b"SELECT tealtiger.layout()", (), deadline)
        except MISSING:
            if not self._create:
                raise Unusable("There is no store in this PostgreSQL database.") from None
            with suppress(*MADE_BY_ANOTHER):
                self._pool.run(files(__package__).joinpath("schema.sql").read_bytes(), (), deadline)
            return
        if layout > LAYOUT:
            raise Unusable(
                f"The store has layout {layout}, newer than this release's {LAYOUT}. Upgrade ag2-tealtiger."
            ) from None

    def commit(self, batch: Batch) -> Commit:
        puts = {key: value for key, value in batch.writes.items() if value is not None}
        [(outcome, now_ms, position, totals, stale)] = self._run(
            COMMIT,
            str(batch.changes_anything),
            to_bytes(batch.writer),
            str(batch.sequence),
            str(batch.after),
            to_bytes(batch.version),
            _names(batch.expect),
            [to_bytes(version) for version in batch.expect.values()],
            [to_bytes(name) for name in batch.adds],
            _numbers(batch.adds.values()),
            _numbers(_limit(batch, name) for name in batch.adds),
            _names(puts),
            list(puts.values()),
            _names(batch.writes.keys() - puts.keys()),
            batch.entries,
            [to_bytes(writer) for writer in batch.retire if writer != batch.writer],
        )
        counters = dict(zip(batch.adds, totals, strict=True))
        if outcome == "refused":
            found = {_key(stale[i]): _record(*stale[i + 1 : i + 3]) for i in range(0, len(stale), 3)}
            return Commit(False, now_ms, counters, stale=found)
        if outcome == "forgotten":
            return Commit(False, now_ms, counters, forgotten=True)
        return Commit(True, now_ms, counters, position, repeat=outcome == "repeat")

    def get(self, keys: Sequence[Key]) -> list[Record | None]:
        return [_record(*row) for row in self._run(b"SELECT * FROM tealtiger.get($1, $2)", _names(keys))]

    def scan(self, table: str, after: str = "", limit: int = 1000) -> list[tuple[str, Record]]:
        # ";" is the character after ":", so it closes the table's range.
        bounds = to_bytes(f"{table}:{after}"), to_bytes(f"{table};")
        rows = self._run(b"SELECT * FROM tealtiger.scan($1, $2, $3, $4)", *bounds, _natural(limit))
        return [(_key(name)[1], Record(value, to_text(version))) for name, value, version in rows]

    def counters(self, names: Sequence[str]) -> list[int]:
        rows = self._run(b"SELECT * FROM tealtiger.get_counters($1, $2)", [to_bytes(name) for name in names])
        return [value for (value,) in rows]

    def read_log(self, start: int, limit: int) -> list[tuple[int, bytes]]:
        return self._run(b"SELECT * FROM tealtiger.read_log($1, $2, $3)", _natural(start), _natural(limit))

    def log_span(self) -> range:
        return range(*self._run(b"SELECT * FROM tealtiger.log_span($1)")[0])

    def trim_log(self, before: int) -> None:
        # In steps, since one transaction over a long log would outlast the deadline.
        swept = 0
        while swept is not None:
            [(swept,)] = self._run(b"CALL tealtiger.trim_log($1, $2, $3)", _natural(before), str(swept))
        # On a full disk, the next entry needs the space now. If this fails, autovacuum frees it later.
        with suppress(psycopg.Error, BackendUnavailable):
            vacuum = b"VACUUM (SKIP_LOCKED, TRUNCATE false, INDEX_CLEANUP true) tealtiger.log"
            self._pool.run(vacuum, (), deadline_from_now())

    def close(self) -> None:
        self._pool.close()


def _explain(error: psycopg.Error) -> BackendUnavailable:
    # The error's detail is left out, as it may quote a stored value.
    words = error.diag.message_primary or " ".join(str(error).split())
    if isinstance(error, errors.InsufficientPrivilege):
        return Unusable(
            f"PostgreSQL: {words}. The role needs CREATE on the database to make the schema tealtiger. "
            "After that, it needs USAGE on the schema, and SELECT, INSERT, UPDATE and DELETE on its tables."
        )
    if (error.sqlstate or "").startswith("42"):
        return Unusable(f"The PostgreSQL schema tealtiger is damaged, or is another application's: {words}")
    return BackendUnavailable(f"PostgreSQL: {words}")


def _limit(batch: Batch, name: str) -> int:
    """An amount beyond 64 bits gets a limit that no total meets."""
    return (
        min(batch.limits.get(name, HIGHEST), HIGHEST) if LOWEST <= batch.adds[name] <= HIGHEST else LOWEST - 1
    )


def _numbers(numbers: Iterable[int]) -> str:
    return "{" + ",".join(map(str, numbers)) + "}"


def _natural(number: int) -> str:
    return str(max(0, min(number, HIGHEST)))


def _names(keys: Iterable[Key]) -> list[bytes]:
    return [to_bytes(f"{table}:{key}") for table, key in keys]


def _key(name: bytes) -> Key:
    table, _, key = to_text(name).partition(":")
    return table, key


def _record(value: bytes, version: bytes | None) -> Record | None:
    return None if version is None else Record(value, to_text(version))
