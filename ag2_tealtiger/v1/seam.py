"""Where the guard enters AG2: `Agent._turn_scope`, which every turn of every agent opens.

Middleware alone is not enough. Later middleware would run inside ours, and agents that AG2
builds in the middle of a turn have none. So an agent carries only a mark, and the gates are
added to each turn that is marked or that a governed turn started. Other turns pass by.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial, wraps
from itertools import chain
from typing import Any, NamedTuple
from uuid import UUID

from ag2 import Agent, AgentReply, Context, Middleware
from ag2.config import ModelConfig
from ag2.events import BaseEvent
from msgspec.structs import asdict, replace

from ag2_tealtiger.v1.content import response_of_middleware
from ag2_tealtiger.v1.hidden_calls import GovernedConfig, govern_hidden_calls
from ag2_tealtiger.v1.history import judge_history
from ag2_tealtiger.v1.internals import middleware_of
from ag2_tealtiger.v1.marks import guards_among, opening_for, sole_guard
from ag2_tealtiger.v1.model_calls import ModelGate
from ag2_tealtiger.v1.starting import start_turn
from ag2_tealtiger.v1.stream import StreamGate
from ag2_tealtiger.v1.tool_calls import ToolGate
from ag2_tealtiger.v1.turn import Turn, running_turn
from tealtiger.governor import Governor
from tealtiger.scope import Scope, current_scope

Drive = Callable[[], Awaitable[AgentReply[Any, Any]]]


class _Gates(ModelGate, ToolGate):
    """One middleware, so that both gates are the innermost."""


class _Earlier(NamedTuple):
    """What `reply.ask` takes over from the turn before it. It is kept among the context's dependencies."""

    stream_id: UUID | None = None
    scope: Scope = Scope()
    guards_of_call: tuple[Governor, ...] = ()


_open_turn: Callable[..., Any] = Agent._turn_scope


@wraps(_open_turn)
def _turn_scope(agent: Agent[Any], event: BaseEvent, *, context: Context, **options: Any) -> Any:
    earlier = context.dependencies.get(_Earlier, _Earlier())
    if earlier.stream_id != context.stream.id:  # a child is given its parent's dependencies
        earlier = _Earlier()
    guards_of_call = _guards_of_call(options) or earlier.guards_of_call
    guard = sole_guard(agent, [*guards_among(middleware_of(agent)), *guards_of_call])
    if guard is None and running_turn.get() is None:
        return _open_turn(agent, event, context=context, **options)
    named = {what: name for what, name in asdict(current_scope.get()).items() if name is not None}
    scope = replace(earlier.scope, **named)
    context.dependencies[_Earlier] = _Earlier(context.stream.id, scope, guards_of_call)
    return _open_governed_turn(guard, scope, agent, event, context, options)


def _guards_of_call(options: dict[str, Any]) -> tuple[Governor, ...]:
    for name in ("additional_plugins", "additional_middleware"):
        options[name] = tuple(options.get(name, ()))  # AG2 reads them after us, and they may be iterators
    in_plugins = map(middleware_of, options["additional_plugins"])
    return tuple(guards_among(chain(options["additional_middleware"], *in_plugins)))


@asynccontextmanager
async def _open_governed_turn(
    guard: Governor | None,
    scope: Scope,
    agent: Agent[Any],
    event: BaseEvent,
    context: Context,
    options: dict[str, Any],
) -> AsyncIterator[Drive]:
    turn = await start_turn(guard, scope, agent, context)
    event = await StreamGate(turn).admit_opening(event)  # before dynamic prompts and middleware read it
    options["additional_middleware"] += (Middleware(_Gates, turn=turn),)
    async with AsyncExitStack() as stack:
        token = opening_for.set(turn.guard)
        try:
            drive = await stack.enter_async_context(_open_turn(agent, event, context=context, **options))
        finally:
            opening_for.reset(token)
        yield partial(_drive, drive, turn, agent, context)


async def _drive(drive: Drive, turn: Turn, agent: Agent[Any], context: Context) -> AgentReply[Any, Any]:
    with turn.running(), StreamGate(turn).installed(context.stream), govern_hidden_calls(agent, context):
        await judge_history(turn, context.stream.history)
        reply = await drive()
        reply.response = await response_of_middleware(turn, reply.response)
    if turn.channel is not None:
        await turn.channel.finish(reply.body, turn.refusal, turn.refused_calls.keys())
    return reply


def _keeping_config(follow_up: Callable[..., Any]) -> Callable[..., Any]:
    """A follow-up turn is given only the client of its `config`, which need not say what it costs."""

    @wraps(follow_up)
    def start(
        reply: AgentReply[Any, Any], *parts: Any, config: ModelConfig | None = None, **more: Any
    ) -> Any:
        is_governed = config is not None and _Earlier in reply.context.dependencies
        return follow_up(reply, *parts, config=GovernedConfig(config) if is_governed else config, **more)

    return start


Agent._turn_scope = _turn_scope  # type: ignore[assignment, method-assign]
AgentReply.ask = _keeping_config(AgentReply.ask)  # type: ignore[method-assign]
AgentReply.run = _keeping_config(AgentReply.run)  # type: ignore[method-assign]
