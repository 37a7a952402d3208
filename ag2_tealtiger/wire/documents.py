"""JSON whose shape cannot be relied on. A path is keys joined by dots, where `*` is each item of a list."""

import json
from typing import Any

import msgspec


def decode(data: bytes | str) -> Any:
    """None if it is not JSON."""
    try:
        return msgspec.json.decode(data)
    except ValueError:
        try:
            return json.loads(data)  # it also takes NaN and lone surrogates
        except ValueError:
            return None


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except ValueError:
        return json.dumps(value).encode()


def find(document: Any, *paths: str) -> list[Any]:
    """Every value at these paths, except nulls."""
    return find_in_each([document], *paths)


def find_in_each(documents: list[Any], *paths: str) -> list[Any]:
    found = []
    for path in paths:
        level = documents
        for key in path.split("."):
            above, level = level, []
            for each in above:
                if key == "*" and isinstance(each, list):
                    level += [item for item in each if item is not None]
                elif key != "*" and isinstance(each, dict) and (value := each.get(key)) is not None:
                    level.append(value)
        found += level
    return found


def first_text(document: Any, *paths: str) -> str | None:
    for value in find_in_each([document], *paths):
        if value and isinstance(value, str):
            return value
    return None


def replaced(document: Any, path: str, value: Any) -> dict[str, Any]:
    """A copy with `value` at `path`. None takes the key out."""
    key, _, rest = path.partition(".")
    copy = dict(document) if isinstance(document, dict) else {}
    if rest:
        copy[key] = replaced(copy.get(key), rest, value)
    elif value is None:
        copy.pop(key, None)
    else:
        copy[key] = value
    return copy
