"""The guard's middleware, which stands at both ends of a turn's chain.

The outermost instance governs the turn as a whole: its history, its hidden model calls and its reply. The
innermost governs model calls and tool calls, as they are after all other middleware has changed them.
"""

import logging
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ag2 import Agent, Context
from ag2.events import BaseEvent, ModelMessage, ModelRequest, ModelResponse
from ag2.middleware import AgentTurn, BaseMiddleware
from ag2.utils import AGENT_CONTEXT_DEPENDENCY_KEY as AGENT_KEY

from ag2_tealtiger.names import valid_name
from ag2_tealtiger.v1.hidden_calls import governed_sampling
from ag2_tealtiger.v1.messages import judge_history, judge_response
from ag2_tealtiger.v1.model_calls import ModelCallMiddleware
from ag2_tealtiger.v1.tool_calls import ToolCallMiddleware
from ag2_tealtiger.v1.turn import Turn, TurnMiddleware, running_turn
from tealtiger.actions import GovernanceMode
from tealtiger.enforcer import Enforcer
from tealtiger.scope import Runs, Scope, current_scope

logger = logging.getLogger("tealtiger")

_REGISTERED = "_tealtiger_middleware"
"""An agent's attribute that outlasts a reset of its middleware list."""


@dataclass
class Opening:
    """A turn whose middleware AG2 is about to build, from the innermost outward."""

    turn: Turn
    context: Context
    has_innermost: bool = False


opening: ContextVar[Opening | None] = ContextVar("tealtiger_opening", default=None)


@dataclass(eq=False, repr=False)
class GuardMiddleware:
    """The middleware factory that `attach` registers and that `plugin` holds."""

    guard: Enforcer
    scope: Scope = field(default_factory=Scope)
    runs: Runs = ()

    def __call__(self, event: BaseEvent, context: Context) -> BaseMiddleware:
        now = opening.get()
        if now is None or now.context is not context or now.turn.guard is not self.guard:
            return self._outside_a_turn(event, context)
        kind = Outermost if now.has_innermost else _Innermost
        now.has_innermost = True
        return kind(event, context, turn=now.turn)

    def _outside_a_turn(self, event: BaseEvent, context: Context) -> BaseMiddleware:
        name = getattr(context.dependencies.get(AGENT_KEY), "name", None)
        if isinstance(event, ModelRequest) and not event.parts:  # how a LiveAgent opens its session
            self._refuse("TealTigerGuard governs ag2.Agent only. A LiveAgent's model calls escape it.")
        elif name is None and any(p.agents and p.action != "flag" for p in self.guard.engine.policies):
            self._refuse("The context names no agent, so policies with 'agents' cannot be applied.")
        scope = current_scope.get().updated(self.scope)
        actor = self.guard.actor("unnamed" if name is None else valid_name(name), scope)
        return _ToolsOnly(event, context, turn=Turn(self.guard, actor, has_other_middleware=True))

    def _refuse(self, problem: str) -> None:
        if self.guard.mode is GovernanceMode.ENFORCE:
            raise TypeError(problem)
        logger.warning(problem)


class Outermost(TurnMiddleware):
    async def on_turn(self, call_next: AgentTurn, event: BaseEvent, context: Context) -> ModelResponse:
        turn = self._turn
        if running_turn.get() is turn:  # the guard was given to this turn more than once
            return await call_next(event, context)
        with turn.running(), governed_sampling(context):
            if refusal := await judge_history(turn, context.stream.history):
                turn.refusal, response = refusal, ModelResponse(ModelMessage(turn.as_reply(refusal.denial)))
            else:
                try:
                    response = await judge_response(turn, await call_next(event, context))
                finally:
                    await turn.guard.finish_settling(turn.unsettled)
        if turn.channel is not None:
            await turn.channel.finish(
                response.content, turn.refusal, turn.refused_calls, turn.memory.policy_set
            )
        return response


class _Innermost(ModelCallMiddleware, ToolCallMiddleware):
    pass


class _ToolsOnly(ToolCallMiddleware):
    """For whoever calls the middleware by hand. Messages and model calls need both ends of the chain."""

    async def on_turn(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "The guard cannot govern this turn. Give the agent guard.plugin() as it is, with its middleware"
            " not wrapped in another, and start the turn with ask, run or resume."
        )

    on_llm_call = on_turn


def ours_among(middleware: Iterable[object]) -> list[GuardMiddleware]:
    return [factory for factory in middleware if isinstance(factory, GuardMiddleware)]


def registered_on(agent: Agent[Any]) -> list[GuardMiddleware]:
    return ours_among([vars(agent).get(_REGISTERED), *(entry.middleware for entry in agent.middleware)])


def sole_middleware(agent: Agent[Any], candidates: list[GuardMiddleware]) -> GuardMiddleware:
    if any(other.guard is not candidates[0].guard for other in candidates):
        raise ValueError(
            f"Agent {agent.name!r} has a guard already, and can have only one."
            " Detach the first, or give one guard all the policies."
        )
    return candidates[0]


def is_first(agent: Agent[Any], guard: Enforcer) -> bool:
    return any(ours.guard is guard for ours in ours_among(entry.middleware for entry in agent.middleware[:1]))


def put_first(agent: Agent[Any], middleware: GuardMiddleware) -> None:
    vars(agent)[_REGISTERED] = middleware
    if not is_first(agent, middleware.guard):
        # In this order, so that a turn in another thread never finds the agent without it.
        agent.insert_middleware(middleware)
        agent._middleware[1:] = [factory for factory in agent._middleware if factory is not middleware]


def take_out(agent: Agent[Any], middleware: GuardMiddleware) -> None:
    """AG2 has no public way to do this."""
    vars(agent).pop(_REGISTERED, None)
    agent._middleware[:] = [factory for factory in agent._middleware if factory is not middleware]
