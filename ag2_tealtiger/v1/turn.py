"""One governed turn: who acts in it, for whom, and what its gates need to tell each other."""

import sys
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ag2 import Agent, Context
from ag2.events import BaseEvent, Input, ToolCallEvent
from ag2.history import History
from ag2.middleware import BaseMiddleware
from msgspec.structs import replace

from ag2_tealtiger.v1.reply import HeldReply
from ag2_tealtiger.v1.tools import Profile
from ag2_tealtiger.v1.transcript import Transcript
from tealtiger.actions import Actor, Decision, GovernanceMode
from tealtiger.governor import Governor
from tealtiger.names import check_name
from tealtiger.scope import Scope

if TYPE_CHECKING:
    from ag2_tealtiger.v1.network.member import ChannelTurn

_CHANNEL = "ag2.network.channel"
_CONVERSATIONS_REMEMBERED = 10_000

running_turn: ContextVar["Turn | None"] = ContextVar("tealtiger_turn", default=None)
delegating_tool: ContextVar[Profile | None] = ContextVar("tealtiger_tool", default=None)
"""The tool that is handing work to another agent. AG2 gives each call a task, and so a value, of its own."""


@dataclass(slots=True)
class Memory:
    """What this process knows of an agent's conversation. Without it, history is only judged again."""

    turns: int = 0
    verdicts: dict[int, list[Input] | None] = field(default_factory=dict)
    """By the hash of each content that was judged: what replaced it, if anything."""
    removed_tools: set[str] = field(default_factory=set)


@dataclass(slots=True, eq=False)
class Turn:
    guard: Governor
    actor: Actor
    stream_id: str = ""
    memory: Memory = field(default_factory=Memory)
    transcript: Transcript = field(default_factory=Transcript)
    parent: "Turn | None" = None
    started_by: Profile | None = None
    """The parent's tool that handed this turn its work, if it is one of AG2's."""
    user_of: str | None = None
    """The other agent that this one works for. Its freeze stops this one too."""
    channel: "ChannelTurn | None" = None
    refusal: Decision | None = None
    """What stopped the model call, if anything."""
    proposed: dict[str, ToolCallEvent] = field(default_factory=dict)
    """The calls of the model's last reply, as it wrote them."""
    malformed: dict[str, str] = field(default_factory=dict)
    refused_calls: dict[str, Decision] = field(default_factory=dict)
    admitted: list[Input] = field(default_factory=list)
    """Input that was judged before it reached the stream."""
    held: HeldReply | None = None
    """Set during a model call."""

    @property
    def enforcing(self) -> bool:
        return self.guard.mode is GovernanceMode.ENFORCE

    @property
    def user(self) -> Actor:
        return replace(self.actor, agent="user", role="user")

    async def note(
        self, kind: str, code: str, reason: str, tool: str | None = None, *, denied: bool = False
    ) -> str:
        note = partial(self.guard.note, self.actor, kind, code, reason, denied=denied, tool=tool)
        return await self.guard.off_loop(note)

    @contextmanager
    def running(self) -> Iterator[None]:
        turn, tool = running_turn.set(self), delegating_tool.set(None)
        try:
            yield
        finally:
            delegating_tool.reset(tool)
            running_turn.reset(turn)


class Gate(BaseMiddleware):
    def __init__(self, event: BaseEvent, context: Context, *, turn: Turn) -> None:
        super().__init__(event, context)
        self._turn = turn


async def start_turn(guard: Governor, scope: Scope, agent: Agent[Any], context: Context) -> Turn:
    name = check_name("An agent's name", agent.name)
    session = scope.session or guard.settings.session
    stream_id = str(context.stream.id)
    turn = Turn(
        guard, Actor(name, session, scope.conversation or stream_id, context=scope.context), stream_id
    )
    if "ag2.network" in sys.modules:
        # The import also gates what the network's tools send from a turn that is in no channel.
        from ag2_tealtiger.v1.network import member

        if _CHANNEL in context.dependencies:
            turn.channel = await member.join(guard, name, context)
    if turn.channel is not None:
        turn.actor = turn.channel.actor
    elif (parent := running_turn.get()) is not None:
        _work_for(turn, parent)
    turn.memory = _recall(guard, turn.actor)
    turn.transcript = _transcript_of(context.stream.history, turn.memory)
    turn.memory.turns += 1
    turn.actor = replace(turn.actor, turn=turn.actor.turn or turn.memory.turns)
    return turn


def _work_for(turn: Turn, parent: Turn) -> None:
    """A child stays in its parent's conversation, so that approvals and distrust outlive its stream."""
    turn.parent, turn.started_by = parent, delegating_tool.get()
    actor = replace(parent.actor, role="subtask", parent_conversation=parent.actor.conversation)
    if turn.started_by is not None and turn.started_by.builds_agents:
        # Its name is random or the model's own choice, so it must buy no new budget or rights.
        turn.actor, turn.user_of = actor, parent.user_of
    else:
        turn.actor = replace(actor, agent=turn.actor.agent, role="subagent")
        turn.user_of = parent.user_of or parent.actor.agent


def _transcript_of(history: History, memory: Memory) -> Transcript:
    """Kept on the history, to be freed with it. Another agent's or conversation's is of no use."""
    kept: tuple[Memory, Transcript] | None = vars(history).get("_tealtiger")
    if kept is None or kept[0] is not memory:
        kept = vars(history)["_tealtiger"] = (memory, Transcript())
    return kept[1]


_memories: WeakKeyDictionary[Governor, OrderedDict[tuple[str, ...], Memory]] = WeakKeyDictionary()
_memories_lock = Lock()


def _recall(guard: Governor, actor: Actor) -> Memory:
    key = (actor.agent, actor.role, actor.session, actor.conversation)
    with _memories_lock:
        memories = _memories.setdefault(guard, OrderedDict())
        memory = memories[key] = memories.pop(key, Memory())
        if len(memories) > _CONVERSATIONS_REMEMBERED:
            memories.popitem(last=False)
    return memory
