"""What could not be written during an outage, kept until the store is back.

One thread does the retrying, so a stalled store holds up no caller for long.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from math import inf
from time import monotonic

from tealtiger.actions import EVERYONE, Actor, event
from tealtiger.storage import Backend, BackendMisconfigured, BackendUnavailable, Batch
from tealtiger.store.transaction import Step

MAX_KEPT = 200_000
"""Past this many, entries that carry no spend are only counted."""
_STEPS_PER_COMMIT = 500
_RETRY_SECONDS = 0.2
_GRACE_SECONDS = 0.3
"""How long a caller waits to hear that the store is back."""
_QUICK_SECONDS = 0.02
"""Only one caller waits on a slower attempt, or those in a thread pool's queue would each wait in turn."""

logger = logging.getLogger("tealtiger")


class Contended(BackendUnavailable):
    """A step kept losing to other writers. The store is up, so other steps go on."""


class CommitInDoubt(BackendUnavailable):
    """A batch was sent, and no answer came."""

    def __init__(self, message: str, batch: Batch) -> None:
        super().__init__(message)
        # Without its changes: records can hold raw arguments, and an exception travels far.
        self.sent = Batch(batch.writer, batch.sequence, after=batch.after)


class Backlog:
    def __init__(self, backend: Backend, commit: Callable[[Step], object]) -> None:
        self.waiting = False
        self._backend = backend
        self._commit = commit
        self._doubts: deque[tuple[Batch, Sequence[Step], Sequence[Step]]] = deque()
        self._steps: deque[Step] = deque()
        self._dropped = 0
        self._changed = threading.Condition()
        self._cause = ""
        self._callers = 0
        self._retrying = self._closing = self._answering = self._in_order = False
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
        goes_first: bool = False,
    ) -> None:
        """Commit `steps` later. Any `if_applied` replace them, should the failed commit have applied.

        With `goes_first`, they have a hold that its settlement must not overtake.
        """
        with self._changed:
            self._in_order |= goes_first
            if isinstance(error, CommitInDoubt):
                self._doubts.append((error.sent, steps, steps if if_applied is None else if_applied))
            elif vital or len(self._steps) < MAX_KEPT:
                self._steps.extend(steps)
            else:
                self._dropped += 1
            if not self.waiting:
                self.waiting, self._answering, self._cause = True, isinstance(error, Contended), str(error)
                logger.error("The governance store is unavailable: %s", error)
            self._start_retrying()

    def queue_if_in_order(self, step: Step) -> bool:
        """True if the step now waits, behind one that goes first."""
        with self._changed:
            if self._in_order:
                self._steps.append(step)
                self._start_retrying()
            return self._in_order

    def catch_up(self) -> None:
        """Give the backlog a moment to be written, and raise unless the store is answering again."""
        with self._changed:
            if not self._callers or monotonic() < self._tried_at + _QUICK_SECONDS:
                self._await_attempt(_GRACE_SECONDS)
            if self.waiting and not self._answering:
                raise BackendUnavailable(self._cause)

    def flush(self) -> None:
        """Wait until all of it is written, or raise."""
        with self._changed:
            self._await_attempt(None)
            if self.waiting:
                raise BackendUnavailable(self._cause)

    def close(self) -> None:
        """Try once more, and then stop trying."""
        with self._changed:
            self._closing = self.waiting
            self._await_attempt(None)
            self._changed.wait_for(lambda: not self._closing)

    def _await_attempt(self, seconds: float | None) -> None:
        asked_at = self._asked_at = monotonic()
        self._start_retrying()
        self._changed.notify_all()
        self._callers += 1
        try:
            self._changed.wait_for(lambda: not self._retrying or self._down_at >= asked_at, seconds)
        finally:
            self._callers -= 1

    def _start_retrying(self) -> None:
        if self.waiting and not self._retrying:
            self._retrying = True
            try:
                # Not a daemon: multiprocessing's children run no exit handlers, but do wait for threads.
                threading.Thread(target=self._retry, name="tealtiger-backlog", daemon=False).start()
            except RuntimeError:  # No thread can start while the interpreter exits.
                self._closing = True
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
        with self._changed:
            stalled = monotonic() > self._tried_at + _GRACE_SECONDS
            self._cause, self._answering, self._tried_at = str(error), False, inf
            self._down_at = monotonic() if stalled else began
            self._changed.notify_all()
            if is_last or (stalled and self._is_ending()):
                self._retrying = self._closing = False
                unwritten = len(self._doubts) + len(self._steps) + self._dropped
                logger.error(
                    "The governance store is still unavailable: %d records are unwritten.", unwritten
                )
                return False
            self._changed.wait_for(lambda: self._asked_at > self._down_at, _RETRY_SECONDS)
            return True

    def _more_to_write(self) -> bool:
        with self._changed:
            self._tried_at = monotonic()
            if self._dropped and not self._steps:
                reason = f"{self._dropped} entries were dropped during an outage."
                gap = event("audit", Actor(EVERYONE), "AUDIT_GAP", reason, source="store", risk=90)
                self._steps.append(lambda tx: tx.log(gap))
                self._dropped = 0
            if self._doubts or self._steps:
                return True
            self.waiting = self._retrying = self._closing = self._in_order = False
            self._tried_at = inf
            logger.warning("The governance store is back.")
            self._changed.notify_all()
            return False

    def _write_next(self) -> None:
        if self._doubts:
            self._settle_doubt()
        else:
            self._write_steps(_STEPS_PER_COMMIT)
        self._answering = True

    def _settle_doubt(self) -> None:
        """Send a marker under the lost batch's own number: at most one of the two can ever apply."""
        sent, steps, if_applied = self._doubts[0]
        marker = f"fence:{sent.version}"
        fence = Batch(sent.writer, sent.sequence, adds={marker: 1}, after=sent.after)
        answer = self._backend.commit(fence)
        applied = answer.repeat and not answer.counters[marker]
        with self._changed:
            self._doubts.popleft()
            self._steps.extendleft(reversed(if_applied if applied else steps))

    def _write_steps(self, count: int) -> None:
        with self._changed:
            steps = list(islice(self._steps, count))
        try:
            self._commit(lambda tx: [step(tx) for step in steps])
        except CommitInDoubt as doubt:
            with self._changed:
                self._doubts.append((doubt.sent, steps, ()))
                self._forget(steps)
            raise
        except (BackendUnavailable, BackendMisconfigured):
            raise
        except Exception:
            # A step that can never be written must not keep the others out.
            if len(steps) > 1:
                self._write_steps(len(steps) // 2)
                return
            logger.exception("An entry that waited for the store cannot be written.")
            self._dropped += 1
        with self._changed:
            self._forget(steps)

    def _forget(self, steps: Sequence[Step]) -> None:
        for _ in steps:
            self._steps.popleft()
