"""Hands a request's messages to TealState, and keeps those that the model may receive."""

from ag2_tealtiger.classic.chats import Turn
from ag2_tealtiger.classic.texts import Message, calls_in, is_result, text_in, tool_answered
from tealtiger.actions import Actor
from tealtiger.governor import Governor
from tealtiger.state.items import Item


def within_limits(turn: Turn, guard: Governor, actor: Actor, messages: list[Message]) -> list[Message] | str:
    """The messages to send, or a denial."""
    state = guard.engine.state
    if state is None:
        return messages
    view = state.view(guard, actor, _items(turn, messages))
    if view.denial is not None:
        return view.denial
    kept = messages if view.keep is None else [messages[position] for position in view.keep]
    if view.shared is None:
        return kept
    start = next((index for index, message in enumerate(kept) if message["role"] != "system"), len(kept))
    return [*kept[:start], {"role": "user", "content": view.shared}, *kept[start:]]


def _items(turn: Turn, messages: list[Message]) -> list[Item]:
    """Only what is new since the last turn is read, and the system message, which AG2 edits in place."""
    earlier, items = turn.chat.items.get(turn.agent, ([], []))
    start = len(earlier) if messages[: len(earlier)] == earlier else 0
    items = items[:start] + [_item(turn, messages, index) for index in range(start, len(messages))]
    items[0] = _item(turn, messages, 0)
    turn.chat.items[turn.agent] = (list(messages), items)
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
    chat, name = turn.chat, message.get("name")
    if name in (None, turn.agent.name):
        return None
    return None if chat.actor(chat.guards[0], chat.named(name) or str(name)).role == "user" else str(name)
