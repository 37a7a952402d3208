"""Lets the jobs of one event loop share a hop to a thread, a transaction, and so a round trip and a sync.

The jobs that come while a batch is under way form the next one, so a job that comes alone waits for none.
"""

import asyncio
import threading
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from time import monotonic
from typing import Any, TypeVar

from tealtiger.forks import ForkAware
from tealtiger.storage import BackendUnavailable
from tealtiger.store.jobs import Job
from tealtiger.store.store import Store
from tealtiger.store.transaction import Transaction
from tealtiger.threads import Threads

T = TypeVar("T")

_MAX_TRIES = 4
_STAGE_SECONDS = 0.1
"""Past either, jobs go on in threads of their own, so that none is held up long by another."""
_BATCH_SECONDS = 0.25
"""The next batch waits no longer than this for the one before it."""
_DEFERRED_SECONDS = 0.5


class _Member:
    """A job in a batch. All of it runs in its caller's context."""

    __slots__ = ("context", "error", "future", "is_deferred", "job", "make", "rest", "result")

    def __init__(self, make: Callable[[], Job[Any]], store: Store, is_deferred: bool) -> None:
        self.make, self.is_deferred, self.context = make, is_deferred, copy_context()
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.job: Job[Any]
        self.rest: Callable[[], object] | None = lambda: store.run(make())
        """What is left to do for its result."""
        self.result: object = None
        self.error: BaseException | None = None

    def begin(self, store: Store) -> bool:
        try:
            self.job = self.context.run(self.make)
            self.rest = partial(store.run, self.job)
        except BaseException as error:
            self.rest, self.error = None, error
        return self.error is None

    def join(self, tx: Transaction) -> bool:
        try:
            return self.context.run(tx.join, self.job.step)
        except BackendUnavailable:
            raise
        except BaseException:  # By itself it raises again, for its own caller only.
            return False

    def finish(self) -> None:
        rest, self.rest = self.rest, None
        try:
            if rest is not None:
                self.result = self.context.run(rest)
        except BaseException as error:
            self.error = error

    def deliver(self) -> None:
        if self.error is None:
            self.future.set_result(self.result)
        else:
            self.future.set_exception(self.error)


def _in_time(members: list[_Member], stage: Callable[[_Member], T]) -> list[_Member]:
    """Those for which a stage came in time, and gave a true value."""
    deadline = monotonic() + _STAGE_SECONDS
    return [member for member in members if monotonic() < deadline and stage(member)]


def _commit(store: Store, members: list[_Member]) -> None:
    """A member that still has a `rest` afterwards needs a thread of its own."""
    if len(members) > 1:
        _commit_together(store, _in_time(members, lambda member: member.begin(store)))
    for member in members:
        if member.is_deferred or len(members) == 1:  # The job that follows it must not overtake it.
            member.finish()


def _commit_together(store: Store, members: list[_Member]) -> None:
    joined: list[_Member] = []
    try:
        for member in members:
            member.context.run(member.job.prepare)
        for tries, tx in enumerate(store.transactions()):
            if tries == _MAX_TRIES:
                return
            joined = _in_time(members, lambda member: member.join(tx))  # noqa: B023
    except BackendUnavailable as error:
        unsent = BackendUnavailable(str(error))  # Only what was sent can be in doubt.
        for member in members:
            member.rest = partial(member.job.in_outage, error if member in joined else unsent)
        _in_time(members[:1], _Member.finish)  # That notes the outage, so that no later batch waits for it.
    except BaseException as error:
        for member in joined:  # Their commit may have applied, so they must not run again.
            member.rest, member.error = None, error
    else:
        for member in joined:
            member.rest = member.job.committed
        _in_time(joined, _Member.finish)


class _Queue:
    """The jobs of one loop. Only that loop's thread touches it, until the loop is closed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.coming: dict[asyncio.Future[Any], _Member] = {}
        self.is_due = False
        """One of them is not deferred."""
        self.under_way: list[_Member] | None = None
        """The latest batch, until it has ended."""
        self.timer: asyncio.Handle | None = None


class Batcher(ForkAware):
    def __init__(self, store: Store, threads: Threads) -> None:
        self._store, self._threads = store, threads
        self._queues: dict[asyncio.AbstractEventLoop, _Queue] = {}
        """Only those of loops with jobs."""
        self.watch_forks()

    def after_fork(self, in_child: bool) -> None:
        if in_child:  # The parent runs its own jobs.
            self._queues.clear()

    def add(self, make: Callable[[], Job[T]], *, is_deferred: bool = False) -> "asyncio.Future[T]":
        """`make` is called in the thread. A deferred job waits a moment, to go with the next one.

        It runs even if its loop is closed meanwhile.
        """
        loop, member = asyncio.get_running_loop(), _Member(make, self._store, is_deferred)
        queue = self._queues.get(loop) or self._queues.setdefault(loop, _Queue(loop))
        queue.coming[member.future] = member
        if not is_deferred:
            self.hurry()
        elif queue.timer is None:
            self._send_in(_DEFERRED_SECONDS, queue)
        return member.future

    def is_coming(self, future: "asyncio.Future[Any]") -> bool:
        """Whether that job is still to be sent, so that one which is added now commits after it."""
        queue = self._queues.get(asyncio.get_running_loop())
        return queue is not None and future in queue.coming

    def hurry(self) -> None:
        """Deferred jobs wait no longer."""
        queue = self._queues.get(asyncio.get_running_loop())
        if queue is not None and queue.coming and not queue.is_due:
            queue.is_due = True
            # Even with no wait, the tasks that are ready to run add their jobs first.
            self._send_in(_BATCH_SECONDS if queue.under_way else 0, queue)

    def end_closed_loops(self) -> None:
        """Run the deferred jobs that they left, in this thread. Nobody waits for their other jobs."""
        for loop in self._queues.copy():
            if loop.is_closed() and (queue := self._queues.pop(loop, None)):
                for member in queue.coming.values():
                    if member.is_deferred:
                        member.finish()

    def _send_in(self, seconds: float, queue: _Queue) -> None:
        if queue.timer is not None:
            queue.timer.cancel()
        call = partial(queue.loop.call_later, seconds) if seconds else queue.loop.call_soon
        queue.timer = call(self._send, queue, context=Context())

    def _send(self, queue: _Queue) -> None:
        members = queue.under_way = list(queue.coming.values())
        queue.coming, queue.is_due, queue.timer = {}, False, None
        self._start(partial(self._run_batch, members), members, partial(self._sent, queue, members))

    def _run_batch(self, members: list[_Member]) -> None:
        self.end_closed_loops()
        _commit(self._store, members)

    def _sent(self, queue: _Queue, members: list[_Member]) -> None:
        for member in members:
            if member.rest is None:
                member.deliver()
            else:
                self._start(member.finish, [member], member.deliver)
        if queue.under_way is members:
            queue.under_way = None
            if queue.is_due:
                self._send_in(0, queue)
            elif not queue.coming:
                del self._queues[queue.loop]

    def _start(self, work: Callable[[], None], members: list[_Member], then: Callable[[], None]) -> None:
        loop, claim = asyncio.get_running_loop(), threading.Lock()

        def run() -> None:
            if claim.acquire(blocking=False):
                try:
                    work()
                finally:
                    loop.call_soon_threadsafe(then)

        try:
            self._threads.submit(run)
        except RuntimeError as error:  # No thread can start, but one that exists may yet take the work.
            if claim.acquire(blocking=False):
                for member in members:
                    member.rest, member.error = None, error
                then()
