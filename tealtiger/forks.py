"""Keeps a forked child from inheriting a lock whose holder is a thread that it does not have."""

import os
import threading
from _thread import LockType
from weakref import WeakSet

_PATIENCE_SECONDS = 5.0

_registering = threading.Lock()
_plain_locks: WeakSet[LockType] = WeakSet()
_thread_locks: "WeakSet[threading.RLock]" = WeakSet()
_taken: "list[threading.RLock]" = []


def new_lock() -> LockType:
    """A lock that is free in a forked child."""
    lock = threading.Lock()
    with _registering:
        _plain_locks.add(lock)
    return lock


class _NoFork(threading.local):
    """A fork waits for code under `with no_fork.lock`. Each thread has its own, so none waits for another.

    It is for locks that we cannot free: those inside RE2, and those of an import that is under way.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        with _registering:
            _thread_locks.add(self.lock)


no_fork = _NoFork()


def _before() -> None:
    _registering.acquire()
    _taken.extend(lock for lock in _thread_locks if lock.acquire(timeout=_PATIENCE_SECONDS))


def _after() -> None:
    while _taken:
        _taken.pop().release()
    _registering.release()


def _in_child() -> None:
    for lock in _plain_locks:
        if lock.locked():
            lock.release()
    _after()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_in_child)
