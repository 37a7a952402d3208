"""Reads a call's arguments alike, whether they are JSON or the objects that AG2 has made of it."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, cast

from tealtiger.payload import COLLECTIONS, fields_of, text_of

MISSING: Any = object()
WRONG_SHAPE: Any = object()
"""Stands for what lies beneath a value that cannot hold it, such as `a.b` when `a` is text."""


@lru_cache(maxsize=4096)
def steps_of(path: str) -> tuple[str, ...]:
    """`items[0].price` and `items.0.price` are the same path."""
    steps = tuple(re.sub(r"\[(\d+|\*)\]", r".\1", path).split("."))
    if steps[0] == "$" or not all(re.fullmatch(r"\*|[^*\[\]]+", step) for step in steps):
        raise ValueError("This is not a path. Write one such as 'query', 'options.mode' or 'items.*.price'.")
    return steps


def checked_path(path: str) -> str:
    steps_of(path)
    return path


def unwrap(value: Any) -> Any:
    """The top level of a value as null, a boolean, a number, text, a list or a mapping."""
    if isinstance(value, Enum):
        return unwrap(value.value)
    if value is None or isinstance(value, int | float | Decimal | list | Mapping):
        return value
    if not isinstance(value, str) and (fields := fields_of(value)) is not None:
        return fields
    return list(cast(Iterable[Any], value)) if isinstance(value, COLLECTIONS) else text_of(value)


def values_at(value: Any, path: Sequence[str]) -> Iterator[Any]:
    """Each unwrapped value that a path leads to. The step `*` goes to every item."""
    value = unwrap(value)
    if not path:
        yield value
    elif value is None:
        yield MISSING
    else:
        for child in _children(value, path[0]):
            if child is MISSING or child is WRONG_SHAPE:
                yield child
            else:
                yield from values_at(child, path[1:])


def argument_values(arguments: Any, path: str) -> list[Any]:
    """Each unwrapped value that a policy's path could mean in a call."""
    steps = steps_of(path)
    found = list(values_at(arguments, steps))
    if steps == (path,) or not isinstance(arguments, dict) or path not in arguments:
        return found
    # The name of an argument may itself hold a dot. Neither reading may hide the other.
    return [unwrap(arguments[path]), *(value for value in found if value is not MISSING)]


def _children(value: Any, step: str) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values()) if step == "*" else [value.get(step, MISSING)]
    if isinstance(value, list) and step == "*":
        return value
    if isinstance(value, list) and step.isdecimal():
        return value[int(step) : int(step) + 1] or [MISSING]
    return [WRONG_SHAPE]


def texts_in(value: Any) -> Iterator[str]:
    """Every key and single value, at any depth, as text."""
    pending = [value]
    while pending:
        value = unwrap(pending.pop())
        if isinstance(value, Mapping):
            pending += [*value, *value.values()]
        elif isinstance(value, list):
            pending += value
        elif value is not None:
            yield text_of(value)
