"""A request as TealState sees it, and as TealState lets it go to the model."""

from functools import partial
from typing import NamedTuple

from ag2.compact import CompactionSummary
from ag2.events import (
    BaseEvent,
    Input,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolResultEvent,
    ToolResultsEvent,
    estimated_tokens,
)
from msgspec.structs import replace

from ag2_tealtiger.v1.parts import text_in
from ag2_tealtiger.v1.turn import Turn
from tealtiger.actions import Decision
from tealtiger.items import Item


class Window(NamedTuple):
    events: list[BaseEvent]
    items: list[Item]
    refusal: Decision | None = None
    """If set, no request may be made."""


async def live_window(turn: Turn, events: list[BaseEvent], prompt: list[str], *, with_shared: bool) -> Window:
    transcript, state = turn.transcript, turn.guard.engine.state
    transcript.follow(events, partial(items_of, turn))
    items = [Item("system", "\n".join(prompt)), *transcript.items]
    if state is None:
        return Window(events, items)
    # A child's history is its own, though it works in its parent's conversation.
    actor = replace(turn.actor, conversation=turn.stream_id) if turn.parent else turn.actor
    view = await turn.guard.a_view(actor, items)
    if view.keep is not None:
        events, items = transcript.events_of(set(view.keep)), [items[position] for position in view.keep]
    if view.shared is not None and with_shared:
        events, items = [ModelRequest([TextInput(view.shared)]), *events], [Item("user", view.shared), *items]
    return Window(events, items, view.refusal)


def items_of(turn: Turn, event: BaseEvent) -> list[Item]:
    if isinstance(event, ModelRequest):
        text = _text(event.parts)
        return [Item("user", text, _author(turn, event.parts), extra_tokens=_media_tokens(event.parts))]
    if isinstance(event, ModelResponse):
        calls = event.tool_calls.calls
        text = "".join([event.content or "", *(call.name + call.arguments for call in calls)])
        return [Item("assistant", text, key=" ".join(call.id for call in calls) or None)]
    if isinstance(event, ToolResultsEvent):
        return list(map(_result_item, event.results))
    return [Item("assistant", event.summary)] if isinstance(event, CompactionSummary) else []


def _result_item(event: ToolResultEvent) -> Item:
    parts = event.result.parts
    return Item("tool", _text(parts), tool=event.name, key=event.parent_id, extra_tokens=_media_tokens(parts))


def _author(turn: Turn, parts: list[Input]) -> str | None:
    if turn.channel is not None and (origin := turn.channel.origin(*map(text_in, parts))):
        return None if origin.actor.role == "user" else origin.actor.agent
    return turn.parent.actor.agent if turn.parent else None


def _text(parts: list[Input]) -> str:
    return "\n".join(map(text_in, parts))


def _media_tokens(parts: list[Input]) -> int:
    media = [part for part in parts if hasattr(part, "kind") or hasattr(part, "file_id")]
    return estimated_tokens(ModelRequest(media)) if media else 0
