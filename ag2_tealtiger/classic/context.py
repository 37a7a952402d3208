"""Hands a request's messages to TealState, and keeps those that the model may receive."""

from typing import NamedTuple

from ag2_tealtiger.classic.chats import Party, is_user
from ag2_tealtiger.classic.texts import Message, calls_in, is_result, text_in, tool_answered
from ag2_tealtiger.classic.turn import Turn
from tealtiger.items import Item


class Reading(NamedTuple):
    """An agent's last request, and the same as TealState reads it."""

    messages: list[Message]
    items: list[Item]


def within_limits(turn: Turn, party: Party, messages: list[Message]) -> list[Message] | str:
    """The messages to send, or a denial."""
    state = party.guard.engine.state
    if state is None:
        return messages
    view = party.guard.view(party.actor, _items(turn, messages))
    if view.denial is not None:
        return view.denial
    kept = messages if view.keep is None else [messages[position] for position in view.keep]
    if view.shared is None:
        return kept
    start = next((index for index, message in enumerate(kept) if message["role"] != "system"), len(kept))
    return [*kept[:start], {"role": "user", "content": view.shared}, *kept[start:]]


def _items(turn: Turn, messages: list[Message]) -> list[Item]:
    """Only what is new since the last turn is read, and the system message, which AG2 edits in place."""
    earlier, items = turn.chat.readings.get(turn.agent) or Reading([], [])
    start = len(earlier) if messages[: len(earlier)] == earlier else 0
    items = items[:start] + [_item(turn, messages, index) for index in range(start, len(messages))]
    items[0] = _item(turn, messages, 0)
    turn.chat.readings[turn.agent] = Reading(list(messages), items)
    return items


def _item(turn: Turn, messages: list[Message], index: int) -> Item:
    message = messages[index]
    role = message.get("role")
    text = text_in(message) + "".join(
        f"{call.get('name')}{call.get('arguments')}" for call in calls_in(message)
    )
    if is_result(message):
        return Item(
            "tool", text, tool=tool_answered(message, messages, index), key=message.get("tool_call_id")
        )
    if role in ("system", "developer"):
        return Item("system", text)
    key = ",".join(str(call.get("id")) for call in message.get("tool_calls") or ()) or None
    return Item("assistant" if role == "assistant" else "user", text, _author(turn, message), key=key)


def _author(turn: Turn, message: Message) -> str | None:
    name = message.get("name")
    return None if name in (None, turn.agent.name) or is_user(turn.chat.named(name) or name) else str(name)
