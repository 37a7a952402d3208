"""Where the guard enters AG2: `Agent._turn_scope`, which every turn of every agent opens.

Middleware alone is not enough. Later middleware would run inside ours, and agents that AG2
builds in the middle of a turn have none. So an agent carries only a mark, and the gates are
added to each turn that is marked or that a governed turn started. Other turns pass by.
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial, wraps
from typing import Any, NamedTuple
from uuid import UUID

from ag2 import Agent, Context, Middleware, Plugin
from ag2.events import BaseEvent
from ag2.middleware import BaseMiddleware
from msgspec.structs import asdict, replace

from ag2_tealtiger.v1.hidden_calls import govern_hidden_calls
from ag2_tealtiger.v1.history import judge_history
from ag2_tealtiger.v1.model_calls import ModelGate
from ag2_tealtiger.v1.stream import StreamGate
from ag2_tealtiger.v1.tool_calls import ToolGate
from ag2_tealtiger.v1.turn import Turn, running_turn, start_turn
from tealtiger.actions import GovernanceMode
from tealtiger.governor import Governor
from tealtiger.names import check_name
from tealtiger.scope import Scope, current_scope

logger = logging.getLogger("tealtiger")


class Mark:
    """Names an agent's guard. It stands among the agent's middleware, and does nothing there."""

    def __init__(self, guard: Governor) -> None:
        self.guard = guard

    def __call__(self, event: BaseEvent, context: Context) -> BaseMiddleware:
        if _Earlier not in context.dependencies:
            problem = "TealTigerGuard governs ag2.Agent only. A LiveAgent's model calls would escape it."
            if self.guard.mode is GovernanceMode.ENFORCE:
                raise TypeError(problem)
            logger.warning("%s Nothing that this agent does is recorded or frozen.", problem)
        return BaseMiddleware(event, context)


class _Gates(ModelGate, ToolGate):
    """One middleware, so that both gates are the innermost."""


class _Earlier(NamedTuple):
    """What `reply.ask` takes over from the turn before it."""

    stream_id: UUID | None = None
    scope: Scope = Scope()
    marks: tuple[Mark, ...] = ()


def plugin(guard: Governor) -> Plugin:
    return Plugin(middleware=[Mark(guard)])


def attach(guard: Governor, agent: Agent[Any]) -> None:
    check_name("An agent's name", agent.name)
    marks = _marks_among(agent._middleware)
    _sole_guard(agent, [*marks, Mark(guard)])
    if not marks:
        agent.add_middleware(Mark(guard))


def detach(guard: Governor, agent: Agent[Any]) -> None:
    for mark in _marks_among(agent._middleware):
        if mark.guard is guard:
            agent._middleware.remove(mark)


def _marks_among(middleware: Iterable[object]) -> list[Mark]:
    return [factory for factory in middleware if isinstance(factory, Mark)]


def _sole_guard(agent: Agent[Any], marks: list[Mark]) -> Governor:
    if any(mark.guard is not marks[0].guard for mark in marks):
        raise ValueError(
            f"Agent {agent.name!r} has a guard already, and can have only one."
            " Detach the first, or give one guard all the policies."
        )
    return marks[0].guard


_open_turn: Callable[..., Any] = Agent._turn_scope


@wraps(_open_turn)
def _turn_scope(agent: Agent[Any], event: BaseEvent, *, context: Context, **options: Any) -> Any:
    earlier = context.dependencies.get(_Earlier, _Earlier())
    if earlier.stream_id != context.stream.id:  # a child is given its parent's dependencies
        earlier = _Earlier()
    plugins = options["additional_plugins"] = tuple(options.get("additional_plugins", ()))
    marks_of_call = _marks_in(plugins) or earlier.marks
    marks = [*_marks_among(agent._middleware), *marks_of_call]
    parent = running_turn.get()
    if marks:
        guard = _sole_guard(agent, marks)
    elif parent is not None:
        guard = parent.guard
    else:
        return _open_turn(agent, event, context=context, **options)
    named = {what: name for what, name in asdict(current_scope.get()).items() if name is not None}
    scope = replace(earlier.scope, **named)
    context.dependencies[_Earlier] = _Earlier(context.stream.id, scope, marks_of_call)
    return _governed_scope(guard, scope, agent, event, context, options)


def _marks_in(plugins: Iterable[Plugin]) -> tuple[Mark, ...]:
    return tuple(mark for plugin in plugins for mark in _marks_among(plugin._middleware))


@asynccontextmanager
async def _governed_scope(
    guard: Governor,
    scope: Scope,
    agent: Agent[Any],
    event: BaseEvent,
    context: Context,
    options: dict[str, Any],
) -> AsyncIterator[Callable[[], Awaitable[Any]]]:
    turn = await start_turn(guard, scope, agent, context)
    gate = StreamGate(turn)
    # Before dynamic prompts and middleware read it.
    event = await gate.admit_opening(event)
    innermost = Middleware(_Gates, turn=turn)
    options["additional_middleware"] = (*options.get("additional_middleware", ()), innermost)
    async with _open_turn(agent, event, context=context, **options) as drive:
        yield partial(_drive, drive, turn, gate, agent, context)


async def _drive(
    drive: Callable[[], Awaitable[Any]], turn: Turn, gate: StreamGate, agent: Agent[Any], context: Context
) -> Any:
    with turn.running(), gate.installed(context.stream), govern_hidden_calls(agent, context):
        await judge_history(turn, context.stream.history)
        reply = await drive()
    if turn.channel is not None:
        await turn.channel.finish(reply.body, turn.refusal, turn.refused_calls.keys())
    return reply


Agent._turn_scope = _turn_scope  # type: ignore[assignment, method-assign]
