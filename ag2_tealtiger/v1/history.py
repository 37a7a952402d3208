"""Judges what is in a history without having come through the gates, such as a transcript given up front."""

from typing import cast

from ag2.compact import CompactionSummary
from ag2.events import (
    BuiltinToolResultEvent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolResultEvent,
    ToolResultsEvent,
)
from ag2.history import History

from ag2_tealtiger.v1.content import incoming, outgoing, outside_result
from ag2_tealtiger.v1.events import Event, changed
from ag2_tealtiger.v1.transcript import starts_with
from ag2_tealtiger.v1.turn import Turn


async def judge_history(turn: Turn, history: History) -> None:
    """Looks only at what was added since the last turn began, unless the history was replaced."""
    earlier, events = turn.transcript.judged, list(await history.get_events())
    start = len(earlier) if starts_with(events, earlier) else 0
    judged = [await judge_event(turn, event) for event in events[start:]]
    if not starts_with(judged, events[start:]):
        events[start:] = judged
        await history.replace(events)
    turn.transcript.judged = events


async def judge_event(turn: Turn, event: Event) -> Event:
    """The event itself, or a copy that holds what may go on."""
    if isinstance(event, ModelRequest):
        return changed(event, parts=await incoming(turn, event.parts, turn.user, is_new=False))
    if isinstance(event, ToolResultsEvent):
        results = [await outside_result(turn, result) for result in event.results]
        return event if starts_with(results, event.results) else changed(event, results=results)
    if isinstance(event, ToolResultEvent) and not isinstance(event, BuiltinToolResultEvent):
        return cast(Event, await outside_result(turn, event))
    if isinstance(event, ModelResponse) and event.message is not None:
        return changed(event, message=await judge_event(turn, event.message))
    if isinstance(event, ModelMessage) and event.content and not _is_in_channel_log(turn, event.content):
        return changed(event, content=await outgoing(turn, event.content, is_new=False))
    if isinstance(event, CompactionSummary) and turn.channel is None:
        return changed(event, summary=await outgoing(turn, event.summary, is_new=False))
    return event


def _is_in_channel_log(turn: Turn, text: str) -> bool:
    return turn.channel is not None and turn.channel.origin(text) is not None
