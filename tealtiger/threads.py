"""Threads for an async caller's blocking work. A loop's default ones may all be busy with tools."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from tealtiger.forks import ForkAware

T = TypeVar("T")

_THREADS = 16


class Threads(ForkAware):
    """Each guard has its own, so that one stalled store holds up no other. They start as they are needed."""

    def __init__(self) -> None:
        self.after_fork(in_child=True)
        self.watch_forks()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._pool = ThreadPoolExecutor(_THREADS, "tealtiger")

    async def run(
        self, blocking: Callable[..., T], *arguments: Any, undo: Callable[[T], None] | None = None
    ) -> T:
        return await self.finish(self.start(blocking, *arguments), undo)

    async def finish(self, work: "asyncio.Future[T]", undo: Callable[[T], None] | None = None) -> T:
        """A cancelled caller waits until the work has ended, and `undo` has been given its result."""
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            await _wait_out(work)
            if undo is not None and not work.exception():
                await _wait_out(self.start(undo, work.result()))
            raise

    def start(self, blocking: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
        # A future, not a task: a loop that is shutting down cancels all tasks, and this work must finish.
        return asyncio.wrap_future(self.submit(partial(copy_context().run, blocking, *arguments)))

    def submit(self, blocking: Callable[[], T]) -> Future[T]:
        try:
            return self._pool.submit(blocking)
        except RuntimeError as error:
            # After any other failure, such as a thread that cannot start, the work is still queued.
            if "cannot schedule new futures" not in str(error):
                raise
        # Pools take no work once the main thread has ended, but other threads and atexit hooks go on.
        done: Future[T] = Future()
        try:
            done.set_result(blocking())
        except Exception as error:
            done.set_exception(error)
        return done


async def _wait_out(work: "asyncio.Future[Any]") -> None:
    while not work.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([work])
