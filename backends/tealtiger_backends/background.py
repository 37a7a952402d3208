"""Work that must never hold up the program's exit, as an executor's threads would."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    try:
        threading.Thread(target=run, name="tealtiger-storage", daemon=True).start()
    except RuntimeError:  # Some versions of Python start no thread from an exit handler.
        run()
    return future
