"""What could not be written during an outage, kept until the store is back.

It waits in the outage file, where any process on the machine can write it, or else in memory.
One thread does the retrying, so a stalled store holds up no caller for long.
"""

import logging
import secrets
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count, islice
from math import inf
from time import monotonic

from tealtiger.storage import Backend, BackendMisconfigured, BackendUnavailable
from tealtiger.store.outage_file import OutageFile
from tealtiger.store.transaction import Step, Transaction
from tealtiger.store.waiting import FileQueue, Filing, Waiting, gap, read_waiting, write
from tealtiger.store.writers import CommitInDoubt, Sent

MAX_KEPT = 200_000
"""In memory. Past this many, entries that carry no spend are only counted."""
_ITEMS_PER_COMMIT = 500
_RETRY_SECONDS = 0.2
_GRACE_SECONDS = 0.3
"""How long a caller waits to hear that the store is back."""
_QUICK_SECONDS = 0.02
"""Only one caller waits on a slower attempt, or those in a thread pool's queue would each wait in turn."""

logger = logging.getLogger("tealtiger")


class Contended(BackendUnavailable):
    """A step kept losing to other writers. The store is up, so other steps go on."""


class Backlog:
    def __init__(self, backend: Backend, commit: Callable[[Step], object], file: OutageFile | None) -> None:
        self.waiting = False
        self._backend = backend
        self._commit = commit
        self._file = file
        self._file_queue = FileQueue(file)
        self._memory_queue, self._numbers = secrets.token_urlsafe(9), count(1)
        self._has_filed = False
        self._last_written = (0, b"")
        """The last item of the file that this process wrote, after its position."""
        self._in_memory: deque[Waiting[Step]] = deque()
        self._dropped = 0
        self._lock = threading.RLock()
        """Entered directly, since an interrupt inside the condition's own `__enter__` would leak it."""
        self._changed = threading.Condition(self._lock)
        self._thread: threading.Thread | None = None
        self._cause = ""
        self._callers = 0
        self._closing = self._answering = self._is_outage = False
        self._asked_at = self._down_at = 0.0
        """When a caller last wanted an attempt, and when the store was last known to be down."""
        self._tried_at = inf
        """When the write that is under way began."""

    def keep(
        self,
        error: BackendUnavailable,
        steps: Sequence[Step],
        if_applied: Sequence[Step] | None = None,
        *,
        vital: bool = True,
    ) -> None:
        """Commit `steps` later. Any `if_applied` replace them, should the failed commit have applied."""
        if isinstance(error, CommitInDoubt):
            self._add(steps, error.sent, steps if if_applied is None else if_applied, vital, error)
        else:
            self._add(steps, None, (), vital, error)

    def keep_interrupted(
        self, tx: Transaction | None, steps: Sequence[Step], if_applied: Sequence[Step] = ()
    ) -> None:
        """The same after an interrupt such as Ctrl-C, where `tx` is the last transaction that was begun."""
        if tx is not None and tx.may_have_applied:
            self._add(steps, Sent.of(tx), if_applied, True, None)
        elif steps:
            self._add(steps, None, (), True, None)

    def write_all_filed(self, seconds: float = inf) -> None:
        deadline = monotonic() + seconds
        while monotonic() < deadline and self.write_filed():
            pass

    def write_filed(self) -> bool:
        """Write one page of the file, whichever processes left it there, and tell whether there was any."""
        if (file := self._file) is None:
            return False
        # A file that was deleted and made anew has other items at the same positions.
        page, last = file.read(1, _ITEMS_PER_COMMIT), self._last_written
        if page and file.read(last[0], 1) == [last]:  # It could not be trimmed.
            page = file.read(last[0] + 1, _ITEMS_PER_COMMIT)
        if not page:
            return False
        write([read_waiting(item) for _, item in page], self._backend, self._commit)
        self._last_written = last = page[-1]
        if file.read(last[0], 1) == [last]:
            file.trim(last[0] + 1)
        return True

    def catch_up(self) -> None:
        """Give the backlog a moment to be written, and raise unless the store is answering again."""
        with self._lock:
            if not self._callers or monotonic() < self._tried_at + _QUICK_SECONDS:
                self._await_attempt(_GRACE_SECONDS)
            if self.waiting and not self._answering:
                raise BackendUnavailable(self._cause)

    def flush(self) -> None:
        """Wait until all of it is written, or raise."""
        with self._lock:
            self._await_attempt(None)
            if self.waiting:
                raise BackendUnavailable(self._cause)

    def close(self) -> None:
        """Try once more, and then stop trying."""
        with self._lock:
            self._closing = self.waiting
            self._await_attempt(None)
            self._wait_for(lambda: not self._closing, None)
        if not self.waiting:
            with suppress(BackendUnavailable, BackendMisconfigured):
                self.write_all_filed()

    def _add(
        self,
        steps: Sequence[Step],
        sent: Sent | None,
        if_applied: Sequence[Step],
        vital: bool,
        error: BackendUnavailable | None,
    ) -> None:
        filing = Filing(steps, sent, if_applied)
        try:
            self._file_queue.add(filing)
        except (KeyboardInterrupt, SystemExit):
            self._file_queue.add(filing)
            raise
        finally:
            steps, if_applied = filing.left_over(steps), filing.left_over(if_applied)
            with self._lock:
                if steps or if_applied:
                    self._put_in_memory(steps, sent, if_applied, vital)
                self._has_filed = True
                if error is not None and not self._is_outage:
                    self._is_outage, self._cause = True, str(error)
                    self._answering = isinstance(error, Contended)
                    logger.error("The governance store is unavailable: %s", error)
                elif not self.waiting:
                    self._answering = True
                self.waiting = True
                self._start_retrying()

    def _put_in_memory(
        self, steps: Sequence[Step], sent: Sent | None, if_applied: Sequence[Step], vital: bool = True
    ) -> None:
        if vital or sent or len(self._in_memory) < MAX_KEPT:
            self._in_memory.append(Waiting(self._memory_queue, next(self._numbers), steps, sent, if_applied))
        else:
            self._dropped += 1

    def _await_attempt(self, seconds: float | None) -> None:
        asked_at = self._asked_at = monotonic()
        self._start_retrying()
        self._changed.notify_all()
        self._callers += 1
        try:
            self._wait_for(lambda: self._thread is None or self._down_at >= asked_at, seconds)
        finally:
            self._callers -= 1

    def _wait_for(self, condition: Callable[[], bool], seconds: float | None) -> None:
        try:
            self._changed.wait_for(condition, seconds)
        except BaseException:  # An interrupt can end the wait with the lock held, or without it.
            with suppress(RuntimeError):
                self._lock.release()
            self._lock.acquire()
            raise

    def _start_retrying(self) -> None:
        # An interrupt can leave a thread that was never started.
        if self.waiting and not (self._thread and self._thread.is_alive()):
            # Not a daemon: multiprocessing's children run no exit handlers, but do wait for threads.
            self._thread = threading.Thread(target=self._retry, name="tealtiger-backlog", daemon=False)
            try:
                self._thread.start()
            except RuntimeError:  # No thread can start while the interpreter exits.
                self._closing, self._thread = True, threading.current_thread()
                self._retry()

    def _retry(self) -> None:
        while True:
            began, is_last = monotonic(), self._is_ending()
            try:
                while self._more_to_write():
                    self._write_next()
                return
            except (BackendUnavailable, BackendMisconfigured) as error:
                if not self._pause_after(error, began, is_last):
                    return

    def _is_ending(self) -> bool:
        return self._closing or not threading.main_thread().is_alive()

    def _pause_after(self, error: Exception, began: float, is_last: bool) -> bool:
        """Tell the callers of a failed attempt. False when there is to be no other."""
        with self._lock:
            stalled = monotonic() > self._tried_at + _GRACE_SECONDS
            self._cause, self._answering, self._tried_at = str(error), False, inf
            self._down_at = monotonic() if stalled else began
            self._changed.notify_all()
            if is_last or (stalled and self._is_ending()):
                self._thread, self._closing = None, False
                self._report_unwritten()
                return False
            self._changed.wait_for(lambda: self._asked_at > self._down_at, _RETRY_SECONDS)
            return True

    def _report_unwritten(self) -> None:
        if unwritten := len(self._in_memory) + self._dropped:
            logger.error("The governance store is still unavailable: %d records are unwritten.", unwritten)
        elif self._file is not None:
            logger.warning(
                "The governance store is still unavailable. The next process on this machine that reaches it"
                " will write what waits in %s.",
                self._file.path,
            )

    def _more_to_write(self) -> bool:
        with self._lock:
            if self._thread is not threading.current_thread():  # An interrupt let a second one start.
                return False
            self._tried_at = monotonic()
            if self._dropped and not self._in_memory:
                self._put_in_memory([gap(self._dropped)], None, ())
                self._dropped = 0
            if self._has_filed or self._in_memory:
                return True
            if self._is_outage:
                logger.warning("The governance store is back.")
            self.waiting = self._closing = self._is_outage = False
            self._thread, self._tried_at = None, inf
            self._changed.notify_all()
            return False

    def _write_next(self) -> None:
        if self._has_filed:
            self._has_filed, has_more = False, True
            try:
                has_more = self.write_filed()
            finally:
                if has_more:
                    self._has_filed = True
            if not has_more:
                return
        else:
            with self._lock:
                items = list(islice(self._in_memory, _ITEMS_PER_COMMIT))
            write(items, self._backend, self._commit)
            with self._lock:
                while self._in_memory and self._in_memory[0].number <= items[-1].number:
                    self._in_memory.popleft()
        self._answering = True
