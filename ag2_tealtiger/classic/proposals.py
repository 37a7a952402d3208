"""Remembers who proposed each call, for callers that carry it to an executor by hand."""

from dataclasses import dataclass
from weakref import WeakValueDictionary

from ag2_tealtiger.classic.agents import Agent
from ag2_tealtiger.classic.chats import Chat
from ag2_tealtiger.classic.texts import Message, calls_with_ids
from ag2_tealtiger.classic.turn import Turn

_UNIQUE_ID_LENGTH = 16
"""A shorter id, such as "call_1", may recur in a chat that is none of our business."""


@dataclass(eq=False)
class Proposal:
    """Its chat keeps it alive."""

    call: Message
    agent: Agent
    chat: Chat


_proposals: WeakValueDictionary[object, Proposal] = WeakValueDictionary()
"""By the identity of the call, and by the provider's id for it, which a copy keeps."""


def remember(turn: Turn, reply: object) -> None:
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


def proposed_in(messages: list[Message] | None) -> Chat | None:
    """The governed chat that the calls in the last message come from."""
    found = (proposal_of(call, call_id) for call, call_id in calls_with_ids(messages and messages[-1]))
    return next((proposal.chat for proposal in found if proposal), None)
