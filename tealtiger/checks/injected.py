"""The values that a tool gets from its program and not from the model, as an approval covers them."""

import json
import re
from collections.abc import Mapping
from enum import Enum
from hashlib import blake2b
from typing import Any

from msgspec import Struct
from pydantic_core import to_jsonable_python

from tealtiger.cache import BoundedCache
from tealtiger.detect import SECRET_CATEGORIES, scan
from tealtiger.payload import fields_of, text_of

HIDDEN = "[hidden]"
MAX_SHOWN = 64 * 1024
_MAX_DEPTH = 16
_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase)|secret|token$|credential|authorization|(api|access|private)_?key", re.I
)


class Injected(Struct, frozen=True):
    """Each mapping is by source, such as `variables`, and then by name."""

    digest: str = ""
    shown: dict[str, dict[str, Any]] = {}
    """For the reviewer. It holds no secret, and only the type of an object that is not data."""
    exact: dict[str, list[str]] = {}
    """The names whose shown value is the real one, so that it can be given to the tool again."""


class _Seen(Struct, frozen=True):
    store: object
    """Keeping it keeps its id from being reused."""
    items: set[tuple[object, str]]
    form: Any


_stores: BoundedCache[int, _Seen] = BoundedCache(256)


def describe(sources: Mapping[str, Mapping[Any, Any]]) -> Injected:
    covered: dict[str, dict[str, Any]] = {}
    shown: dict[str, dict[str, Any]] = {}
    exact: dict[str, list[str]] = {}
    for source, values in sources.items():
        for key, value in values.items():
            name = text_of(key)
            form, visible = _forms(name, value, ())
            is_store = source == "dependencies" and isinstance(value, dict | list | set)
            covered.setdefault(source, {})[name] = _as_first_seen(value, form) if is_store else form
            if len(json.dumps(visible)) > MAX_SHOWN:
                visible = "[too large to show]"
            shown.setdefault(source, {})[name] = visible
            if name == key and _is_same_json(value, visible):
                exact.setdefault(source, []).append(name)
    if not covered:
        return Injected()
    return Injected(blake2b(json.dumps(covered, sort_keys=True).encode()).hexdigest(), shown, exact)


def _as_first_seen(store: Any, form: Any) -> Any:
    """The very same dict, list or set may be a database, which gains rows while a reviewer thinks.

    Any item may say whom it stands for, so it counts as another once one has changed or gone.
    """
    placed = form.items() if isinstance(form, dict) else enumerate(form)
    items: set[tuple[object, str]] = {
        (None if isinstance(store, set) else place, json.dumps(item, sort_keys=True))
        for place, item in placed
    }
    if (seen := _stores.pop(id(store), None)) and seen.items <= items:
        form = seen.form
    _stores.put(id(store), _Seen(store, items, form))
    return form


def _forms(name: str, value: Any, around: tuple[int, ...]) -> tuple[Any, Any]:
    """As JSON: what an approval covers of a value, and what a reviewer may see of it."""
    if hasattr(type(value), "get_secret_value"):
        return _forms(name, value.get_secret_value(), around)[0], HIDDEN
    covered, visible = _parts(value, around)
    is_secret = _SECRET_NAME.search(name) or (
        isinstance(visible, str) and any(found.category in SECRET_CATEGORIES for found in scan(visible))
    )
    return covered, HIDDEN if is_secret else visible


def _parts(value: Any, around: tuple[int, ...]) -> tuple[Any, Any]:
    kind = f"<{type(value).__qualname__}>"
    if value is None or type(value) in (bool, int, float, str):
        return value, value
    if id(value) in around or len(around) >= _MAX_DEPTH:
        return kind, kind
    around = (*around, id(value))
    if (fields := value if isinstance(value, Mapping) else fields_of(value)) is not None:
        named = {text_of(key): _forms(text_of(key), item, around) for key, item in fields.items()}
        return {key: both[0] for key, both in named.items()}, {key: both[1] for key, both in named.items()}
    if isinstance(value, list | tuple | set | frozenset):
        items = [_forms("", item, around) for item in value]
        items = items if isinstance(value, list | tuple) else sorted(items, key=repr)
        return [both[0] for both in items], [both[1] for both in items]
    if isinstance(value, str | int | float | bytes | Enum):
        return text_of(value), text_of(value)
    if not hasattr(value, "__next__") and (plain := to_jsonable_python(value, fallback=lambda _: None)):
        return plain, plain  # such as a date, a decimal or a path
    # A client's counters and connections change all the time, while its texts say whom it stands for.
    texts = {k: v for k, v in getattr(value, "__dict__", {}).items() if type(v) is str and k[:1] != "_"}
    return [kind, texts], kind


def _is_same_json(value: Any, visible: Any) -> bool:
    if type(value) is not type(visible):
        return False
    if type(value) is dict:
        return value.keys() == visible.keys() and all(_is_same_json(value[k], visible[k]) for k in value)
    if type(value) is list:
        return all(map(_is_same_json, value, visible))
    return bool(value == visible)
