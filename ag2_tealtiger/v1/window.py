"""A request as TealState sees it, and as TealState lets it go to the model."""

from collections.abc import Iterable, Sequence

from ag2.compact import CompactionSummary
from ag2.events import (
    BaseEvent,
    BuiltinToolCallEvent,
    BuiltinToolResultEvent,
    Input,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolCallEvent,
    ToolCallsEvent,
    ToolResultEvent,
    ToolResultsEvent,
    estimated_tokens,
)
from msgspec.structs import replace

from ag2_tealtiger.v1.parts import text_in
from ag2_tealtiger.v1.turn import Turn
from tealtiger.state.items import Item

_ITEMS = "_tealtiger_items"


async def live_events(
    turn: Turn, events: Sequence[BaseEvent], prompt: list[str]
) -> Sequence[BaseEvent] | str:
    """What the model may receive, or the denial if no request may be made."""
    state = turn.guard.engine.state
    if state is None:
        return events
    items = [Item("system", "\n".join(prompt)), *items_in(turn, events)]
    # A child's history is its own, though it works in its parent's conversation.
    actor = replace(turn.actor, conversation=turn.stream_id) if turn.parent else turn.actor
    view = await state.a_view(turn.guard, actor, items)
    if view.denial is not None:
        return view.denial
    if view.keep is not None:
        events = _kept(turn, events, set(view.keep))
    return events if view.shared is None else [ModelRequest([TextInput(view.shared)]), *events]


def _kept(turn: Turn, events: Sequence[BaseEvent], keep: set[int]) -> list[BaseEvent]:
    """An event with no item shares the fate of the message that a provider pairs it with."""
    kept, last = [], 0
    for event in events:
        if (last if _follows_a_reply(event) else last + 1) in keep:
            kept.append(event)
        last += len(_items_of(turn, event))
    return kept


def _follows_a_reply(event: BaseEvent) -> bool:
    is_providers = isinstance(event, (BuiltinToolCallEvent, BuiltinToolResultEvent))
    return isinstance(event, (ToolCallsEvent, ToolCallEvent, ToolResultEvent)) and not is_providers


def items_in(turn: Turn, events: Iterable[BaseEvent]) -> list[Item]:
    return [item for event in events for item in _items_of(turn, event)]


def _items_of(turn: Turn, event: BaseEvent) -> list[Item]:
    """Kept on the event, so that no turn works through the history again. A copy may differ."""
    known: tuple[int, list[Item]] | None = event.__dict__.get(_ITEMS)
    if known is None or known[0] != id(event):
        known = event.__dict__[_ITEMS] = (id(event), _read(turn, event))
    return known[1]


def _read(turn: Turn, event: BaseEvent) -> list[Item]:
    if isinstance(event, ModelRequest):
        text = _text(event.parts)
        return [Item("user", text, _author(turn, text), extra_tokens=_media_tokens(event.parts))]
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


def _author(turn: Turn, text: str) -> str | None:
    if turn.channel is not None and (origin := turn.channel.origin(text)):
        return None if origin.actor.role == "user" else origin.actor.agent
    return turn.parent.actor.agent if turn.parent else None


def _text(parts: list[Input]) -> str:
    return "\n".join(map(text_in, parts))


def _media_tokens(parts: list[Input]) -> int:
    media = [part for part in parts if hasattr(part, "kind") or hasattr(part, "file_id")]
    return estimated_tokens(ModelRequest(media)) if media else 0
