"""Keeps a fork from copying a backend in the middle of a call, or sharing its connections."""

import os
import threading
from weakref import WeakSet

setup_lock = threading.Lock()
"""Held through a fork, and for the short steps of opening a backend that must not overlap."""


class ForkAware:
    """Subclasses override the hooks that they need, and call `watch_forks` once they are set up."""

    def watch_forks(self) -> None:
        with setup_lock:
            _watched.add(self)

    def before_fork(self) -> None:
        pass

    def after_fork(self, in_child: bool) -> None:
        pass


_watched: WeakSet[ForkAware] = WeakSet()


def _before() -> None:
    setup_lock.acquire()
    for each in _watched:
        each.before_fork()


def _after(in_child: bool) -> None:
    for each in _watched:
        each.after_fork(in_child)
    setup_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _after(False), after_in_child=lambda: _after(True)
    )
