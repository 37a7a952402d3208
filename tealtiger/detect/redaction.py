"""Puts redacted text back into a value of any shape."""

import copy
from collections import OrderedDict, defaultdict, deque
from collections.abc import Mapping
from operator import is_
from typing import Any

import msgspec

from tealtiger.payload import BINARY, COLLECTIONS, fields_of, text_of


def substitute(value: Any, replacements: Mapping[str, str]) -> Any:
    """A copy of `value` with each leaf replaced whose text is listed. Untouched parts are shared."""
    if type(value) is str and value.isascii():
        return replacements.get(value, value)
    if type(value) is dict or isinstance(value, Mapping):
        return _substitute_entries(value, replacements)
    if (fields := fields_of(value)) is not None:
        return _substitute_fields(value, fields, replacements)
    if isinstance(value, COLLECTIONS):
        items = [substitute(item, replacements) for item in value]
        if all(map(is_, items, value)):
            return value
        return next((kind for kind in (tuple, set, frozenset, deque) if isinstance(value, kind)), list)(items)
    text = replacements.get(text_of(value))
    if text is None:
        return value
    return text.encode() if isinstance(value, BINARY) else text


def _substitute_entries(value: Mapping[Any, Any], replacements: Mapping[str, str]) -> Any:
    entries = {}
    seen: dict[str, int] = {}
    for key, item in value.items():
        if (text := replacements.get(text_of(key))) is not None:
            key = text
            while key in entries or key in value:  # Two addresses as keys must stay two entries.
                seen[text] = seen.get(text, 1) + 1
                key = f"{text} ({seen[text]})"
        entries[key] = substitute(item, replacements)
    if all(map(is_, entries, value)) and all(map(is_, entries.values(), value.values())):
        return value
    if isinstance(value, defaultdict):
        return defaultdict(value.default_factory, entries)
    return OrderedDict(entries) if isinstance(value, OrderedDict) else entries


def _substitute_fields(value: Any, fields: dict[str, Any], replacements: Mapping[str, str]) -> Any:
    # No constructor is called: a validator would refuse a placeholder where it expects an email or a number.
    substituted = {name: substitute(item, replacements) for name, item in fields.items()}
    changes = {name: item for name, item in substituted.items() if item is not fields[name]}
    if not changes:
        return value
    if isinstance(value, tuple):
        return tuple.__new__(type(value), substituted.values())
    if hasattr(value, "model_copy"):
        stored = {*vars(value), *(value.model_extra or ())}
        return value.model_copy(update={name: changes[name] for name in stored & changes.keys()})
    clone = copy.copy(value)
    assign = msgspec.structs.force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__
    for name, item in changes.items():
        assign(clone, name, item)
    return clone
