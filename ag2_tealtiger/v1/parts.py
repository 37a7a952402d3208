"""Between AG2's content, a list of parts, and the payload that policies judge."""

from collections.abc import Iterator
from copy import copy
from operator import is_
from typing import Any

from ag2.events import BinaryInput, DataInput, Input, TextInput, UrlInput
from fast_depends.pydantic import PydanticSerializer

from tealtiger.actions import Decision
from tealtiger.payload import text_of

_TEXT_TYPES = ("text/", "application/json", "application/xml")


def _field_of(part: Input) -> str | None:
    """None for images, sound and uploaded files, which cannot be read here."""
    if isinstance(part, TextInput):
        return "content"
    if isinstance(part, DataInput) or (
        isinstance(part, BinaryInput) and part.media_type.startswith(_TEXT_TYPES)
    ):
        return "data"
    return "url" if isinstance(part, UrlInput) else None


def _value_of(part: Input) -> Any:
    name = "content" if type(part) is TextInput else _field_of(part)
    value = name and part.__dict__[name]  # as in `tool_calls.py`, for speed
    if name == "data" and isinstance(value, Iterator):  # it can be read only once
        value = part.__dict__[name] = list(value)
    return value


def payload_of(parts: list[Input]) -> Any:
    return _value_of(parts[0]) if len(parts) == 1 else list(map(_value_of, parts))


def going_on(parts: list[Input], decision: Decision) -> list[Input]:
    """The parts themselves, their redacted copies, or a denial."""
    if not decision.allowed:
        return [TextInput(decision.denial)]
    if not decision.modified:
        return parts
    values = [decision.payload] if len(parts) == 1 else decision.payload
    return list(map(_with_value, parts, values))


def _with_value(part: Input, value: Any) -> Input:
    if name := _field_of(part):
        part = copy(part)
        setattr(part, name, value)
    return part


def text_in(part: Input) -> str:
    """What a model is sent of a part, as far as that is text."""
    value = _value_of(part)
    if isinstance(value, str) or value is None:
        return value or ""
    return _serialized(value) or text_of(value)


def sendable(parts: list[Input]) -> list[Input]:
    """Escapes bytes and lone surrogates. Left in a history, they make each later request raise."""
    repaired = list(map(_repaired, parts))
    return parts if all(map(is_, repaired, parts)) else repaired


def _repaired(part: Input) -> Input:
    if isinstance(part, TextInput) and (text := text_of(part.content)) != part.content:
        return _with_value(part, text)
    if isinstance(part, DataInput) and _serialized(part.data) is None:
        return TextInput(text_of(part.data))
    return part


def _serialized(data: Any) -> str | None:
    try:
        return PydanticSerializer.encode(data).decode()
    except (ValueError, TypeError):
        return None
