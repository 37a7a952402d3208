"""A request as TealState sees it, and as TealState lets it go to the model."""

from functools import partial
from mimetypes import guess_type
from typing import Any, Literal, NamedTuple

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
from ag2_tealtiger.v1.providers import schema_texts
from ag2_tealtiger.v1.turn import Turn
from tealtiger.actions import Decision
from tealtiger.items import Item
from tealtiger.usage import Media

_KINDS: tuple[Literal["image", "audio", "video"], ...] = ("image", "audio", "video")


class Window(NamedTuple):
    events: list[BaseEvent]
    items: list[Item]
    refusal: Decision | None = None
    """If set, no request may be made."""


async def live_window(
    turn: Turn, events: list[BaseEvent], prompt: list[str], options: dict[str, Any], *, with_shared: bool
) -> Window:
    transcript, state = turn.transcript, turn.guard.engine.state
    transcript.follow(events, partial(items_of, turn))
    items = [Item("system", "\n".join(prompt)), *transcript.items]
    if state is None:
        return Window(events, items)
    # A child's history is its own, though it works in its parent's conversation.
    actor = replace(turn.actor, conversation=turn.stream_id) if turn.parent else turn.actor
    always_sent = Item("system", "\n".join([*prompt, *schema_texts(options)]))
    view = await turn.guard.a_view(actor, [always_sent, *transcript.items])
    if view.keep is not None:
        events, items = transcript.events_of(set(view.keep)), [items[position] for position in view.keep]
    if view.shared is not None and with_shared:
        events, items = [ModelRequest([TextInput(view.shared)]), *events], [Item("user", view.shared), *items]
    return Window(events, items, view.refusal)


def items_of(turn: Turn, event: BaseEvent) -> list[Item]:
    if isinstance(event, ModelRequest):
        return [_with_media(Item("user", _text(event.parts), _author(turn, event.parts)), event.parts)]
    if isinstance(event, ModelResponse):
        calls = event.tool_calls.calls
        text = "".join([event.content or "", *(call.name + call.arguments for call in calls)])
        return [Item("assistant", text, key=" ".join(call.id for call in calls) or None)]
    if isinstance(event, ToolResultsEvent):
        return list(map(_result_item, event.results))
    return [Item("assistant", event.summary)] if isinstance(event, CompactionSummary) else []


def _result_item(event: ToolResultEvent) -> Item:
    parts = event.result.parts
    return _with_media(Item("tool", _text(parts), tool=event.name, key=event.parent_id), parts)


def _author(turn: Turn, parts: list[Input]) -> str | None:
    if turn.channel is not None and (origin := turn.channel.origin(*map(text_in, parts))):
        return None if origin.actor.role == "user" else origin.actor.agent
    return turn.parent.actor.agent if turn.parent else None


def _text(parts: list[Input]) -> str:
    return "\n".join(map(text_in, parts))


def _with_media(item: Item, parts: list[Input]) -> Item:
    files = [part for part in parts if hasattr(part, "kind") or hasattr(part, "file_id")]
    if not files:
        return item
    return replace(item, extra_tokens=estimated_tokens(ModelRequest(files)), media=tuple(map(_media, files)))


def _media(part: Any) -> Media:
    media_type = getattr(part, "media_type", None) or guess_type(getattr(part, "filename", None) or "")[0]
    said = (getattr(part, "kind", None), str(media_type).partition("/")[0])
    data = getattr(part, "data", None)
    return Media(next((kind for kind in _KINDS if kind in said), "document"), data and bytes(data))
