"""Finds the chat that an action belongs to, or opens it. None means that nobody in it is governed."""

from collections import OrderedDict

from autogen import ConversableAgent, GroupChatManager

from ag2_tealtiger.classic.chats import (
    Agent,
    Chat,
    Seat,
    Turn,
    current_turn,
    enclosing_turn,
    guard_of,
    seat_of,
)
from ag2_tealtiger.classic.texts import Message, calls_in
from tealtiger.scope import current_scope

_MAX_LOOSE_CHATS = 256
_MAX_PROPOSALS = 1024

_proposals: OrderedDict[int, tuple[Message, Agent, Chat]] = OrderedDict()
"""By the id of a call: who proposed it, for callers that carry it to an executor by hand."""


def remember_proposals(turn: Turn, reply: object) -> None:
    for call in calls_in(reply):
        _proposals[id(call)] = (call, turn.agent, turn.chat)
        if len(_proposals) > _MAX_PROPOSALS:
            _proposals.popitem(last=False)


def proposer_of(call: Message) -> tuple[Agent, Chat] | None:
    if found := _proposals.get(id(call)):
        found[2].find_guards()
    return found[1:] if found and found[2].guards else None


def proposed_in(messages: list[Message] | None) -> Chat | None:
    """The governed chat that the calls in the last message come from."""
    found = next(filter(None, map(proposer_of, calls_in(messages[-1]) if messages else ())), None)
    return found and found[1]


def manager_of(one: Agent, other: Agent) -> Agent:
    if not isinstance(other, GroupChatManager):
        return one if isinstance(one, GroupChatManager) else None
    return one if isinstance(one, GroupChatManager) and other in one.groupchat.agents else other


def existing_chat(one: Agent, other: Agent) -> Chat | None:
    manager = manager_of(one, other)
    seat: Seat | None = getattr(manager or one, "_tealtiger", None)
    return seat.chats.get(manager or other) if seat else None


def chat_between(one: Agent, other: Agent, *, fresh: bool = False) -> Chat | None:
    chat = existing_chat(one, other)
    if chat is not None and not fresh:
        chat.follow_scope()
        return chat
    if chat is not None:
        close(chat)
    manager = manager_of(one, other)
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
    return chat.manager or chat.pair[member is chat.pair[0]]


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
    loose, scope = seat_of(agent).loose, current_scope.get()
    is_named = scope.conversation is not None and current_turn.get() is None
    keys = [scope] if is_named else ((scope, id(message)) for message in reversed(messages[:-1]))
    found = next(filter(None, (loose.pop(key, None) for key in keys)), None)
    chat = found[0] if found else Chat([agent, sender] if isinstance(sender, ConversableAgent) else [agent])
    chat.find_guards()
    if not chat.guards and (source := proposed_in(messages)):
        chat.guards = source.guards
    if not chat.guards:
        return None
    if messages:  # keeping the message keeps its id from being reused
        loose[scope if is_named else (scope, id(messages[-1]))] = (chat, messages[-1])
        if len(loose) > _MAX_LOOSE_CHATS:
            loose.popitem(last=False)
    return chat


def turn_of(agent: Agent) -> Turn | None:
    """The agent's present turn, or one that stands in for it. None when the agent is not governed."""
    outer = current_turn.get()
    if outer is not None and outer.agent is agent:
        return outer
    standing = seat_of(agent).standing
    if outer is None and standing is not None and standing.chat.scope == current_scope.get():
        return standing
    turn = Turn(agent, Chat([agent]))
    if not turn.chat.guards:
        return None
    if turn.chat.parent is None:
        seat_of(agent).standing = turn
    return turn
