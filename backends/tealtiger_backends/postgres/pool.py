"""The few connections to a database that all the backends of a process share."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle
from weakref import WeakSet, WeakValueDictionary

import psycopg

from tealtiger.storage import BackendUnavailable, ForkAware, setup_lock
from tealtiger_backends.background import within
from tealtiger_backends.postgres.connection import Argument, Connection, Crowded, Rows, connect
from tealtiger_backends.rules import PATIENCE

_pools: "WeakValueDictionary[object, Pool]" = WeakValueDictionary()


def shared_pool(conninfo: str, size: int) -> "Pool":
    # libpq takes what the URL leaves out from these variables.
    variables = frozenset(item for item in os.environ.items() if item[0].startswith("PG"))
    with setup_lock:
        return _pools.setdefault((conninfo, size, variables), Pool(conninfo, size))


def deadline_from_now() -> float:
    return time.monotonic() + PATIENCE


class Pool(ForkAware):
    def __init__(self, conninfo: str, size: int) -> None:
        self._connect = partial(connect, conninfo)
        self._size = size
        self._opened: WeakSet[Connection] = WeakSet()
        self.after_fork(in_child=True)
        self.watch_forks()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            for connection in self._opened:
                connection.disown()
            self._opened = WeakSet()
            self._idle: list[Connection] = []
            self._queue = threading.RLock()
            self._permits = [threading.RLock() for _ in range(self._size)]

    def run(self, query: bytes, arguments: Sequence[Argument], deadline: float) -> Rows:
        """Sends the query again if its answer is lost, so it must be harmless to repeat."""
        # Only its owner can release an RLock. So wherever an interrupt lands, `finally` frees
        # what was taken and nothing else, which it could not do with a semaphore.
        permit = self._permits[0]
        try:
            try:
                # Without this queue, a thread that is done would take its permit again and starve the rest.
                if not self._queue.acquire(timeout=max(0, deadline - time.monotonic())):
                    raise TimeoutError
                for tries, permit in enumerate(cycle(self._permits)):
                    if permit.acquire(timeout=0 if tries < self._size else 0.002):
                        break
                    if time.monotonic() > deadline:
                        raise TimeoutError
            finally:
                try:  # noqa: SIM105 (an interrupt could land in `suppress`)
                    self._queue.release()
                except RuntimeError:
                    pass
            return self._try_twice(query, arguments, deadline)
        except TimeoutError:
            raise BackendUnavailable(f"PostgreSQL did not answer within {PATIENCE} seconds.") from None
        finally:
            try:  # noqa: SIM105
                permit.release()
            except RuntimeError:
                pass

    def _try_twice(self, query: bytes, arguments: Sequence[Argument], deadline: float) -> Rows:
        try:
            return self._try(query, arguments, deadline, silence=PATIENCE / 2)
        except psycopg.errors.LockNotAvailable:
            pass  # The server waits for a lock less than half as long as we may.
        except (TimeoutError, psycopg.Error) as error:
            if not _is_lost(error):
                raise
            self.close()  # The idle connections lead to the same place.
        return self._try(query, arguments, deadline, silence=PATIENCE)

    def _try(self, query: bytes, arguments: Sequence[Argument], deadline: float, silence: float) -> Rows:
        connection = self._take(deadline)
        try:
            rows = connection.ask(query, arguments, deadline, silence)
        except BaseException as error:
            if isinstance(error, psycopg.Error) and not _is_lost(error):
                self._idle.append(connection)
            else:
                connection.close()
            raise
        self._idle.append(connection)
        return rows

    def _take(self, deadline: float) -> Connection:
        while True:
            try:
                return self._idle.pop()
            except IndexError:
                pass
            try:
                return self._open(deadline)
            except Crowded:  # Another thread may soon be done with its connection.
                if deadline - time.monotonic() < PATIENCE / 4:
                    raise
                time.sleep(0.05)

    def _open(self, deadline: float) -> Connection:
        if time.monotonic() >= deadline:
            raise TimeoutError
        # libpq's timeout covers neither a name lookup nor a round of hosts, but a wait for a thread does.
        return within(deadline - time.monotonic(), self._open_and_note, self._keep_latecomer)

    def _open_and_note(self) -> Connection:
        connection = self._connect()
        self._opened.add(connection)
        return connection

    def _keep_latecomer(self, connection: Connection) -> None:
        if not self._idle:
            self._idle.append(connection)

    def close(self) -> None:
        """Closes the idle connections. A backend that still uses the pool opens another."""
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


def _is_lost(error: Exception) -> bool:
    """Whether a new connection may do better: this one broke, was ended, or leads to a former primary."""
    code = getattr(error, "sqlstate", None)
    return not code or code.startswith(("08", "57P", "25006"))
