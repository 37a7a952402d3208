"""Lets the jobs of one event loop share a hop to a thread, a transaction, and so a round trip and a sync.

A loop has one batch under way at a time, and the jobs that come meanwhile form the next. So a job that
comes alone never waits for company, and jobs commit in the order in which they came.
"""

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from tealtiger.storage import BackendUnavailable
from tealtiger.store.jobs import Job
from tealtiger.store.store import Store
from tealtiger.store.transaction import Transaction
from tealtiger.threads import Threads

T = TypeVar("T")

MAX_JOBS = 100
_MAX_TRIES = 4
_MAX_STEP_SECONDS = 0.1
"""Past either, the jobs go on one by one, so that none is held up long by another's conflicts or reads."""
_COMPANY_SECONDS = 0.5


class _Member:
    """A job in a batch. All of it runs in its caller's context."""

    __slots__ = ("context", "error", "future", "is_deferred", "job", "make", "rest", "result")

    def __init__(
        self, make: Callable[[], Job[Any]], future: "asyncio.Future[Any]", is_deferred: bool
    ) -> None:
        self.make, self.future, self.is_deferred, self.context = make, future, is_deferred, copy_context()
        self.job: Job[Any]
        self.rest: Callable[[], object] | None = None
        """What is left to do for its result."""
        self.result: object = None
        self.error: BaseException | None = None

    def begin(self, store: Store) -> None:
        try:
            self.job = self.context.run(self.make)
            self.rest = partial(store.run, self.job)
        except BaseException as error:
            self.error = error

    def finish(self) -> None:
        rest, self.rest = self.rest, None
        try:
            self.result = rest and self.context.run(rest)
        except BaseException as error:
            self.error = error

    def join(self, tx: Transaction) -> bool:
        try:
            return self.context.run(tx.join, self.job.step)
        except BackendUnavailable:
            raise
        except BaseException:  # By itself it raises again, for its own caller only.
            return False

    def deliver(self) -> None:
        if self.error is None:
            self.future.set_result(self.result)
        else:
            self.future.set_exception(self.error)


def _commit(store: Store, members: list[_Member]) -> None:
    """A member that still has a `rest` afterwards needs a thread of its own."""
    for member in members:
        member.begin(store)
    ready = [member for member in members if member.rest]
    if len(ready) > 1:
        _commit_together(store, ready)
    for member in ready:
        if member.rest and (member.is_deferred or len(ready) == 1):  # Later jobs must not overtake it.
            member.finish()


def _commit_together(store: Store, members: list[_Member]) -> None:
    joined: list[_Member] = []
    try:
        for member in members:
            member.job.prepare()
        for tries, tx in enumerate(store.transactions()):
            if tries == _MAX_TRIES:
                return
            deadline = monotonic() + _MAX_STEP_SECONDS
            joined = [member for member in members if monotonic() < deadline and member.join(tx)]
    except BackendUnavailable as error:
        unsent = BackendUnavailable(str(error))  # Only what was sent can be in doubt.
        for member in members:
            member.rest = partial(member.job.in_outage, error if member in joined else unsent)
        members[0].finish()  # That notes the outage, so that the next batch does not wait for the store too.
    except BaseException as error:
        for member in joined:  # Their commit may have applied, so they must not run again.
            member.rest, member.error = None, error
    else:
        for member in joined:
            member.rest = member.job.committed
            member.finish()


class _Queue:
    """The jobs of one loop. Only that loop's thread touches it."""

    def __init__(self) -> None:
        self.coming: list[_Member] = []
        self.is_due = self.is_sending = False
        self.timer: asyncio.TimerHandle | None = None
        self.last_deferred: asyncio.Future[Any] | None = None


class Batcher:
    def __init__(self, store: Store, threads: Threads) -> None:
        self._store, self._threads = store, threads
        self._queues: dict[asyncio.AbstractEventLoop, _Queue] = {}
        """Only those of loops with jobs."""

    def add(self, make: Callable[[], Job[T]], *, is_deferred: bool = False) -> "asyncio.Future[T]":
        """`make` is called in the thread. A deferred job waits a moment, to go with the next one."""
        loop = asyncio.get_running_loop()
        queue = self._queues.get(loop) or self._queues.setdefault(loop, _Queue())
        queue.coming.append(_Member(make, future := loop.create_future(), is_deferred))
        if not is_deferred:
            self._hurry(loop)
        else:
            queue.last_deferred = future
            queue.timer = queue.timer or loop.call_later(_COMPANY_SECONDS, self._hurry, loop)
        return future

    def deferred(self) -> "asyncio.Future[Any] | None":
        """If any deferred job of this loop has not ended, sends it, and gives the last one's future."""
        queue = self._queues.get(loop := asyncio.get_running_loop())
        if queue is None or queue.last_deferred is None or queue.last_deferred.done():
            return None
        self._hurry(loop)
        return queue.last_deferred

    def _hurry(self, loop: asyncio.AbstractEventLoop) -> None:
        queue = self._queues.get(loop)
        if queue is not None and queue.coming and not queue.is_due:
            queue.is_due = True
            if not queue.is_sending:  # The tasks that are ready to run may add theirs first.
                loop.call_soon(self._send, loop, queue)

    def _send(self, loop: asyncio.AbstractEventLoop, queue: _Queue) -> None:
        members, queue.coming = queue.coming[:MAX_JOBS], queue.coming[MAX_JOBS:]
        queue.is_sending, queue.is_due = True, bool(queue.coming)
        if queue.timer is not None:
            queue.timer.cancel()
            queue.timer = None
        self._start(
            partial(_commit, self._store, members), members, partial(self._sent, loop, queue, members)
        )

    def _sent(self, loop: asyncio.AbstractEventLoop, queue: _Queue, members: list[_Member]) -> None:
        queue.is_sending = False
        if queue.is_due:
            self._send(loop, queue)
        elif not queue.coming:
            del self._queues[loop]
        for member in members:
            if member.rest is None:
                member.deliver()
            else:
                self._start(member.finish, [member], member.deliver)

    def _start(self, work: Callable[[], None], members: list[_Member], then: Callable[[], None]) -> None:
        try:
            self._threads.start(work).add_done_callback(lambda _: then())
        except RuntimeError as error:  # No thread can start.
            for member in members:
                member.error = error
            then()
