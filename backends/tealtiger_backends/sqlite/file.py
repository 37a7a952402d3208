"""One connection to a store's file, kept safe from threads, forks, locks and deletion."""

import os
import random
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from tealtiger.storage import BackendMisconfigured, BackendUnavailable, ForkAware, setup_lock
from tealtiger_backends.rules import PATIENCE, Unusable
from tealtiger_backends.sqlite import layout
from tealtiger_backends.sqlite.url import SQLiteUrl

T = TypeVar("T")

READ, WRITE = "BEGIN", "BEGIN IMMEDIATE"
BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)
OUTAGES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM)
RETRY_INTERVAL = 0.004
SCRUB_INTERVAL = 0.02
SCRUB_TRIES_AT_EXIT = 50

SIDE_FILE_INTERVAL = 0.01
"""How often -wal and -shm are checked. On Linux, a stat of the WAL slows the next commit."""

WAL_PAGES = 2000
"""The WAL starts over after this many, and is cut back to them, so that it keeps no old page for long."""


class StoreFile(ForkAware):
    _db: sqlite3.Connection | None = None

    def __init__(self, url: SQLiteUrl, create: bool) -> None:
        self._url = url
        self._path = str(url.path)
        self._create = create
        self._lock = threading.Lock()
        self._scrub_due = False
        self._inode = _find_or_create(self._path, create)
        self._side_files: dict[str, int | None] = {}
        self._side_files_due = 0.0
        self.watch_forks()

    def run(self, work: Callable[[sqlite3.Connection], T], begin: str = READ) -> T:
        """Do the work in one transaction."""
        deadline = time.monotonic() + PATIENCE
        patience = PATIENCE
        while patience > 0 and self._lock.acquire(timeout=patience):
            try:
                with self._connection() as db:
                    db.execute(begin)
                    return work(db)
            except sqlite3.Error as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code not in BUSY:
                    kind = BackendUnavailable if code in OUTAGES else Unusable
                    raise kind(f"SQLite cannot use {self._path}: {error}.") from error
            finally:
                self._lock.release()
            # SQLite's own busy handler sleeps ever longer, which starves whoever has waited longest.
            time.sleep(random.uniform(0, RETRY_INTERVAL))
            patience = deadline - time.monotonic()
        raise BackendUnavailable(f"{self._path} stayed locked for {PATIENCE} seconds.")

    def _connection(self) -> sqlite3.Connection:
        _check_in_place(self._path, self._inode)
        if self._db is None:
            return self._connect()
        if (now := time.monotonic()) > self._side_files_due:
            for path, inode in self._side_files.items():
                _check_in_place(path, inode)
            self._side_files_due = now + SIDE_FILE_INTERVAL
        return self._db

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self._url.path.as_uri()}?mode=rw"
        db = sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            db.execute(f"PRAGMA synchronous = {self._url.synchronous}")
            db.execute(f"PRAGMA wal_autocheckpoint = {WAL_PAGES}")
            db.execute(f"PRAGMA journal_size_limit = {32 + WAL_PAGES * (24 + layout.PAGE_BYTES)}")
            db.execute("PRAGMA secure_delete = ON")
            layout.prepare(db, self._path, self._create)
        except BaseException:
            db.close()
            raise
        self._db = db
        self._side_files = {self._path + side: _inode(self._path + side) for side in ("-wal", "-shm")}
        return db

    def scrub(self) -> None:
        """Empty the WAL, which keeps old pages: now, or in the background once others let go of it."""
        with self._lock:
            if self._wal_is_held() and not self._scrub_due:
                self._scrub_due = True
                with suppress(RuntimeError):  # At exit no thread can start.
                    threading.Thread(target=self._keep_scrubbing, daemon=False).start()

    def _keep_scrubbing(self) -> None:
        """Delays the exit a little if it must, so that a short command also finishes its erasure."""
        tries_at_exit = SCRUB_TRIES_AT_EXIT
        while tries_at_exit:
            time.sleep(random.uniform(0, SCRUB_INTERVAL))
            with self._lock:
                if not self._wal_is_held():
                    self._scrub_due = False
                    return
            if not threading.main_thread().is_alive():
                tries_at_exit -= 1

    def _wal_is_held(self) -> bool:
        """Try to empty it, and say whether to try again."""
        try:
            blocked, *_ = self._connection().execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        except sqlite3.OperationalError:
            return True
        except (sqlite3.Error, Unusable):
            return False
        return bool(blocked)

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def __del__(self) -> None:
        # Left to the cycle collector, the connection could still be open at the next fork.
        self._disconnect()

    def before_fork(self) -> None:
        # A child that inherits a connection believes that it holds the parent's file locks.
        self._lock.acquire()
        self._disconnect()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._scrub_due = False
        self._lock.release()


def _find_or_create(path: str, create: bool) -> int:
    try:
        if create:
            # Closing a file drops the whole process's locks on it, so no other thread may open it yet.
            with setup_lock, suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        found = os.stat(path)
    except OSError as error:
        problem = "Cannot create a store" if create else "There is no store"
        raise BackendMisconfigured(f"{problem} at {path}: {error.strerror}.") from None
    if not os.path.isfile(path):
        raise BackendMisconfigured(f"{path} is not a file.")
    if found.st_size == 1:  # SQLite would take it for empty, and write over it.
        raise BackendMisconfigured(f"{path} is not a database.")
    if create and not os.access(path, os.W_OK):
        raise BackendMisconfigured(f"{path} is read-only for this user.")
    return found.st_ino


def _check_in_place(path: str, inode: int | None) -> None:
    if _inode(path) != inode:
        raise Unusable(f"{path} was deleted or replaced while in use. Put it back, or restart.")


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
