"""Keeps a forked child from inheriting locks, connections and threads that only its parent can use."""

import os
import threading
from _thread import LockType
from weakref import WeakSet

_PATIENCE_SECONDS = 5.0

setup_lock = threading.RLock()
"""A lock that a fork waits for. Hold it for short steps of setting up that must not overlap a fork."""


class ForkAware:
    """A base for a backend that holds connections, locks or threads which a forked child must not use."""

    def watch_forks(self) -> None:
        """Have the two hooks called round each fork. Call this once the object is set up."""
        with setup_lock:
            _watched.add(self)

    def before_fork(self) -> None:
        """Override this to take locks or close connections just before a fork."""

    def after_fork(self, in_child: bool) -> None:
        """Override this to release or renew them. It is called in both the parent and the child."""


_watched: WeakSet[ForkAware] = WeakSet()
_plain_locks: WeakSet[LockType] = WeakSet()
_thread_locks: "WeakSet[threading.RLock]" = WeakSet()
_taken: "list[threading.RLock]" = []


def new_lock() -> LockType:
    """A lock that is free in a forked child."""
    lock = threading.Lock()
    with setup_lock:
        _plain_locks.add(lock)
    return lock


class _NoFork(threading.local):
    """A fork waits for code under `with no_fork.lock`. Each thread has its own, so none waits for another.

    It is for locks that we cannot free: those inside RE2, and those of an import that is under way.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        with setup_lock:
            _thread_locks.add(self.lock)


no_fork = _NoFork()


def _before() -> None:
    setup_lock.acquire()
    _taken.extend(lock for lock in _thread_locks if lock.acquire(timeout=_PATIENCE_SECONDS))
    for each in list(_watched):
        each.before_fork()


def _after(in_child: bool) -> None:
    for lock in _plain_locks if in_child else ():
        if lock.locked():
            lock.release()
    for each in list(_watched):
        each.after_fork(in_child)
    while _taken:
        _taken.pop().release()
    setup_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True)
    )
