"""A store in one SQLite file, which the processes of one machine share."""

import time
from collections.abc import Callable, Sequence
from sqlite3 import Connection
from typing import TypeVar

from tealtiger.storage import Batch, Commit, Key, Record
from tealtiger_backends.rules import check_at_start, to_bytes
from tealtiger_backends.sqlite.file import READ, RETRY_INTERVAL, WRITE, NoRoom, StoreFile
from tealtiger_backends.sqlite.namespace import Namespace
from tealtiger_backends.sqlite.url import read_url

T = TypeVar("T")

TRIM_ROWS = 512


class SQLiteBackend:
    in_process = False

    def __init__(self, url: str, namespace: str = "default", create: bool = True) -> None:
        self._url = read_url(url)
        self.location = f"sqlite {self._url.path} {namespace!r}"
        self._file = StoreFile(self._url, create)
        self._name = to_bytes(namespace)
        self._id = 0
        self._last_committed: Namespace | None = None
        check_at_start(self.log_span)

    def _namespace(self, db: Connection) -> Namespace:
        namespace = Namespace(db, self._name, self._id)
        self._id = namespace.id  # Before the work: an id that it makes may yet be rolled back.
        return namespace

    def _run(self, work: Callable[[Namespace], T], begin: str = READ) -> T:
        return self._file.run(lambda db: work(self._namespace(db)), begin)

    def commit(self, batch: Batch) -> Commit:
        def apply(db: Connection) -> tuple[Commit, Namespace]:
            # It is put back only after the commit, so that what a rollback undoes is not remembered.
            namespace, self._last_committed = self._last_committed, None
            if namespace is None or not namespace.is_current(db):
                namespace = self._namespace(db)
            commit = namespace.commit(batch)
            if changes and commit.applied and not commit.repeat:
                self._file.reserve_growth(db)
            return commit, namespace

        changes = batch.changes_anything
        try:
            commit, self._last_committed = self._file.run(apply, WRITE if changes else READ)
            if batch.erase and commit.applied:
                self._file.scrub()
            return commit
        except (KeyboardInterrupt, SystemExit):
            if batch.erase:  # It may have applied.
                self._file.scrub()
            raise

    def get(self, keys: Sequence[Key]) -> list[Record | None]:
        return self._run(lambda namespace: [namespace.record(key) for key in keys])

    def scan(self, table: str, after: str = "", limit: int = 1000) -> list[tuple[str, Record]]:
        return self._run(lambda namespace: namespace.scan(table, after, limit))

    def counters(self, names: Sequence[str]) -> list[int]:
        return self._run(lambda namespace: [namespace.counter(name) for name in names])

    def read_log(self, start: int, limit: int) -> list[tuple[int, bytes]]:
        return self._run(lambda namespace: namespace.log().read(start, limit))

    def log_span(self) -> range:
        return self._run(lambda namespace: namespace.log().span())

    def trim_log(self, before: int) -> None:
        # Deleting a long log in one transaction would lock every other writer out until it was done.
        self._run(lambda namespace: namespace.log().hide(before), WRITE)
        rows = TRIM_ROWS

        def delete_some(namespace: Namespace) -> bool:
            return namespace.log().delete_hidden(rows)

        while True:
            try:
                if not self._run(delete_some, WRITE):
                    return
            except NoRoom:
                if rows == 1:
                    raise
                rows //= 2  # Each page that a step frees passes through the WAL.
            time.sleep(RETRY_INTERVAL)

    def close(self) -> None:
        self._file.close()
