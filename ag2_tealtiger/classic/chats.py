"""What the adapter remembers of agents, their chats and their turns."""

import uuid
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from autogen import UserProxyAgent
from autogen.io.base import IOStream

from ag2_tealtiger.classic.texts import Message
from tealtiger.actions import Actor
from tealtiger.governor import Governor
from tealtiger.scope import Scope, current_scope
from tealtiger.state.items import Item

Agent = Any
"""AG2 passes its `Agent` protocol around, and relies on ConversableAgent's private members."""

_NO_SCOPE = Scope()


@dataclass(eq=False)
class Seat:
    """What is kept on an agent that is attached, or that has been in a governed chat."""

    guard: Governor | None = None
    chats: dict[Agent, "Chat"] = field(default_factory=dict)
    """By peer. A group's chat is under its manager."""
    loose: OrderedDict[object, tuple["Chat", Message]] = field(default_factory=OrderedDict)
    """Recent conversations whose history the caller keeps."""
    cleared: dict[Agent, str] = field(default_factory=dict)
    """By recipient: the text that has been judged and is about to be sent."""
    turns: dict[int, "Turn"] = field(default_factory=dict)
    """Turns under way, by the id of their messages, which is all that AG2 hands to its model thread."""
    standing: "Turn | None" = None
    """Stands in for a turn when the caller runs a tool or a model call by hand."""
    patches: list[tuple[object, str, object, object]] | None = None


def seat_of(agent: Agent) -> Seat:
    seat: Seat = getattr(agent, "_tealtiger", None) or agent.__dict__.setdefault("_tealtiger", Seat())
    return seat


def guard_of(agent: Agent) -> Governor | None:
    seat: Seat | None = getattr(agent, "_tealtiger", None)
    return seat.guard if seat else None


def is_remote(agent: Agent) -> bool:
    return hasattr(agent, "a_generate_remote_reply")


def has_model(agent: Agent) -> bool:
    return getattr(agent, "client", None) is not None or is_remote(agent)


def distinct(guards: Iterable[Governor | None]) -> list[Governor]:
    """Guards with the same store, mode and policies would record and charge everything twice."""
    kept: list[Governor] = []
    for guard in guards:
        if guard is not None and not any(other is guard or _are_twins(other, guard) for other in kept):
            kept.append(guard)
    return kept


def _are_twins(one: Governor, other: Governor) -> bool:
    same_url = one.settings.backend != "memory://" and not one.store.backend.in_process
    same_store = same_url or one.store.backend is other.store.backend
    rules = [(guard.settings, guard.mode, guard.engine.digest) for guard in (one, other)]
    return same_store and rules[0] == rules[1]


class Chat:
    """A conversation between two agents, in a group, or between an agent and its caller."""

    def __init__(self, pair: list[Agent], manager: Agent = None, group_guard: Governor | None = None) -> None:
        self.pair, self.manager = pair, manager
        self.parent = enclosing_turn()
        self.scope: Scope = self.parent.chat.scope if self.parent else _NO_SCOPE
        self.guards: list[Governor] = []
        self.turns = 0
        self.known: dict[str, str] = {"": "", "None": "None"}
        """Each text that has been judged, and what stands for it. A group turns no content into "None"."""
        self.checked: dict[object, list[Message]] = {}
        self.replayed: dict[int, Message] = {}
        self.refused: set[Agent] = set()
        """The agents whose last turn was refused outright."""
        self.barred: dict[Agent, str] = {}
        """Agents that may not speak but must answer a call, each with the denial to answer."""
        self.notices: dict[str, list[str]] = {}
        self.conversation: str = str(uuid.uuid4())
        self.group = manager.name if manager else None
        self.group_guard = group_guard
        self.items: dict[Agent, tuple[list[Message], list[Item]]] = {}
        """By agent: its last request, and the same as TealState reads it."""
        self.judged_elsewhere = False
        if self.parent:  # the same each time, so that an approval finds its way back
            names = [self.parent.chat.conversation, *(agent.name for agent in pair)]
            self.conversation = str(uuid.uuid5(uuid.NAMESPACE_OID, repr(names)))
        self.find_guards()
        self.follow_scope()

    @property
    def members(self) -> list[Agent]:
        if self.manager is None:
            return self.pair
        return list(dict.fromkeys([*self.pair, *self.manager.groupchat.agents]))

    def find_guards(self) -> None:
        inherited = self.parent.chat.guards if self.parent else []
        self.guards = distinct([self.group_guard, *map(guard_of, self.members)]) or inherited

    def follow_scope(self) -> None:
        scope = current_scope.get()
        if scope == _NO_SCOPE:
            scope = _from_stream()[0]
        if scope not in (_NO_SCOPE, self.scope):
            if scope.conversation not in (None, self.scope.conversation):
                self.conversation = str(scope.conversation)
            self.scope = scope

    def named(self, name: object) -> Agent:
        return next((agent for agent in self.members if agent.name == name), None)

    def actor(self, guard: Governor, agent: Agent | str) -> Actor:
        """A name stands for an author who is not in this process."""
        name = agent if isinstance(agent, str) else agent.name
        is_user = isinstance(agent, UserProxyAgent) or (name == "user" and not has_model(agent))
        return Actor(
            name,
            self.scope.session or guard.settings.session,
            self.conversation,
            self.turns,
            "user" if is_user else "agent",
            self.group,
            self.parent.chat.conversation if self.parent else None,
            self.scope.context,
        )

    def guards_of(self, *agents: Agent) -> list[Governor]:
        """An agent that was never attached answers to the guard that brought it into the chat."""
        return distinct([*map(guard_of, agents), self.group_guard]) or self.guards[:1]


class Panel(NamedTuple):
    """Who judges the calls that one agent proposed in a chat."""

    chat: Chat
    judges: list[tuple[Governor, Actor]]
    executor: str | None


@dataclass(eq=False, slots=True)
class Turn:
    """An agent working on one reply."""

    agent: Agent
    chat: Chat
    sender: Agent = None
    messages: list[Message] = field(default_factory=list)
    given: list[Message] | None = None
    """The caller's own list, of which `messages` may be a copy."""
    payer: Agent = None
    """Whose account hidden model calls go to, when it is not the agent's."""
    internal: bool = False
    """AG2 is doing work of its own, such as choosing a speaker, so there are no messages to judge."""
    serving: bool = False
    """This is a whole request to a server, in which each model call is a turn."""
    panel: Panel | None = None
    code_output: str | None = None
    refusal: str | None = None
    """The denial that took the place of the whole reply."""
    denial: str | None = None
    """The last denial of a tool call."""
    approved_code: str | None = None
    cancelled: bool = False

    def add_notice(self, text: str) -> None:
        """Put a line of the guard's own into every copy of the conversation."""
        manager = self.chat.manager
        histories = [self.messages, self.given]
        if manager is not None:
            histories.append(manager.groupchat.messages)
            histories += [member._oai_messages.get(manager) for member in manager.groupchat.agents]
        else:
            histories.append(getattr(self.sender, "_oai_messages", {}).get(self.agent))
        for history in {id(history): history for history in histories if history is not None}.values():
            history.append({"role": "user", "content": text})
        self.chat.known[text] = text


current_turn: ContextVar[Turn | None] = ContextVar("tealtiger_classic_turn", default=None)


@contextmanager
def during(turn: Turn | None) -> Iterator[None]:
    token = current_turn.set(turn)
    try:
        yield
    finally:
        current_turn.reset(token)


def enclosing_turn() -> Turn | None:
    return current_turn.get() or _from_stream()[1]


def _from_stream() -> tuple[Scope, Turn | None]:
    """`run` and its kin start a thread that inherits nothing but the event stream."""
    return getattr(IOStream._default_io_stream.get(), "_tealtiger", (_NO_SCOPE, None))
