"""Generators, cursors and other iterators can be read only once, so they are read into lists to be judged.

An object can also hide one, and read it in a computed field, a serializer or `__str__`.
"""

import dataclasses
import json
from collections import deque
from collections.abc import Callable, Iterator
from copy import copy
from gc import get_referents
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from pydantic import BaseModel
from pydantic_core import to_json

SCALARS = frozenset({str, int, float, bool, type(None)})
_JSON_TYPES = SCALARS | {dict, list, tuple}
_MAX_DEPTH = 255  # AG2 cannot send anything deeper
_HIDING_DEPTH = 4
_SHARED = (type, ModuleType, FunctionType)


def with_iterators_read(value: Any) -> Any:
    """`value` itself, or a copy with a list for each iterator that AG2 would read in order to send it."""
    return _replace_all(value, _listed)


def with_iterators_named(value: Any) -> Any:
    """The same, but each iterator is left unread, and the copy has the name of its type."""
    return _replace_all(value, lambda iterator: type(iterator).__name__)


def with_hidden_iterators_named(value: Any) -> Any:
    """As `with_iterators_named`. An object that could read an iterator of its own is named too."""
    return _replace_all(value, lambda found: type(found).__name__, _hides_an_iterator)


def as_first_read(value: Any) -> Any:
    """`value` itself if it reads the same twice. Otherwise what it gave the first time, as plain data."""
    if isinstance(value, bytes) or is_json(value):
        return value
    first, second = _reading(value), _reading(value)
    if isinstance(first, Exception):
        return value if str(first) == str(second) else _Failing(first)
    return value if first == second else json.loads(first)


def _reading(value: Any) -> bytes | Exception:
    try:
        return to_json(value, fallback=str)
    except Exception as error:  # it runs the user's code
        return error


def _hides_an_iterator(value: Any) -> bool:
    if isinstance(value, BaseModel):
        level = [value.__pydantic_private__]
    elif dataclasses.is_dataclass(type(value)):
        level = [held for name, held in getattr(value, "__dict__", {}).items() if name not in _members(value)]
    else:
        level = [] if _members(value) else [value]
    for _ in range(_HIDING_DEPTH):
        if any(isinstance(held, Iterator) for held in level):
            return True
        level = get_referents(*{id(held): held for held in level if not isinstance(held, _SHARED)}.values())
    return False


def read_and_renewed(value: Any) -> tuple[Any, Any]:
    """`value` with lists for its iterators, and `value` with new iterators over those lists."""
    lists: dict[int, Any] = {}
    read = _replace_all(value, lambda iterator: lists.setdefault(id(iterator), _listed(iterator)))
    return read, _replace_all(value, lambda iterator: iter(lists[id(iterator)]))


def _replace_all(
    value: Any, convert: Callable[[Any], Any], is_also: Callable[[Any], bool] | None = None
) -> Any:
    done: dict[int, Any] = {}  # a container may be met any number of times

    def replaced(value: Any) -> Any:
        if type(value) in SCALARS or isinstance(value, _Failing):
            return value
        if is_also is not None and is_also(value):
            return convert(value)
        if id(value) not in done:
            members = _members(value)
            changes = {key: new for key, old in members.items() if (new := replaced(old)) is not old}
            kept = convert(value) if not members and isinstance(value, Iterator) else value
            done[id(value)] = _rebuilt(value, members, changes) if changes else kept
        return done[id(value)]

    try:
        return value if is_json(value) else replaced(value)
    except RecursionError:
        return value


def is_json(value: Any) -> bool:
    """Goes a level at a time, so that the loops run in C. `get_referents` lists what containers hold."""
    level = [value]
    for _ in range(_MAX_DEPTH):
        kinds = set(map(type, level))
        if kinds <= SCALARS or not kinds <= _JSON_TYPES:
            return kinds <= SCALARS
        level = get_referents(*dict(zip(map(id, level), level, strict=True)).values())
    return True


def _members(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | set | frozenset | deque):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        excluded = {name for name, field in type(value).model_fields.items() if field.exclude}
        return {name: member for name, member in BaseModel.__iter__(value) if name not in excluded}
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return {}


def _rebuilt(value: Any, members: dict[Any, Any], changes: dict[Any, Any]) -> Any:
    if isinstance(value, dict):
        return {**value, **changes}
    if isinstance(value, BaseModel):
        return value.model_copy(update=changes)
    if not dataclasses.is_dataclass(type(value)):
        return list((members | changes).values())
    value = copy(value)
    for name, member in changes.items():
        object.__setattr__(value, name, member)  # it may be frozen
    return value


def _listed(iterator: Iterator[Any]) -> Any:
    try:
        return with_iterators_read(list(iterator))
    except Exception as error:
        return _Failing(error)


class _Failing(Iterator[Any]):
    """Stands for an iterator that raised, so that AG2 meets the error where it would have without us."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __next__(self) -> NoReturn:
        raise self._error
