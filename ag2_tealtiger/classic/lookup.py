"""Finds the chat that an action belongs to, or opens it. None means that nobody in it is governed."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

from autogen import ConversableAgent, GroupChatManager

from ag2_tealtiger.classic.agents import Agent, history_of
from ag2_tealtiger.classic.chats import (
    Chat,
    ClassicTurn,
    binding_if_any,
    binding_of,
    current_turn,
    enclosing_turn,
    guard_of,
)
from ag2_tealtiger.classic.messages import Message, calls_with_ids
from tealtiger.governor import Governor, enforcer_of
from tealtiger.scope import current_scope

_UNIQUE_ID_LENGTH = 16
"""A shorter id, such as "call_1", may recur in a chat that is none of our business."""


@dataclass(eq=False)
class Proposal:
    """Who proposed a call, for callers that carry it to an executor by hand."""

    call: Message
    agent: Agent
    chat: Chat


_proposals: WeakValueDictionary[object, Proposal] = WeakValueDictionary()
"""By the identity of the call, and by the provider's id for it, which a copy keeps."""


def existing_chat(one: Agent, other: Agent) -> Chat | None:
    manager = _manager_of(one, other)
    binding = binding_if_any(manager or one)
    return binding.chats.get(manager or other) if binding else None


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
    named = getattr(manager.groupchat, "guard", None) if manager else None
    group_guard = enforcer_of(named) if isinstance(named, Governor) else None
    # Looking through a whole group once for each message is enough, and not for each copy that is passed on.
    if not (other is manager or group_guard or guard_of(one) or guard_of(other) or enclosing_turn()):
        return None
    chat = Chat([one, other], manager, group_guard)
    if not chat.guards:
        return None
    for member in chat.members:
        binding_of(member).chats[_key(chat, member)] = chat
    return chat


def close(chat: Chat) -> None:
    for member in filter(binding_if_any, chat.members):
        binding_of(member).chats.pop(_key(chat, member), None)


def _key(chat: Chat, member: Agent) -> Agent:
    one, other = chat.pair
    return chat.manager or (other if member is one else one)


def _manager_of(one: Agent, other: Agent) -> Agent:
    if not isinstance(other, GroupChatManager):
        return one if isinstance(one, GroupChatManager) else None
    return one if isinstance(one, GroupChatManager) and other in one.groupchat.agents else other


def chat_for(agent: Agent, sender: Agent, messages: list[Message] | None) -> Chat | None:
    """The chat of a turn. The caller may bring its own messages, with or without a sender."""
    outer = current_turn.get()
    if outer is not None and outer.serving and outer.agent is agent:
        return outer.chat
    if sender is not None:
        history = history_of(agent, sender)
        if history or messages is None or messages is history:
            return chat_between(agent, sender)
    return _loose_chat(agent, sender, list(messages or ()))


def _loose_chat(agent: Agent, sender: Agent, messages: list[Message]) -> Chat | None:
    """It goes on from an earlier call if the scope names it, or if it extends that call's messages."""
    recent, scope = binding_of(agent).loose_chats, current_scope.get()
    is_named = scope.conversation is not None and current_turn.get() is None
    keys = [scope] if is_named else ((scope, id(message)) for message in reversed(messages[:-1]))
    chat = next(filter(None, (recent.pop(key, None) for key in keys)), None)
    chat = chat or Chat([agent, sender] if isinstance(sender, ConversableAgent) else [agent])
    chat.find_guards(otherwise=proposed_in(messages))
    if not chat.guards:
        return None
    if messages:
        chat.latest = messages[-1]
        recent.put(scope if is_named else (scope, id(chat.latest)), chat)
    return chat


def turn_of(agent: Agent) -> ClassicTurn | None:
    """The agent's present turn, or one that stands in for it. None when the agent is not governed."""
    outer = current_turn.get()
    if outer is not None and outer.agent is agent:
        return outer
    standing = binding_of(agent).standing_turn
    if outer is None and standing is not None and standing.chat.scope == current_scope.get():
        return standing
    turn = ClassicTurn(agent, Chat([agent]))
    if not turn.chat.guards:
        return None
    if turn.chat.parent is None:
        turn.runs = ()  # it outlasts this request
        binding_of(agent).standing_turn = turn
    return turn


def remember_proposals(turn: ClassicTurn, reply: object) -> None:
    for call, call_id in calls_with_ids(reply):
        proposal = _proposals[id(call)] = Proposal(call, turn.agent, turn.chat)
        turn.chat.proposals.append(proposal)
        if isinstance(call_id, str) and len(call_id) >= _UNIQUE_ID_LENGTH:
            _proposals[call_id] = proposal


def proposal_of(call: Message, call_id: object) -> Proposal | None:
    """None unless a governed agent proposed it, and is still governed."""
    found = _proposals.get(id(call)) or (_proposals.get(call_id) if isinstance(call_id, str) else None)
    if found is None:
        return None
    found.chat.find_guards()
    return found if found.chat.guards else None


def proposed_in(messages: object) -> Chat | None:
    """The governed chat that the calls in the last message come from."""
    last = messages[-1] if isinstance(messages, list | tuple) and messages else None
    found = (proposal_of(call, call_id) for call, call_id in calls_with_ids(last))
    return next((proposal.chat for proposal in found if proposal), None)
