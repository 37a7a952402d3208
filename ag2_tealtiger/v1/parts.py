"""Between AG2's content, a list of parts in an event, and the payload that policies judge."""

from copy import copy
from operator import is_
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ag2.events import (
    BaseEvent,
    BinaryInput,
    DataInput,
    Input,
    TextInput,
    ToolErrorEvent,
    ToolResult,
    ToolResultEvent,
    UrlInput,
)
from fast_depends.pydantic import PydanticSerializer

from ag2_tealtiger.v1.iterators import (
    as_first_read,
    is_json,
    with_hidden_iterators_named,
    with_iterators_read,
)
from tealtiger.actions import Decision
from tealtiger.payload import text_of

Event = TypeVar("Event", bound=BaseEvent)

_TEXT_TYPES = ("text/", "application/json", "application/xml")

_steady: WeakValueDictionary[tuple[int, int], Input] = WeakValueDictionary()
"""By the ids of a part and its data: those known to read the same each time, which is costly to find out."""


def _field_of(part: Input) -> str | None:
    """None for images, sound and uploaded files, which cannot be read here."""
    if isinstance(part, TextInput):
        return "content"
    if isinstance(part, DataInput) or (
        isinstance(part, BinaryInput) and part.media_type.startswith(_TEXT_TYPES)
    ):
        return "data"
    return "url" if isinstance(part, UrlInput) else None


def _value_of(part: Input, reads: bool = True) -> Any:
    name = "content" if type(part) is TextInput else _field_of(part)
    value = name and part.__dict__[name]  # as in `tool_calls.py`, for speed
    if name != "data" or is_json(value):
        return value
    if not reads and (named := with_hidden_iterators_named(value)) is not value:
        return named
    value = with_iterators_read(value)
    if (id(part), id(value)) not in _steady:
        value = as_first_read(value)
        _steady[id(part), id(value)] = part
    part.__dict__[name] = value
    return value


def payload_of(parts: list[Input], reads: bool = True) -> Any:
    """With `reads`, each iterator in the parts is read and a list takes its place."""
    return _value_of(parts[0], reads) if len(parts) == 1 else [_value_of(part, reads) for part in parts]


def going_on(parts: list[Input], decision: Decision) -> list[Input]:
    """The parts themselves, their redacted copies, or a denial."""
    if not decision.allowed:
        return [TextInput(decision.denial)]
    if not decision.modified:
        return parts
    values = [decision.payload] if len(parts) == 1 else decision.payload
    return list(map(_with_value, parts, values))


def with_notice(parts: list[Input], notice: str) -> list[Input]:
    """One part stays one, since AG2 makes a reply only of a final result that has one."""
    if not notice:
        return parts
    if len(parts) == 1 and isinstance(parts[0], (TextInput, DataInput)):
        return [TextInput(f"{text_in(parts[0])}\n\n{notice}")]
    return [*parts, TextInput(notice)]


def _with_value(part: Input, value: Any) -> Input:
    name = _field_of(part)
    return changed(part, **{name: value}) if name else part


def text_in(part: Input) -> str:
    """What a model is sent of a part, as far as that is text."""
    value = _value_of(part)
    if isinstance(value, str) or value is None:
        return value or ""
    try:
        return PydanticSerializer.encode(value).decode()
    except (ValueError, TypeError):
        return text_of(value)


def sendable(parts: list[Input], *, enforcing: bool) -> list[Input]:
    """Escapes bytes and lone surrogates. Left in a history, they make each later request raise.

    When enforcing, any other data that AG2 cannot send becomes the text that was judged.
    """
    repaired = [_repaired(part, enforcing) for part in parts]
    return parts if all(map(is_, repaired, parts)) else repaired


def _repaired(part: Input, enforcing: bool) -> Input:
    if isinstance(part, TextInput) and (text := text_of(part.content)) != part.content:
        return _with_value(part, text)
    if isinstance(part, DataInput):
        try:
            PydanticSerializer.encode(_value_of(part)).decode()
        except (ValueError, TypeError) as error:
            if enforcing or "utf-8" in str(error):  # Pydantic has one class for all its failures
                return TextInput(text_of(part.data))
    return part


def changed(event: Event, **fields: Any) -> Event:
    """A copy with these fields, or the event itself if it has them already."""
    if all(getattr(event, name) is value for name, value in fields.items()):
        return event
    event = copy(event)
    for name, value in fields.items():
        setattr(event, name, value)
    return event


def with_parts(event: ToolResultEvent, parts: list[Input]) -> ToolResultEvent:
    if parts is event.result.parts:
        return event
    result = ToolResult(parts=parts, final=event.result.final, metadata=event.result.metadata)
    if isinstance(event, ToolErrorEvent):  # subscribers read the exception too
        return changed(event, result=result, error=RuntimeError(" ".join(map(text_in, parts))))
    return changed(event, result=result)
