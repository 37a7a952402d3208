"""Tools' schemas, which go with every request and seldom change."""

import pickle
from collections.abc import Callable
from copy import deepcopy
from typing import TypeVar, cast

from tealtiger.cache import by_content

T = TypeVar("T")

schema_text: Callable[[object], str] = by_content(str)
"""What a quote counts of a schema."""


def copied(schema: T) -> T:
    """A deep copy. Pickling makes one several times as fast as `deepcopy`."""
    try:
        return cast(T, pickle.loads(pickle.dumps(schema)))
    except Exception:  # It holds an object of a local class, say.
        return deepcopy(schema)
