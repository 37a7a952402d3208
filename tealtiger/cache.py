"""The one way in which a process remembers things without growing for ever."""

import pickle
from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(OrderedDict[K, V]):
    """Holds at most `size` items, and drops the one that was put longest ago. Threads may share it.

    `get` is the dict's own, so it is quick and changes no order. Put an item again to keep it longer.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def put(self, key: K, value: V) -> V:
        self[key] = value
        try:
            self.move_to_end(key)
            while len(self) > self.size:
                self.popitem(last=False)
        except KeyError:  # another thread has just dropped it
            pass
        return value


def by_content(function: Callable[[K], V]) -> Callable[[K], V]:
    """Remembers results for values that may be edited in place, such as a tool's schema."""
    results: BoundedCache[bytes, V] = BoundedCache(4096)

    def remembering(value: K) -> V:
        try:
            key = pickle.dumps(value)
        except Exception:  # A user's object may raise anything.
            return function(value)
        return results.get(key) or results.put(key, function(value))

    return remembering
