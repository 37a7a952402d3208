"""What the adapter keeps about each agent, each conversation, and the turn under way."""

import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

from autogen.io.base import IOStream
from msgspec import Struct
from msgspec.structs import replace

from ag2_tealtiger.classic.agents import Agent, history_of, is_user, name_of
from ag2_tealtiger.classic.call_style import ON_LOOP, SYNC, CallStyle
from ag2_tealtiger.classic.identity import Identity
from ag2_tealtiger.classic.messages import Message
from ag2_tealtiger.classic.verdicts import Verdicts, distinct
from ag2_tealtiger.patching import Original, PatchTable
from tealtiger.actions import Actor
from tealtiger.cache import BoundedCache
from tealtiger.enforcer import Enforcer
from tealtiger.items import Item
from tealtiger.scope import Run, Runs, Scope, current_runs, current_scope, inside

NO_SCOPE = Scope()

bound_agents: WeakValueDictionary[int, Agent] = WeakValueDictionary()
current_turn: ContextVar["ClassicTurn | None"] = ContextVar("tealtiger_classic_turn", default=None)


@dataclass(eq=False)
class Binding:
    """What is kept on an agent that is attached, or that has been in a governed chat."""

    guard: Enforcer | None = None
    class_patches: PatchTable | None = None
    """The table that this binding keeps installed while its agent is attached."""
    wrappers: list[Any] = field(default_factory=list)
    is_wrapped: bool = False
    chats: dict[Agent, "Chat"] = field(default_factory=dict)
    """By peer. A group's chat is under its manager."""
    loose_chats: BoundedCache[object, "Chat"] = field(default_factory=lambda: BoundedCache(1024))
    """Recent conversations whose history the caller keeps."""
    cleared: dict[Agent, str] = field(default_factory=dict)
    """By recipient: the text that has been judged and is about to be sent."""
    turns: dict[int, "ClassicTurn"] = field(default_factory=dict)
    """Turns under way, by the id of their messages, which is all that AG2 hands to its model thread."""
    replies_under_way: int = 0
    """While there are any, our reply function is registered."""
    standing_turn: "ClassicTurn | None" = None
    """Stands in for a turn when the caller runs a tool or a model call by hand."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "Binding":
        """An agent's copy answers to the same guard, in conversations of its own."""
        twin = Binding(self.guard, self.class_patches, deepcopy(self.wrappers, memo), self.is_wrapped)
        if self.class_patches is not None:
            self.class_patches.add_user(twin)
        return twin


def binding_if_any(agent: Agent) -> Binding | None:
    return getattr(agent, "_tealtiger", None)


def binding_of(agent: Agent) -> Binding:
    binding: Binding | None = getattr(agent, "_tealtiger", None)
    if binding is None:
        binding = agent.__dict__.setdefault("_tealtiger", Binding())
        bound_agents[id(agent)] = agent
    return binding


def guard_of(agent: Agent) -> Enforcer | None:
    binding = binding_if_any(agent)
    return binding.guard if binding else None


class Chat:
    """A conversation between two agents, in a group, or between an agent and its caller."""

    def __init__(self, pair: list[Agent], manager: Agent = None, group_guard: Enforcer | None = None) -> None:
        self.pair, self.manager, self.group_guard = pair, manager, group_guard
        self.group = name_of(manager) if manager else None
        self.parent = enclosing_turn()
        self.scope: Scope = self.parent.chat.scope if self.parent else NO_SCOPE
        self.conversation = _conversation_id(self.parent, pair)
        self.outer_conversation: str | None = None
        if self.parent:
            self.outer_conversation = self.parent.chat.outer_conversation or self.parent.chat.conversation
        self.works_for: tuple[str, ...] = ()
        self.bound_by: tuple[str, ...] = ()
        """As in `Action`, for resumed work whose outer chats are over."""
        self.turns = 0
        self.is_async = False
        self.is_resuming = False
        """AG2 is sending history round again that has just been checked."""
        self.latest: Message | None = None
        """The message by whose id a loose chat is found. Keeping it keeps that id from being reused."""
        self.proposals: list[object] = []
        """They can be looked up for as long as this chat holds them."""
        self.refusals: Counter[Agent] = Counter()
        """How many turns running each agent has been unable to act."""
        self.barred: dict[Agent, str] = {}
        """Agents that may not speak but must answer a call, each with the reason code to answer."""
        self.notices: dict[Agent, list[str]] = {}
        """Lines of the guard's own, for each agent's next turn."""
        self.last_requests: dict[Agent, tuple[list[Message], list[Item]]] = {}
        """The messages that each agent last sent to its model, and the same as TealState reads them."""
        self._verdicts = Verdicts(())
        self.find_guards()
        self.follow_scope()

    @property
    def verdicts(self) -> Verdicts:
        for guard, policy_set in self._verdicts.policy_sets.items():
            if guard.policy_set is not policy_set:
                self._verdicts = Verdicts(self._verdicts.policy_sets, earlier=self._verdicts)
                break
        return self._verdicts

    @property
    def guards(self) -> list[Enforcer]:
        return self.verdicts.guards

    @property
    def members(self) -> list[Agent]:
        if self.manager is None:
            return self.pair
        return list(dict.fromkeys([*self.pair, *self.manager.groupchat.agents]))

    @property
    def blocking_style(self) -> CallStyle:
        """The style of a step that AG2 takes with a sync method."""
        return ON_LOOP if self.is_async else SYNC

    def find_guards(self, otherwise: "Chat | None" = None) -> None:
        """If no member has a guard, it takes those of the chat that it is nested in, or of `otherwise`."""
        found = [guard for guard in (self.group_guard, *map(guard_of, self.members)) if guard]
        if not found and (source := self.parent.chat if self.parent else otherwise):
            found = list(source.verdicts.policy_sets)
        if self._verdicts.policy_sets.keys() != set(found):
            self._verdicts = Verdicts(found)

    def follow_scope(self) -> None:
        scope = enclosing_scope()
        if scope not in (NO_SCOPE, self.scope):
            if scope.conversation not in (None, self.scope.conversation):
                self.conversation, self.outer_conversation = str(scope.conversation), None
            self.scope = scope
            self._verdicts.forget_replacements()
        elif scope == NO_SCOPE and self.scope.labels and enclosing_turn() is None:
            self.scope = replace(self.scope, labels=())  # agents are shared, so this may be anyone's request
            self._verdicts.forget_replacements()

    def named(self, name: object) -> Agent:
        return next((agent for agent in self.members if agent.name == name), None)

    def actor(self, guard: Enforcer, agent: Agent | str) -> Actor:
        return Actor(
            name_of(agent),
            self.scope.session or guard.settings.session,
            self.conversation,
            self.turns,
            "user" if is_user(agent) else "agent",
            self.group,
            self.parent.chat.conversation if self.parent else None,
            self.scope.context,
            self.scope.labels,
            self.outer_conversation,
        )

    def identity(self, guard: Enforcer, agent: Agent | str) -> Identity:
        """In a nested chat, an unattached agent is bound by those above, up to the nearest attached one."""
        identity = Identity(guard, self.actor(guard, agent), self.works_for, self.bound_by)
        is_bound = guard_of(agent) is None
        for turn in self.outer_turns():
            employer = turn.payer or turn.agent
            identity.outer += (turn.chat.actor(guard, employer),)
            if (name := name_of(employer)) not in (identity.actor.agent, *identity.works_for):
                identity.works_for = (name, *identity.works_for)
                identity.bound_by = identity.works_for if is_bound else identity.bound_by
            is_bound = is_bound and guard_of(employer) is None
        return identity

    def identities(self, agent: Agent, executor: Agent = None) -> list[Identity]:
        """An agent that was never attached answers to the guard that brought it into the chat."""
        guards = distinct([guard_of(agent), guard_of(executor), self.group_guard]) or self.guards[:1]
        return [self.identity(guard, agent) for guard in guards]

    def outer_turns(self) -> Iterator["ClassicTurn"]:
        """The turns that this chat is nested in, from the inside out."""
        turn = self.parent
        while turn is not None:
            yield turn
            turn = turn.chat.parent


class Proposer(Struct):
    """The agent whose calls a turn runs, as its own guard and the executor's guard know it."""

    chat: Chat
    verdicts: Verdicts
    identities: list[Identity]
    executor: str | None


@dataclass(eq=False, slots=True)
class ClassicTurn:
    """An agent working on one reply. It tells each patch whose action it sees, and in which chat."""

    agent: Agent
    chat: Chat
    sender: Agent = None
    messages: list[Message] = field(default_factory=list)
    given: list[Message] | None = None
    """The caller's own list, of which `messages` may be a copy."""
    style: CallStyle = SYNC
    payer: Agent = None
    """Whom the work is done for, when not the agent: a call's proposer, or the manager who is choosing."""
    proposer: Proposer | None = None
    internal: bool = False
    """AG2 is doing work of its own, such as choosing a speaker, so there are no messages to judge."""
    summarising: bool = False
    by_hand: bool = False
    """It is one call of a chat, which the caller carried to its executor."""
    serving: bool = False
    """This is a whole request to a server, in which each model call is a turn."""
    cancelled: bool = False
    refusal: str | None = None
    """The denial that took the place of the whole reply."""
    chunks: list[Any] | None = None
    """The stream whose end waits for the reply's decision, if any. None where no reply will be judged."""
    call_denial: str | None = None
    """The last denial of a tool call."""
    code_output: str | None = None
    approved_code: str | None = None
    code_call_id: str | None = None
    """Names the approval that `resume` has the code run under, since a code block has no id."""
    runs: Runs = field(default_factory=lambda: enclosing_runs())
    """Those of the request that it serves, for AG2's threads."""
    run: Run = field(default_factory=Run)
    """What was refused in this turn, and in the chats nested in it."""

    @property
    def last_message(self) -> Message:
        return self.messages[-1] if self.messages else {}

    def add_notice(self, text: str) -> None:
        """Put a line of the guard's own into every copy of the conversation."""
        histories = [self.messages, self.given]
        if (manager := self.chat.manager) is not None:
            histories.append(manager.groupchat.messages)
            histories += [history_of(member, manager) for member in manager.groupchat.agents]
        else:
            histories.append(history_of(self.sender, self.agent))
        for history in {id(history): history for history in histories if history is not None}.values():
            history.append({"role": "user", "content": text})
        self.chat.verdicts.know(text)


@contextmanager
def during(turn: ClassicTurn | None) -> Iterator[None]:
    """AG2's threads inherit no scope, so the chat's own is put back for whatever the turn starts."""
    scope = turn.chat.scope if turn and turn.chat.scope != NO_SCOPE else current_scope.get()
    runs = (*turn.runs, *enclosing_runs(), turn.run) if turn else current_runs.get()
    token = current_turn.set(turn)
    try:
        with inside(scope, tuple(dict.fromkeys(runs))):
            yield
    finally:
        current_turn.reset(token)


def new_stream(original: Original, stream: Any, *arguments: Any, **options: Any) -> None:
    original(stream, *arguments, **options)
    stream._tealtiger_scope, stream._tealtiger_turn = enclosing_scope(), enclosing_turn()
    stream._tealtiger_runs = enclosing_runs()


def enclosing_turn() -> ClassicTurn | None:
    return current_turn.get() or getattr(IOStream._default_io_stream.get(), "_tealtiger_turn", None)


def enclosing_scope() -> Scope:
    outer: Scope | None = getattr(IOStream._default_io_stream.get(), "_tealtiger_scope", None)
    return current_scope.get() if outer is None else outer.updated(current_scope.get())


def enclosing_runs() -> Runs:
    return (*getattr(IOStream._default_io_stream.get(), "_tealtiger_runs", ()), *current_runs.get())


def _conversation_id(parent: ClassicTurn | None, pair: list[Agent]) -> str:
    """A nested chat's is the same each time, so that an approval finds its way back."""
    if parent is None:
        return str(uuid.uuid4())
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr([parent.chat.conversation, *map(name_of, pair)])))
