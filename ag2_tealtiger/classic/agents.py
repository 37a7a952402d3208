"""What the adapter keeps on an agent, and what it can tell about one."""

from collections import OrderedDict
from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from ag2_tealtiger.classic.patching import Patch
from tealtiger.governor import Governor

if TYPE_CHECKING:
    from ag2_tealtiger.classic.chats import Chat
    from ag2_tealtiger.classic.turn import Turn

Agent = Any
"""AG2 passes its `Agent` protocol around, and relies on ConversableAgent's private members."""

_attached: WeakValueDictionary[int, Agent] = WeakValueDictionary()


@dataclass(eq=False)
class Seat:
    """What is kept on an agent that is attached, or that has been in a governed chat."""

    guard: Governor | None = None
    patches: list[Patch] = field(default_factory=list)
    chats: dict[Agent, "Chat"] = field(default_factory=dict)
    """By peer. A group's chat is under its manager."""
    loose_chats: OrderedDict[object, "Chat"] = field(default_factory=OrderedDict)
    """Recent conversations whose history the caller keeps."""
    cleared: dict[Agent, str] = field(default_factory=dict)
    """By recipient: the text that has been judged and is about to be sent."""
    turns: dict[int, "Turn"] = field(default_factory=dict)
    """Turns under way, by the id of their messages, which is all that AG2 hands to its model thread."""
    standing_turn: "Turn | None" = None
    """Stands in for a turn when the caller runs a tool or a model call by hand."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "Seat":
        """An agent's copy answers to the same guard, in conversations of its own."""
        return Seat(self.guard, deepcopy(self.patches, memo))


def seat_if_any(agent: Agent) -> Seat | None:
    return getattr(agent, "_tealtiger", None)


def seat_of(agent: Agent) -> Seat:
    seat: Seat = getattr(agent, "_tealtiger", None) or agent.__dict__.setdefault("_tealtiger", Seat())
    return seat


def guard_of(agent: Agent) -> Governor | None:
    seat = seat_if_any(agent)
    return seat.guard if seat else None


def set_guard(agent: Agent, guard: Governor | None) -> None:
    seat = seat_of(agent)
    seat.guard, seat.standing_turn = guard, None
    if guard is None:
        _attached.pop(id(agent), None)
    else:
        _attached[id(agent)] = agent


def attached_owner_of(client: object) -> Agent:
    """AG2 replaces an agent's client whenever its tools change, so there is no index to keep."""
    agents = (reference() for reference in _attached.valuerefs())
    return next((agent for agent in agents if agent is not None and agent.client is client), None)


def is_remote(agent: Agent) -> bool:
    return hasattr(agent, "a_generate_remote_reply")


def has_model(agent: Agent) -> bool:
    return getattr(agent, "client", None) is not None or is_remote(agent)
