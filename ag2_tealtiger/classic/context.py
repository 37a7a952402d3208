"""Hands a request's messages to TealState, and keeps those that the model may receive."""

from ag2_tealtiger.classic.chats import Chat, Turn
from ag2_tealtiger.classic.texts import Message, is_result, readable_text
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
    """A message keeps its item from turn to turn, so that a long history is not read again."""
    earlier, remembered = turn.chat.items.get(turn.agent, {}), {}
    tools: dict[str | None, str] = {}
    items = []
    for message in messages:
        for call in message.get("tool_calls") or ():
            tools[call.get("id")] = call["function"]["name"]
        found = earlier.get(id(message))
        if found is None or found[1] is not message.get("content"):
            found = (message, message.get("content"), _item(turn, message, tools))
        remembered[id(message)] = found
        items.append(found[2])
    turn.chat.items[turn.agent] = remembered
    return items


def _item(turn: Turn, message: Message, tools: dict[str | None, str]) -> Item:
    text, role = readable_text(message), message.get("role")
    if is_result(message):
        key = message.get("tool_call_id")
        return Item("tool", text, tool=tools.get(key) or message.get("name") or "unknown", key=key)
    if role in ("system", "developer"):
        return Item("system", text)
    key = ",".join(str(call.get("id")) for call in message.get("tool_calls") or ()) or None
    return Item("assistant" if role == "assistant" else "user", text, _author(turn, message), key=key)


def _author(turn: Turn, message: Message) -> str | None:
    chat: Chat = turn.chat
    name = message.get("name")
    if name in (None, turn.agent.name):
        return None
    return None if chat.actor(chat.guards[0], chat.named(name) or str(name)).role == "user" else str(name)
