"""Changed copies of AG2's events. Each function returns the event itself if nothing changes."""

from copy import copy
from typing import Any, TypeVar

from ag2.events import BaseEvent, Input, ToolErrorEvent, ToolResult, ToolResultEvent

from ag2_tealtiger.v1.parts import text_in

Event = TypeVar("Event", bound=BaseEvent)


def changed(event: Event, **fields: Any) -> Event:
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
