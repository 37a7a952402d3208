"""Users' callbacks. They run once a decision is on record, so they cannot change it."""

import asyncio
import inspect
import logging
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")

logger = logging.getLogger("tealtiger")

_running: set["asyncio.Task[None]"] = set()


class Hooks(Generic[T]):
    def __init__(self) -> None:
        self.callbacks: list[Callable[[T], object]] = []

    def call(self, value: T) -> None:
        for awaitable in self._start(value):
            try:
                loop = asyncio.get_running_loop()
            except RuntimeError:
                asyncio.run(awaitable)
            else:
                # Blocking code inside a running loop cannot wait for that loop.
                task = loop.create_task(awaitable)
                _running.add(task)
                task.add_done_callback(_running.discard)

    async def a_call(self, value: T) -> None:
        for awaitable in self._start(value):
            await awaitable

    def _start(self, value: T) -> Iterator[Coroutine[None, None, None]]:
        for callback in self.callbacks:
            try:
                result = callback(value)
            except Exception as error:
                _log_failure(error)
            else:
                if inspect.isawaitable(result):
                    yield _finish(result)


async def _finish(result: Awaitable[object]) -> None:
    try:
        await result
    except Exception as error:
        _log_failure(error)


def _log_failure(error: Exception) -> None:
    """Says where, but not the error's text, which may quote a receipt's raw arguments."""
    where = "".join(traceback.format_tb(error.__traceback__))
    logger.error("A governance callback raised %s:\n%s", type(error).__name__, where)
