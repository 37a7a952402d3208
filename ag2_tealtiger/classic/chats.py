"""A conversation: who is in it, which guards govern it, and what has been judged in it."""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from autogen import UserProxyAgent
from msgspec import Struct

from ag2_tealtiger.classic.agents import Agent, guard_of, has_model
from ag2_tealtiger.classic.pace import ON_LOOP, SYNC, Pace
from ag2_tealtiger.classic.texts import Message
from ag2_tealtiger.classic.turn import NO_SCOPE, Turn, enclosing_scope, enclosing_turn
from tealtiger.actions import Action, Actor, Kind
from tealtiger.governor import Governor
from tealtiger.scope import Scope

if TYPE_CHECKING:
    from ag2_tealtiger.classic.context import Reading
    from ag2_tealtiger.classic.proposals import Proposal


class Party(Struct):
    """An agent in a chat, before one of its guards."""

    guard: Governor
    actor: Actor
    works_for: tuple[str, ...] = ()
    bound_by: tuple[str, ...] = ()

    @property
    def bound_names(self) -> tuple[str, ...]:
        """The agents whose policies apply to it."""
        return (self.actor.agent, *self.bound_by)

    def action(self, kind: Kind, tool: str | None = None, payload: Any = None) -> Action:
        return Action(kind, self.actor, tool, payload, works_for=self.works_for, bound_by=self.bound_by)


class Chat:
    """A conversation between two agents, in a group, or between an agent and its caller."""

    def __init__(self, pair: list[Agent], manager: Agent = None, group_guard: Governor | None = None) -> None:
        self.pair, self.manager, self.group_guard = pair, manager, group_guard
        self.group = manager.name if manager else None
        self.parent = enclosing_turn()
        self.scope: Scope = self.parent.chat.scope if self.parent else NO_SCOPE
        self.conversation = _conversation_id(self.parent, pair)
        self.guards: list[Governor] = []
        self.turns = 0
        self.is_async = False
        self.is_resuming = False
        """AG2 is sending history round again that has just been checked."""
        self.judged_elsewhere = False
        """It is served to a caller whose guard judges the messages by the same rules."""
        self.known: dict[str, str] = {"": "", "None": "None"}
        """Each text that has been judged, and what stands for it. A group turns no content into "None"."""
        self.checked: dict[object, list[Message]] = {}
        """By the owner of a history: its start, as far as it has been checked."""
        self.latest: Message | None = None
        """The message by whose id a loose chat is found. Keeping it keeps that id from being reused."""
        self.refusals: Counter[Agent] = Counter()
        """How many turns running each agent has been unable to act."""
        self.barred: dict[Agent, str] = {}
        """Agents that may not speak but must answer a call, each with the reason code to answer."""
        self.notices: dict[str, list[str]] = {}
        """By name: lines of the guard's own, for that agent's next turn."""
        self.proposals: list[Proposal] = []
        self.private_to: dict[tuple[str | None, str], Agent] = {}
        """By a call's id and arguments: the only agent whose model may read them, or None if any may."""
        self.readings: dict[Agent, Reading] = {}
        self.find_guards()
        self.follow_scope()

    @property
    def members(self) -> list[Agent]:
        if self.manager is None:
            return self.pair
        return list(dict.fromkeys([*self.pair, *self.manager.groupchat.agents]))

    @property
    def blocking_pace(self) -> Pace:
        """The pace of a step that AG2 takes with a sync method."""
        return ON_LOOP if self.is_async else SYNC

    def find_guards(self) -> None:
        inherited = self.parent.chat.guards if self.parent else []
        self.guards = distinct([self.group_guard, *map(guard_of, self.members)]) or inherited

    def follow_scope(self) -> None:
        scope = enclosing_scope()
        if scope not in (NO_SCOPE, self.scope):
            if scope.conversation not in (None, self.scope.conversation):
                self.conversation = str(scope.conversation)
            self.scope = scope

    def know(self, text: str) -> None:
        """It has been judged, or the guard wrote it."""
        self.known[text] = text

    def is_known(self, text: str) -> bool:
        return self.known.get(text) == text

    def named(self, name: object) -> Agent:
        return next((agent for agent in self.members if agent.name == name), None)

    def guards_of(self, *agents: Agent) -> list[Governor]:
        """An agent that was never attached answers to the guard that brought it into the chat."""
        return distinct([*map(guard_of, agents), self.group_guard]) or self.guards[:1]

    def actor(self, guard: Governor, agent: Agent | str) -> Actor:
        """A name stands for an author who is not in this process."""
        name = agent if isinstance(agent, str) else agent.name
        return Actor(
            name,
            self.scope.session or guard.settings.session,
            self.conversation,
            self.turns,
            "user" if is_user(agent) else "agent",
            self.group,
            self.parent.chat.conversation if self.parent else None,
            self.scope.context,
        )

    def party(self, guard: Governor, agent: Agent | str) -> Party:
        """In a nested chat, an unattached agent is bound by those above, up to the nearest attached one."""
        party = Party(guard, self.actor(guard, agent))
        is_bound = guard_of(agent) is None
        for turn in self.outer_turns():
            employer = turn.payer or turn.agent
            if employer.name not in (party.actor.agent, *party.works_for):
                party.works_for = (employer.name, *party.works_for)
                party.bound_by = party.works_for if is_bound else party.bound_by
            is_bound = is_bound and guard_of(employer) is None
        return party

    def parties(self, agent: Agent) -> list[Party]:
        return [self.party(guard, agent) for guard in self.guards_of(agent)]

    def outer_turns(self) -> Iterator[Turn]:
        """The turns that this chat is nested in, from the inside out."""
        turn = self.parent
        while turn is not None:
            yield turn
            turn = turn.chat.parent


def is_user(agent: Agent | str) -> bool:
    return isinstance(agent, UserProxyAgent) or (
        getattr(agent, "name", agent) == "user" and not has_model(agent)
    )


def _conversation_id(parent: Turn | None, pair: list[Agent]) -> str:
    """A nested chat's is the same each time, so that an approval finds its way back."""
    if parent is None:
        return str(uuid.uuid4())
    names = [parent.chat.conversation, *(agent.name for agent in pair)]
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr(names)))


def distinct(guards: Iterable[Governor | None]) -> list[Governor]:
    """Guards with the same store, mode and policies would record and charge everything twice."""
    kept: list[Governor] = []
    for guard in guards:
        if guard is not None and not any(other is guard or _are_twins(other, guard) for other in kept):
            kept.append(guard)
    return kept


def _are_twins(one: Governor, other: Governor) -> bool:
    is_shared_by_url = one.settings.backend != "memory://" and not one.store.backend.in_process
    same_store = is_shared_by_url or one.store.backend is other.store.backend
    rules = [(guard.settings, guard.mode, guard.engine.digest) for guard in (one, other)]
    return same_store and rules[0] == rules[1]
