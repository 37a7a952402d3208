"""One connection to a store's file, kept safe from threads, forks, locks and deletion."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from tealtiger.storage import BackendMisconfigured, BackendUnavailable
from tealtiger_backends.forks import ForkAware
from tealtiger_backends.rules import PATIENCE
from tealtiger_backends.sqlite import layout
from tealtiger_backends.sqlite.url import SQLiteUrl

T = TypeVar("T")

BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)
HOPELESS = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_ERROR)


class StoreFile(ForkAware):
    def __init__(self, url: SQLiteUrl, create: bool) -> None:
        self.path = str(url.path)
        self._url = url
        self._create = create
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._inode = _find_or_create(self.path, create)
        self.watch_forks()

    def run(self, work: Callable[[sqlite3.Connection], T], begin: str = "BEGIN") -> T:
        """Do the work in one transaction."""
        deadline = time.monotonic() + PATIENCE
        while (left := deadline - time.monotonic()) > 0 and self._lock.acquire(timeout=left):
            try:
                return self._transact(work, begin)
            except sqlite3.Error as error:
                if _code(error) not in BUSY:
                    raise self.explain(error) from error
            finally:
                self._lock.release()
            time.sleep(0.001)
        raise BackendUnavailable(f"{self.path} stayed locked for {PATIENCE} seconds.")

    def _transact(self, work: Callable[[sqlite3.Connection], T], begin: str) -> T:
        if _inode(self.path) != self._inode:
            raise BackendUnavailable(f"{self.path} was deleted or replaced while in use. Restart to use it.")
        db = self._db or self._connect()
        with db:
            db.execute(begin)
            return work(db)

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(
            f"{self._url.path.as_uri()}?mode=rw",
            uri=True,
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            db.execute(f"PRAGMA synchronous = {self._url.synchronous}")
            db.execute("PRAGMA secure_delete = ON")
            layout.prepare(db, self.path, self._create)
        except BaseException:
            db.close()
            raise
        self._db = db
        return db

    def scrub(self) -> None:
        with suppress(BackendUnavailable):
            self.run(lambda db: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone(), begin="")

    def explain(self, error: sqlite3.Error) -> Exception:
        kind = BackendMisconfigured if _code(error) in HOPELESS else BackendUnavailable
        return kind(f"SQLite cannot use {self.path}: {error}.")

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def before_fork(self) -> None:
        # A child that inherits a connection believes that it holds the parent's file locks.
        self._lock.acquire()
        self._disconnect()

    def after_fork(self, in_child: bool) -> None:
        self._lock.release()


def _find_or_create(path: str, create: bool) -> int:
    try:
        if create:
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        return os.stat(path).st_ino
    except OSError as error:
        raise BackendMisconfigured(f"There is no store at {path}: {error.strerror}.") from None


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _code(error: sqlite3.Error) -> int:
    """The primary result code, without its extended bits."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
