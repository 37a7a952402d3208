"""One governed turn: who acts in it, for whom, and what the parts of the adapter need to tell each other."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ag2 import Agent, Context
from ag2.config import ModelConfig
from ag2.events import BaseEvent, Input, ToolCallEvent
from ag2.middleware import BaseMiddleware
from msgspec.structs import replace

from ag2_tealtiger.names import valid_name
from ag2_tealtiger.serving import (
    caller_may_be_a_model,
    served_conversation,
    served_prompts,
    server_sends_reply,
)
from ag2_tealtiger.v1.memory import Memory, Transcript, memory_of, transcript_of
from ag2_tealtiger.v1.network.member import ChannelMember, join_channel
from ag2_tealtiger.v1.standing import keep_resumed
from ag2_tealtiger.v1.tools import ToolProfile
from tealtiger.actions import Action, Actor, Decision, GovernanceMode, Kind, Resumed
from tealtiger.checks.resumption import Claim
from tealtiger.enforcer import Enforcer, Unsettled
from tealtiger.scope import Run, Runs, Scope, inside

running_turn: ContextVar["Turn | None"] = ContextVar("tealtiger_turn", default=None)
resuming: ContextVar[Claim | None] = ContextVar("tealtiger_resuming", default=None)
"""Set for the turn that `resume` is about to start."""
delegating_tool: ContextVar[ToolProfile | None] = ContextVar("tealtiger_tool", default=None)
"""The tool that is handing work to another agent. AG2 gives each call a task, and so a value, of its own."""


@dataclass(slots=True, weakref_slot=True, eq=False)
class Turn:
    guard: Enforcer
    actor: Actor
    middleware: Any = None
    """The guard's middleware factory, which children take over."""
    scope: Scope = field(default_factory=Scope)
    stream_id: str = ""
    agent_config: ModelConfig | None = None
    memory: Memory = field(default_factory=Memory)
    transcript: Transcript = field(default_factory=Transcript)
    channel: ChannelMember | None = None
    has_other_middleware: bool = False
    runs: Runs = ()
    """Those of the request that it serves."""
    run: Run = field(default_factory=Run)
    """What was refused in this turn, and in its children."""

    parent: "Turn | None" = None
    started_by: ToolProfile | None = None
    """The parent's tool that handed this turn its work, if it is one of AG2's."""
    works_for: tuple[str, ...] = ()
    bound_by: tuple[str, ...] = ()
    outer: tuple[Actor, ...] = ()
    """All three as in `Action`."""

    opening: Resumed | None = None
    """What `resume` starts the turn with, until the first model call takes it."""
    admitted: list[Input] = field(default_factory=list)
    """Input that was judged before it reached the stream."""
    said: set[str] = field(default_factory=set)
    """Replies that have been judged in this turn, or that the guard wrote."""
    instead_of: Callable[[BaseEvent], Awaitable[list[BaseEvent]]] | None = None
    """Set during a model call. It gives what may be sent now in an event's place."""
    unsettled: Unsettled = field(default_factory=list)
    refusal: Decision | None = None
    """What stopped the model call, if anything."""
    unjudged: Decision | None = None
    """The refusal of a part of the history, which lasts only as long as an outage."""
    client_prompts: Sequence[str] = ()
    """The parts of the system prompt that a server's client wrote."""
    caller_may_be_a_model: bool = False
    server_sends_reply: bool = False
    hosted_as: str | None = None
    """The name for all that the model runs itself, if the names in its events are free text."""
    unwrapped_tools: Sequence[str] = ()
    """Those that do not pass their calls through middleware."""

    proposed: dict[str, ToolCallEvent] = field(default_factory=dict)
    """The calls of the model's last reply, by id."""
    malformed: dict[str, str] = field(default_factory=dict)
    """The arguments of those calls that are not JSON."""
    refused_calls: dict[str, Decision] = field(default_factory=dict)

    @property
    def enforcing(self) -> bool:
        return self.guard.mode is GovernanceMode.ENFORCE

    @property
    def names(self) -> tuple[str, ...]:
        """The agents whose policies apply to this turn."""
        return (self.actor.agent, *self.bound_by)

    @property
    def user(self) -> Actor:
        return replace(self.actor, agent="user", role="user")

    @property
    def policies_changed(self) -> bool:
        return self.memory.policy_set is not self.guard.policy_set

    def denies_name(self, tool: str, plumbing: bool = False) -> bool:
        """Whether a policy denies this tool by its name alone, whatever the mode."""
        return any(self.guard.engine.denies_name(agent, tool, plumbing) for agent in self.names)

    def recall(self, context: Context) -> None:
        """Take up what is remembered of the conversation under the guard's present policies and mode."""
        self.memory = memory_of(self.guard, self.actor)
        self.transcript = transcript_of(context.stream.history, self.memory)

    def remember_resumed(self, resumed: Resumed) -> None:
        keep_resumed(self.guard, self.actor, resumed)

    def action(self, kind: Kind, **fields: Any) -> Action:
        return Action(
            kind, self.actor, works_for=self.works_for, bound_by=self.bound_by, outer=self.outer, **fields
        )

    async def note(
        self, kind: str, code: str, reason: str, tool: str | None = None, *, denied: bool = False
    ) -> str:
        note = partial(self.guard.note, self.actor, kind, code, reason, denied=denied, tool=tool)
        return await self.guard.off_loop(note)

    async def refuse(self, code: str, reason: str, tool: str | None = None) -> Decision:
        """A model call that would get round a policy."""
        with self.in_scope():
            denial = await self.note("model_call", code, reason, tool, denied=True)
        refusal = self.guard.refusal_behind(denial, self.run)
        assert refusal is not None
        return refusal

    def in_scope(self) -> AbstractContextManager[None]:
        """So that its tools and children have the names that only a plugin or a stamp gave."""
        return inside(self.scope, (*self.runs, self.run))

    def as_reply(self, line: str) -> str:
        """What takes the place of a refused reply. A child's goes to a model, which needs the reason."""
        refusal = None if self.parent else self.guard.refusal_behind(line, self.run)
        return line if refusal is None else self.guard.reply_for(refusal)

    @contextmanager
    def running(self) -> Iterator[None]:
        turn, tool = running_turn.set(self), delegating_tool.set(None)
        try:
            with self.in_scope():
                yield
        finally:
            delegating_tool.reset(tool)
            running_turn.reset(turn)


class TurnMiddleware(BaseMiddleware):
    def __init__(self, event: BaseEvent, context: Context, *, turn: Turn) -> None:
        super().__init__(event, context)
        self._turn = turn


async def start_turn(
    middleware: Any, scope: Scope, agent: Agent[Any], context: Context, *, is_attached: bool
) -> Turn:
    """Works out who acts: an agent by itself, a member of a channel, or another agent's child."""
    guard, stream_id = middleware.guard, valid_name(str(context.stream.id))
    actor = guard.actor(valid_name(agent.name), scope, served_conversation() or stream_id)
    turn = Turn(guard, actor, middleware, scope, stream_id, agent.config, run=Run(guard))
    turn.caller_may_be_a_model = caller_may_be_a_model()
    turn.client_prompts, turn.server_sends_reply = served_prompts(), server_sends_reply()
    turn.channel = await join_channel(guard, actor, context)
    if claim := resuming.get():
        resuming.set(None)  # The turns that this one starts are not resumed.
        referral, turn.scope, turn.opening = claim.referral, claim.scope, claim.opening
        turn.actor = replace(referral.actor, agent=actor.agent, role=actor.role, turn=0)
        turn.works_for, turn.bound_by = referral.works_for, referral.bound_by
    elif turn.channel is not None:
        turn.actor = turn.channel.actor
    elif parent := running_turn.get():
        _work_for(turn, parent, is_attached=is_attached)
    turn.recall(context)
    turn.memory.turns += 1
    turn.actor = replace(turn.actor, turn=turn.actor.turn or turn.memory.turns)
    return turn


def _work_for(turn: Turn, parent: Turn, *, is_attached: bool) -> None:
    """A child stays in its parent's conversation, so that approvals and distrust outlive its stream."""
    turn.parent, turn.started_by = parent, delegating_tool.get()
    turn.outer = (parent.actor, *parent.outer)
    named_since = {
        what: name
        for what in ("session", "conversation", "context")
        if (name := getattr(turn.scope, what)) and name != getattr(parent.scope, what)
    }
    labels = Scope(labels=parent.actor.labels).updated(turn.scope).labels
    actor = replace(parent.actor, parent_conversation=parent.actor.conversation, labels=labels, **named_since)
    if turn.started_by is not None and turn.started_by.builds_agents:
        # Its name is random or the model's own choice, so it must buy no new budget or rights.
        turn.actor = replace(actor, role="subtask")
        turn.works_for, turn.bound_by = parent.works_for, parent.bound_by
        return
    turn.actor = replace(actor, agent=turn.actor.agent, role="subagent")
    turn.works_for = tuple(dict.fromkeys([*parent.works_for, parent.actor.agent]))
    if not is_attached:  # nobody gave it rights of its own, so it is no way round its parent's limits
        turn.bound_by = tuple(dict.fromkeys([*parent.bound_by, parent.actor.agent]))
