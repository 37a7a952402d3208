"""One governed turn: who acts in it, for whom, and what its gates need to tell each other."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from ag2 import Context
from ag2.config import ModelConfig
from ag2.events import BaseEvent, Input, ToolCallEvent
from ag2.middleware import BaseMiddleware
from msgspec.structs import replace

from ag2_tealtiger.v1.memory import Memory
from ag2_tealtiger.v1.reply import HeldReply
from ag2_tealtiger.v1.tools import Profile
from ag2_tealtiger.v1.transcript import Transcript
from tealtiger.actions import Action, Actor, Decision, GovernanceMode, Kind
from tealtiger.governor import Governor
from tealtiger.scope import Scope

if TYPE_CHECKING:
    from ag2_tealtiger.v1.network.member import ChannelTurn

running_turn: ContextVar["Turn | None"] = ContextVar("tealtiger_turn", default=None)
delegating_tool: ContextVar[Profile | None] = ContextVar("tealtiger_tool", default=None)
"""The tool that is handing work to another agent. AG2 gives each call a task, and so a value, of its own."""


@dataclass(slots=True, eq=False)
class Turn:
    guard: Governor
    actor: Actor
    scope: Scope = field(default_factory=Scope)
    stream_id: str = ""
    agent_config: ModelConfig | None = None
    memory: Memory = field(default_factory=Memory)
    transcript: Transcript = field(default_factory=Transcript)
    channel: "ChannelTurn | None" = None

    parent: "Turn | None" = None
    started_by: Profile | None = None
    """The parent's tool that handed this turn its work, if it is one of AG2's."""
    works_for: tuple[str, ...] = ()
    bound_by: tuple[str, ...] = ()
    """Both as in `Action`."""

    admitted: list[Input] = field(default_factory=list)
    """Input that was judged before it reached the stream."""
    said: set[str] = field(default_factory=set)
    """Replies that have been judged in this turn, or that the guard wrote."""
    held: HeldReply | None = None
    """Set during a model call."""
    refusal: Decision | None = None
    """What stopped the model call, if anything."""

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

    def action(self, kind: Kind, **fields: Any) -> Action:
        return Action(kind, self.actor, works_for=self.works_for, bound_by=self.bound_by, **fields)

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
