"""The one way in which a process remembers things without growing for ever."""

from collections import OrderedDict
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
