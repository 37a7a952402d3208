"""Work that must never hold up the program's exit, as an executor's threads would."""

import _thread
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeVar

T = TypeVar("T")


def within(seconds: float, work: Callable[[], T], if_late: Callable[[T], object]) -> T:
    """Wait for work on another thread, or raise TimeoutError. A result that comes later goes to `if_late`.

    Ctrl-C inside `Thread.start` or `Future.result` can leak their locks or turn into a RuntimeError,
    so this uses only what is written in C.
    """
    outcomes: SimpleQueue[T | Exception] = SimpleQueue()
    given_up = False

    def run() -> None:
        try:
            result = work()
        except Exception as error:
            outcomes.put(error)
        else:
            (if_late if given_up else outcomes.put)(result)

    try:
        try:
            _thread.start_new_thread(run, ())
        except RuntimeError:  # Some versions of Python start no thread from an exit handler.
            run()
        outcome = outcomes.get(timeout=max(0, seconds))
    except Empty:
        raise TimeoutError from None
    finally:
        given_up = True
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
