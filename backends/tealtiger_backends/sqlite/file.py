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
from tealtiger_backends.sqlite.reserve import BASE_BYTES, Reserve
from tealtiger_backends.sqlite.url import SQLiteUrl

T = TypeVar("T")

READ, WRITE = "BEGIN", "BEGIN IMMEDIATE"
BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)
OUTAGES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_NOMEM)
RETRY_INTERVAL = 0.004
LONGEST_PAUSE = 0.1
SCRUB_INTERVAL = 0.02
SCRUB_PATIENCE = 0.3
SCRUB_TRIES_AT_EXIT = 50

SIDE_FILE_INTERVAL = 0.01
"""How often -wal and -shm are checked. On Linux, a stat of the WAL slows the next commit."""

FRAME_BYTES = 24 + layout.PAGE_BYTES
ONE_FRAME_WAL_BYTES = 32 + FRAME_BYTES
WAL_BYTES = 32 + 2000 * FRAME_BYTES
"""The WAL starts over at this size, and is cut back to it, so that it keeps no old page for long."""

TRIES_FOR_ROOM = 3
"""Another process may take the reserve back just as this one has released it."""


class Locked(BackendUnavailable):
    """Another thread or process has the lock for now."""


class NoRoom(BackendUnavailable):
    """The disk is full, or failed in a way that a full one can."""


class StoreFile(ForkAware):
    _db: sqlite3.Connection | None = None

    def __init__(self, url: SQLiteUrl, create: bool) -> None:
        self._url = url
        self._path = str(url.path)
        self._wal = self._path + "-wal"
        self._create = create
        # Reentrant because such a lock knows its owner, and so that a signal handler may close the store.
        self._lock = threading.RLock()
        self._reserve = Reserve(self._path)
        self._scrubber: threading.Thread | None = None
        self._inode = _find_or_create(self._path, create)
        self._file_bytes = 0
        self._side_files: dict[str, int] = {}
        self._side_files_due = 0.0
        self._checkpoint_due = False
        self._written_at = self._retry_at = 0.0
        self.watch_forks()

    def run(self, work: Callable[[sqlite3.Connection], T], begin: str = READ) -> T:
        """Do the work in one transaction."""

        def transaction() -> T:
            db = self._connection()
            if self._checkpoint_due and begin == WRITE:
                self._checkpoint(db)
            with db:
                db.execute(begin)
                return work(db)

        started, patience = time.monotonic(), PATIENCE
        while patience > 0:
            try:
                result = self._attempt(transaction, patience)
            except Locked:
                self._pause()
                # While other threads of this process get to write, the store is busy and not down.
                patience = max(started, self._written_at) + PATIENCE - time.monotonic()
            else:
                if begin == WRITE:
                    self._written_at = time.monotonic()
                return result
        raise BackendUnavailable(f"{self._path} stayed locked for {PATIENCE} seconds.")

    def _pause(self) -> None:
        """Waiting threads take turns to try again, or together they would use up the processor.

        SQLite's own busy handler sleeps ever longer, which starves whoever has waited longest.
        """
        now = time.monotonic()
        pause = min(max(0, self._retry_at - now) + random.uniform(0, RETRY_INTERVAL), LONGEST_PAUSE)
        self._retry_at = now + pause
        time.sleep(pause)

    def _attempt(self, work: Callable[[], T], patience: float) -> T:
        """Run the work under this process's lock, with the reserve if the disk is full."""
        if self._lock._is_owned():  # type: ignore[attr-defined]
            raise BackendUnavailable("A signal handler called the store in the middle of another call.")
        # An interrupt can come after any call, and on entering any Python function. So the lock is taken
        # inside the `try`, and no other call comes before its release.
        try:
            if not self._lock.acquire(timeout=patience):
                raise Locked
            try:
                return self._explained(work)
            except NoRoom:
                return self._with_reserve(work)
        finally:
            try:  # noqa: SIM105
                self._lock.release()
            except RuntimeError:  # This thread did not get it.
                pass

    def _explained(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            kind = Locked if code in BUSY else NoRoom if code in OUTAGES else Unusable
            raise kind(f"SQLite cannot use {self._path}: {error}.") from error

    def _with_reserve(self, work: Callable[[], T]) -> T:
        try:
            for _ in range(TRIES_FOR_ROOM - 1):
                with suppress(NoRoom):
                    return self._after_release(work)
                time.sleep(random.uniform(0, RETRY_INTERVAL))
            return self._after_release(work)
        finally:
            if self._reserve.exists():
                self._reserve.hold()

    def _after_release(self, work: Callable[[], T]) -> T:
        self._reserve.release()
        if self._db and self._wal_bytes() > BASE_BYTES:
            self._explained(self._empty_wal)  # It may hold the room that the database needs.
        self._checkpoint_due = True  # A write then reuses the WAL from its start.
        return self._explained(work)

    def reserve_growth(self, db: sqlite3.Connection) -> None:
        """Refuse a transaction whose new pages could not be copied from the WAL to the database."""
        growth = db.execute("PRAGMA page_count").fetchone()[0] * layout.PAGE_BYTES - self._file_bytes
        if growth > 0 and not self._reserve.hold(growth):
            raise NoRoom(f"SQLite cannot use {self._path}: the disk is full.")

    def _connection(self) -> sqlite3.Connection:
        self._file_bytes = _size_in_place(self._path, self._inode)
        db = self._db or self._connect()
        if (now := time.monotonic()) > self._side_files_due:
            self._checkpoint_due |= self._wal_bytes() > WAL_BYTES
            self._side_files_due = now + SIDE_FILE_INTERVAL
        return db

    def _wal_bytes(self) -> int:
        """It also checks that both side files are in place."""
        sizes = {path: _size_in_place(path, inode) for path, inode in self._side_files.items()}
        return sizes.get(self._wal, 0)

    def _open(self) -> sqlite3.Connection:
        uri = f"{self._url.path.as_uri()}?mode=rw"
        return sqlite3.connect(uri, uri=True, timeout=0, isolation_level=None, check_same_thread=False)

    def _connect(self) -> sqlite3.Connection:
        db = self._open()
        try:
            db.execute(f"PRAGMA synchronous = {self._url.synchronous}")
            db.execute("PRAGMA wal_autocheckpoint = 0")  # See `_checkpoint`.
            db.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
            db.execute("PRAGMA secure_delete = ON")
            db.execute("PRAGMA temp_store = MEMORY")
            layout.prepare(db, self._path, self._create)
            sides = filter(os.path.exists, (self._wal, self._path + "-shm"))
            self._side_files = {path: os.stat(path).st_ino for path in sides}
            if self._create and not self._reserve.exists():
                self._reserve.hold()
        except BaseException:
            db.close()
            raise
        self._db = db
        return db

    def _checkpoint(self, db: sqlite3.Connection) -> bool:
        """Copy the WAL to the database, and say whether readers let all of it be copied.

        Before 3.51.3, a checkpoint can corrupt the file if a commit starts the WAL over at the same moment.
        So one connection keeps all writers out while a second one checkpoints. SQLite's own checkpoints
        do not: the automatic ones take no write lock, and the other kinds go on without it when it is busy.
        The one at the last close is safe, as it locks the whole file.
        """
        with db:
            db.execute(WRITE)
            second = self._open()
            try:
                busy, frames, copied = second.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            finally:
                second.close()
            self._file_bytes = _size_in_place(self._path, self._inode)
        self._checkpoint_due = False
        return not busy and frames == copied

    def scrub(self) -> None:
        """Empty the WAL, which keeps old pages: now, or in the background once others let go of it."""
        # A scrub that succeeds clears `_scrubber` under the lock, so no erasure counts on one that is done.
        if not self._try_scrub() and not ((scrubber := self._scrubber) and scrubber.is_alive()):
            self._scrubber = scrubber = threading.Thread(target=self._keep_scrubbing, daemon=False)
            with suppress(RuntimeError):  # At exit no thread can start.
                scrubber.start()

    def _keep_scrubbing(self) -> None:
        """Delays the exit a little if it must, so that a short command also finishes its erasure."""
        tries_at_exit = SCRUB_TRIES_AT_EXIT
        while tries_at_exit:
            time.sleep(random.uniform(0, SCRUB_INTERVAL))
            if self._try_scrub():
                return
            if not threading.main_thread().is_alive():
                tries_at_exit -= 1

    def _try_scrub(self) -> bool:
        """False if it is worth trying again."""
        try:
            return self._attempt(self._empty_wal, SCRUB_PATIENCE)
        except BackendUnavailable as error:
            return isinstance(error, Unusable)

    def _empty_wal(self) -> bool:
        """After a whole checkpoint, the next commit starts the WAL over and cuts it to the size limit."""
        db = self._connection()
        if not self._checkpoint(db):
            return False
        try:
            db.execute("PRAGMA journal_size_limit = 0")
            db.execute(f"PRAGMA application_id = {layout.APPLICATION_ID}")  # Writes one page.
        finally:
            db.execute(f"PRAGMA journal_size_limit = {WAL_BYTES}")
        if self._wal_bytes() > ONE_FRAME_WAL_BYTES:
            return False  # A reader kept it from starting over, or another writer came first.
        self._scrubber = None
        return True

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()
            # The last connection has checkpointed, and has given up the space of the side files.
            if self._reserve.exists() and not os.path.exists(self._wal):
                self._reserve.release(keep=BASE_BYTES)
                self._reserve.hold()

    def __del__(self) -> None:
        # Left to the cycle collector, the connection could still be open at the next fork.
        self._disconnect()

    def before_fork(self) -> None:
        # A child that inherits a connection believes that it holds the parent's file locks.
        self._lock.acquire()
        self._disconnect()

    def after_fork(self, in_child: bool) -> None:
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


def _size_in_place(path: str, inode: int) -> int:
    try:
        found = os.stat(path)
    except OSError:
        found = None
    if found is None or found.st_ino != inode:
        raise Unusable(f"{path} was deleted or replaced while in use. Put it back, or restart.")
    return found.st_size
