"""What could not be written during an outage, kept until the store is back."""

import atexit
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from tealtiger.actions import Actor
from tealtiger.audit.record import event
from tealtiger.control import EVERYONE
from tealtiger.storage import BackendUnavailable, Batch

if TYPE_CHECKING:
    from tealtiger.store import Store, Transaction

Step = Callable[["Transaction"], object]

MAX_KEPT = 200_000
"""Past this many, entries that carry no spend are only counted."""
_STEPS_PER_COMMIT = 500
_RETRY_SECONDS = 0.2

logger = logging.getLogger("tealtiger")


class CommitInDoubt(BackendUnavailable):
    """A batch was sent, and no answer came."""

    def __init__(self, message: str, writer: str = "", sequence: int = 0) -> None:
        super().__init__(message)
        self.writer = writer
        self.sequence = sequence


class Backlog:
    def __init__(self, store: "Store") -> None:
        self.waiting = False
        self._store = store
        self._doubts: deque[tuple[CommitInDoubt, Sequence[Step], Sequence[Step]]] = deque()
        self._steps: deque[Step] = deque()
        self._dropped = 0
        self._keeping = threading.Lock()
        self._flushing = threading.Lock()

    def keep(
        self,
        error: BackendUnavailable,
        steps: Sequence[Step],
        if_applied: Sequence[Step] = (),
        *,
        vital: bool = True,
    ) -> None:
        """Commit `steps` later, or `if_applied` should the commit that failed turn out to have applied."""
        with self._keeping:
            if isinstance(error, CommitInDoubt):
                self._doubts.append((error, steps, if_applied))
            elif vital or len(self._steps) < MAX_KEPT:
                self._steps.extend(steps)
            else:
                self._dropped += 1
            if not self.waiting:
                self.waiting = True
                logger.error("The governance store is unavailable: %s", error)
                atexit.register(self.last_try)
                threading.Thread(target=self._retry, name="tealtiger-backlog", daemon=True).start()

    def flush(self, patience: float = _RETRY_SECONDS) -> None:
        # Callers do not queue behind an attempt on a stalled store.
        if not self._flushing.acquire(timeout=patience):
            raise BackendUnavailable("The store has not come back yet.")
        try:
            while self._more_to_write():
                if self._doubts:
                    self._settle_doubt()
                else:
                    self._write_some()
        finally:
            self._flushing.release()

    def last_try(self) -> None:
        try:
            self.flush(patience=2.0)
        except BackendUnavailable:
            unwritten = len(self._doubts) + len(self._steps) + self._dropped
            logger.error("The governance store is still unavailable, so %d records are lost.", unwritten)

    def _retry(self) -> None:
        while self.waiting:
            time.sleep(_RETRY_SECONDS)
            with suppress(BackendUnavailable):
                self.flush()

    def _more_to_write(self) -> bool:
        with self._keeping:
            if self._dropped and not self._steps:
                reason = f"{self._dropped} entries were dropped during an outage."
                gap = event("audit", Actor(EVERYONE), "AUDIT_GAP", reason, source="store")
                self._steps.append(lambda tx: tx.log(gap))
                self._dropped = 0
            if self.waiting and not (self._doubts or self._steps):
                self.waiting = False
                atexit.unregister(self.last_try)
                logger.warning("The governance store is back.")
            return self.waiting

    def _settle_doubt(self) -> None:
        """Send a marker under the lost batch's own number: exactly one of the two can ever apply."""
        doubt, steps, if_applied = self._doubts[0]
        marker = f"fence:{doubt.writer}.{doubt.sequence}"
        answer = self._store.backend.commit(Batch(doubt.writer, doubt.sequence, adds={marker: 1}))
        with self._keeping:
            self._doubts.popleft()
            self._steps.extendleft(reversed(steps if answer.counters[marker] else if_applied))

    def _write_some(self) -> None:
        with self._keeping:
            steps = list(islice(self._steps, _STEPS_PER_COMMIT))
        try:
            self._store.commit(lambda tx: [step(tx) for step in steps])
        except CommitInDoubt as doubt:
            self._doubts.append((doubt, steps, ()))
            self._forget(len(steps))
            # The doubt is this batch's, and must not be mistaken for one about the caller's.
            raise BackendUnavailable(str(doubt)) from None
        self._forget(len(steps))

    def _forget(self, count: int) -> None:
        with self._keeping:
            for _ in range(count):
                self._steps.popleft()
