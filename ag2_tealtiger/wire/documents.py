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
    return [value for path in paths for value in find_in_each([document], path)]


def find_in_each(documents: list[Any], path: str) -> list[Any]:
    for key in path.split("."):
        if key == "*":
            documents = [item for each in documents if isinstance(each, list) for item in each]
        else:
            documents = [each[key] for each in documents if isinstance(each, dict) and key in each]
    return [each for each in documents if each is not None]


def first_text(document: Any, *paths: str) -> str | None:
    return next((value for value in find(document, *paths) if value and isinstance(value, str)), None)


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
