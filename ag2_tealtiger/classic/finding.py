"""Finds the chat that an action belongs to, or opens it. None means that nobody in it is governed."""

from autogen import ConversableAgent, GroupChatManager

from ag2_tealtiger.classic.agents import Agent, guard_of, seat_if_any, seat_of
from ag2_tealtiger.classic.chats import Chat
from ag2_tealtiger.classic.proposals import proposed_in
from ag2_tealtiger.classic.texts import Message, text_in
from ag2_tealtiger.classic.turn import NO_SCOPE, Turn, current_turn, enclosing_turn
from tealtiger.scope import current_scope

_MAX_LOOSE_CHATS = 1024


def existing_chat(one: Agent, other: Agent) -> Chat | None:
    manager = _manager_of(one, other)
    seat = seat_if_any(manager or one)
    return seat.chats.get(manager or other) if seat else None


def chat_between(one: Agent, other: Agent) -> Chat | None:
    chat = existing_chat(one, other)
    if chat is None:
        return new_chat(one, other)
    chat.follow_scope()
    return chat


def new_chat(one: Agent, other: Agent) -> Chat | None:
    if earlier := existing_chat(one, other):
        close(earlier)
    manager = _manager_of(one, other)
    group_guard = getattr(manager.groupchat, "guard", None) if manager else None
    # Looking through a whole group once for each message is enough, and not for each copy that is passed on.
    if not (other is manager or group_guard or guard_of(one) or guard_of(other) or enclosing_turn()):
        return None
    chat = Chat([one, other], manager, group_guard)
    if not chat.guards:
        return None
    for member in chat.members:
        seat_of(member).chats[_key(chat, member)] = chat
    return chat


def close(chat: Chat) -> None:
    for member in chat.members:
        seat_of(member).chats.pop(_key(chat, member), None)


def _key(chat: Chat, member: Agent) -> Agent:
    one, other = chat.pair
    return chat.manager or (other if member is one else one)


def _manager_of(one: Agent, other: Agent) -> Agent:
    if not isinstance(other, GroupChatManager):
        return one if isinstance(one, GroupChatManager) else None
    return one if isinstance(one, GroupChatManager) and other in one.groupchat.agents else other


def resumed_chat(manager: Agent, messages: list[Message]) -> Chat | None:
    """It goes on from the members' earlier group chat only if the messages begin with all of that one's."""
    seats = filter(None, map(seat_if_any, [manager, *manager.groupchat.agents]))
    groups = dict.fromkeys(chat for seat in seats for chat in seat.chats.values() if chat.manager)
    chat, said = new_chat(manager, manager), _texts(messages)
    for earlier in groups if chat else ():
        start = _texts(earlier.manager.groupchat.messages)
        if chat and chat.scope in (NO_SCOPE, earlier.scope) and start and said[: len(start)] == start:
            chat.scope, chat.conversation, chat.turns = earlier.scope, earlier.conversation, earlier.turns
            chat.known = earlier.known
    return chat


def _texts(messages: list[Message]) -> list[str]:
    return [text for text in map(text_in, messages) if text not in ("", "None")]


def chat_for(agent: Agent, sender: Agent, messages: list[Message] | None) -> Chat | None:
    """The chat of a turn. The caller may bring its own messages, with or without a sender."""
    outer = current_turn.get()
    if outer is not None and outer.serving and outer.agent is agent:
        return outer.chat
    if sender is not None:
        history = agent._oai_messages.get(sender)
        if history or messages is None or messages is history:
            return chat_between(agent, sender)
    return _loose_chat(agent, sender, messages or [])


def _loose_chat(agent: Agent, sender: Agent, messages: list[Message]) -> Chat | None:
    """It goes on from an earlier call if the scope names it, or if it extends that call's messages."""
    recent, scope = seat_of(agent).loose_chats, current_scope.get()
    is_named = scope.conversation is not None and current_turn.get() is None
    keys = [scope] if is_named else ((scope, id(message)) for message in reversed(messages[:-1]))
    chat = next(filter(None, (recent.pop(key, None) for key in keys)), None)
    chat = chat or Chat([agent, sender] if isinstance(sender, ConversableAgent) else [agent])
    chat.find_guards()
    if not chat.guards and (source := proposed_in(messages)):
        chat.guards = source.guards
    if not chat.guards:
        return None
    if messages:
        chat.latest = messages[-1]
        recent[scope if is_named else (scope, id(chat.latest))] = chat
        if len(recent) > _MAX_LOOSE_CHATS:
            recent.popitem(last=False)
    return chat


def turn_of(agent: Agent) -> Turn | None:
    """The agent's present turn, or one that stands in for it. None when the agent is not governed."""
    outer = current_turn.get()
    if outer is not None and outer.agent is agent:
        return outer
    standing = seat_of(agent).standing_turn
    if outer is None and standing is not None and standing.chat.scope == current_scope.get():
        return standing
    turn = Turn(agent, Chat([agent]))
    if not turn.chat.guards:
        return None
    if turn.chat.parent is None:
        seat_of(agent).standing_turn = turn
    return turn
