"""Users' callbacks. They hear of what is on record, so they cannot change it.

Each has a queue and a thread of its own. A decision waits for a callback only while it has been quick, so
that a program can read what its callback collected, and a slow one holds nothing up.
"""

import asyncio
import atexit
import inspect
import logging
import threading
import traceback
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor  # noqa: F401  # its exit handler must run after ours
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any
from weakref import WeakSet

from tealtiger.forks import ForkAware

MAX_QUEUED = 10_000
_POLL_SECONDS = 0.02
_BLOCKING_SECONDS = 0.0005
"""How long an event loop stands still for a quick callback, to spare the round through its selector."""
_IDLE_SECONDS = 5.0
_LONGEST_WAIT_SECONDS = 0.5
"""For a quick callback whose thread gets no processor."""
_STUCK_SECONDS = 30.0

Loop = asyncio.AbstractEventLoop

logger = logging.getLogger("tealtiger")

_hooks: "WeakSet[Hook]" = WeakSet()
_blocked_loops: list[Loop | None] = []
"""Those whose thread is in `flush`, and so cannot run a callback."""
_running: set["asyncio.Task[None]"] = set()
_from_queues: set["asyncio.Task[None]"] = set()


class _Item:
    """A bare lock tells of its delivery, since waiting for a `Future` costs more than a decision."""

    __slots__ = ("_undelivered", "context", "is_delivered", "loop", "on_delivery", "value")

    def __init__(self, value: object, loop: Loop | None) -> None:
        self.value, self.loop, self.context = value, loop, copy_context()
        self.is_delivered = False
        self.on_delivery: list[Callable[[], object]] = []
        self._undelivered = threading.Lock()
        self._undelivered.acquire()

    def wait(self, seconds: float) -> bool:
        if self._undelivered.acquire(timeout=seconds):
            self._undelivered.release()
        return self.is_delivered

    async def a_wait(self, seconds: float) -> None:
        loop, delivered = asyncio.get_running_loop(), asyncio.Event()
        self.on_delivery.append(lambda: loop.call_soon_threadsafe(delivered.set))
        if not self.is_delivered:
            timer = loop.call_later(seconds, delivered.set)
            await delivered.wait()
            timer.cancel()

    def end(self) -> None:
        self.is_delivered = True
        self._undelivered.release()
        for wake in self.on_delivery:
            with suppress(RuntimeError):  # Its loop has been closed.
                wake()


class Hook(ForkAware):
    def __init__(self, callback: Callable[[Any], object], quick_seconds: float, *, is_awaited: bool) -> None:
        if not callable(callback):
            raise ValueError(f"A hook must be a function, not a {type(callback).__name__}.")
        self.is_awaited = is_awaited
        """It has no queue: the decision's own thread or task calls it."""
        self._callback = callback
        self._quick_seconds = quick_seconds
        self._is_quick = True
        self._is_async = inspect.iscoroutinefunction(callback)
        self.after_fork(in_child=True)
        self._loop: Loop | None = _running_loop()
        self.watch_forks()
        _hooks.add(self)

    def after_fork(self, in_child: bool) -> None:
        """What was queued is the parent's to deliver."""
        if in_child:
            self._lock = threading.RLock()
            self._arrivals: SimpleQueue[None] = SimpleQueue()
            """It wakes the thread, at less cost than a `Condition`."""
            self._queue: deque[_Item] = deque()
            self._thread: threading.Thread | None = None
            self._began: float | None = None
            self._dropped = 0
            self._loop = None

    def post(self, value: object) -> None:
        self._loop = _running_loop() or self._loop
        with self._lock:
            if len(self._queue) >= MAX_QUEUED:
                self._dropped += 1
                if self._dropped == 1:
                    logger.error(
                        "The hook %s is %d events behind, so it misses new ones. They are in the trail.",
                        self._name,
                        MAX_QUEUED,
                    )
                return
            self._queue.append(_Item(value, self._loop))
            self._arrivals.put(None)
            if self._thread is None:
                with suppress(RuntimeError):  # With no thread to be had, the next post or flush tries again.
                    thread = threading.Thread(target=self._work, name="tealtiger-hook", daemon=True)
                    thread.start()
                    self._thread = thread

    def expect_loop(self) -> None:
        """What other threads post for this async caller belongs on its loop."""
        self._loop = asyncio.get_running_loop()

    def hear(self, value: object) -> None:
        """Once a decision is on record, and has been posted."""
        if not self.is_awaited:
            if not (self._is_async and _running_loop()) and (last := self._last()):
                began = monotonic()
                while self._is_worth_waiting(last, began):
                    last.wait(_POLL_SECONDS)
        elif (rest := self._call(value)) is not None:
            if (loop := _running_loop()) is None:
                asyncio.run(_finish(rest))
            else:  # Blocking code inside a running loop cannot wait for that loop.
                _running.add(task := loop.create_task(_finish(rest)))
                task.add_done_callback(_running.discard)

    async def a_hear(self, value: object) -> None:
        if not self.is_awaited:
            if self._is_quick and (last := self._last()):
                began = monotonic()
                if not self._is_async:
                    last.wait(_BLOCKING_SECONDS)
                while self._is_worth_waiting(last, began):
                    await last.a_wait(_POLL_SECONDS)
        elif (rest := self._call(value)) is not None:
            await _finish(rest)

    def flush(self) -> None:
        """Wait until all that is queued now has been delivered, unless one call seems to be stuck."""
        if self._thread is None and self._queue:
            self._thread = threading.current_thread()
            self._work(idle_seconds=0)
        if (last := self._last()) is None:
            return
        _blocked_loops.append(loop := _running_loop())
        for task in list(_from_queues):  # They start again on their threads, and must not also go on here.
            if task.get_loop() is loop:
                task.cancel()
        try:
            while not last.wait(_POLL_SECONDS):
                if self._seconds_in_call() > _STUCK_SECONDS:
                    logger.error("The hook %s is stuck, with %d events to go.", self._name, len(self._queue))
                    return
        finally:
            _blocked_loops.remove(loop)

    @property
    def _name(self) -> str:
        return str(getattr(self._callback, "__qualname__", type(self._callback).__name__))

    def _last(self) -> _Item | None:
        """None also for the callback itself, which may act on its guard and must not wait for itself."""
        with self._lock:
            is_own = threading.current_thread() is self._thread
            return self._queue[-1] if self._queue and not is_own else None

    def _seconds_in_call(self) -> float:
        return monotonic() - (self._began or monotonic())

    def _is_worth_waiting(self, last: _Item, began: float) -> bool:
        if self._seconds_in_call() > self._quick_seconds or monotonic() > began + _LONGEST_WAIT_SECONDS:
            self._is_quick = False
        return self._is_quick and not last.is_delivered

    def _work(self, idle_seconds: float = _IDLE_SECONDS) -> None:
        while True:
            with suppress(Empty):
                self._arrivals.get(timeout=idle_seconds)
            with self._lock:
                if not self._queue:
                    self._thread = None
                    return
                item = self._queue[0]
            self._began = monotonic()
            try:
                item.context.run(self._deliver, item)
            except BaseException as error:  # such as SystemExit, which would end this thread in silence
                _log_failure(error)
            with self._lock:
                self._queue.popleft()
                self._is_quick = self._seconds_in_call() <= self._quick_seconds
                self._began = None
                if self._dropped and not self._queue:
                    logger.error("The hook %s has caught up. It missed %d events.", self._name, self._dropped)
                    self._dropped = 0
            item.end()

    def _deliver(self, item: _Item) -> None:
        """An async callback runs on the program's loop, whose clients it may use, while that loop can."""
        if item.loop is not None and self._is_async and _ran_on(item.loop, lambda: self._call(item.value)):
            return
        if (rest := self._call(item.value)) is None:
            return
        if not self._is_async:  # A plain function may return an awaitable too.
            self._is_async = True
            if item.loop is not None and _can_run(item.loop):
                if _ran_on(item.loop, lambda: rest):
                    return
                rest = self._call(item.value)
        asyncio.run(_finish(rest))

    def _call(self, value: object) -> Awaitable[object] | None:
        """What is left to await, if anything."""
        try:
            result = self._callback(value)
        except Exception as error:
            _log_failure(error)
            return None
        return result if inspect.isawaitable(result) else None


def _ran_on(loop: Loop, start: Callable[[], Awaitable[object] | None]) -> bool:
    """False if the loop stopped, or came to wait for us, before the callback had finished."""
    finished: futures.Future[bool] = futures.Future()
    giving_up = threading.Lock()  # A loop that starts again must not begin a call that we have taken back.

    async def run() -> None:
        with giving_up:
            if finished.cancelled():
                return
        await _finish(start())
        report(True)  # At once, since the loop may stop before it runs the task's done callbacks.

    def report(has_finished: bool) -> None:
        with suppress(futures.InvalidStateError):
            finished.set_result(has_finished)

    def begin() -> None:
        if not finished.cancelled():
            _from_queues.add(task := loop.create_task(run()))
            task.add_done_callback(end)
            finished.add_done_callback(lambda _: cancel(task))

    def cancel(task: "asyncio.Task[None]") -> None:
        if finished.cancelled():
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(task.cancel)

    def end(task: "asyncio.Task[None]") -> None:
        _from_queues.discard(task)
        report(not task.cancelled())

    if not _can_run(loop):
        return False
    with suppress(RuntimeError):  # The loop has just been closed.
        loop.call_soon_threadsafe(begin)
    while not futures.wait([finished], _POLL_SECONDS).done:
        with giving_up:
            if not _can_run(loop) and finished.cancel():
                return False
    return finished.result()


def _can_run(loop: Loop) -> bool:
    return loop.is_running() and loop not in _blocked_loops


def _running_loop() -> Loop | None:
    return asyncio._get_running_loop()


async def _finish(rest: Awaitable[object] | None) -> None:
    try:
        if rest is not None:
            await rest
    except Exception as error:
        _log_failure(error)


def _log_failure(error: BaseException) -> None:
    """Says where, but not the error's text, which may quote a receipt's raw arguments."""
    where = "".join(traceback.format_tb(error.__traceback__))
    logger.error("A governance callback raised %s:\n%s", type(error).__name__, where)


def _flush_all() -> None:
    for hook in list(_hooks):
        hook.flush()


atexit.register(_flush_all)
# A worker of multiprocessing runs only these handlers, and here a callback can still use a thread pool.
with suppress(RuntimeError):
    threading._register_atexit(_flush_all)  # type: ignore[attr-defined]
