"""An agent carries only a mark that names its guard. `seam.py` finds the mark when a turn opens."""

import logging
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, NoReturn

from ag2 import Agent, Context, Plugin
from ag2.events import BaseEvent, ModelRequest
from ag2.middleware import BaseMiddleware
from ag2.utils import AGENT_CONTEXT_DEPENDENCY_KEY as AGENT_KEY

from ag2_tealtiger.v1.internals import middleware_of
from ag2_tealtiger.v1.tool_calls import ToolGate
from ag2_tealtiger.v1.turn import Turn
from tealtiger.actions import GovernanceMode
from tealtiger.governor import Governor
from tealtiger.names import check_name

logger = logging.getLogger("tealtiger")

opening_for: ContextVar[Governor | None] = ContextVar("tealtiger_opening", default=None)
"""The guard of the turn whose middleware AG2 is building."""


class Mark:
    """Stands among an agent's middleware. In a governed turn it is idle, since the gates do the work."""

    def __init__(self, guard: Governor) -> None:
        self.guard = guard

    def __call__(self, event: BaseEvent, context: Context) -> BaseMiddleware:
        if opening_for.get() is self.guard:
            return BaseMiddleware(event, context)
        name = getattr(context.dependencies.get(AGENT_KEY), "name", None)
        if isinstance(event, ModelRequest) and not event.parts:  # how a LiveAgent opens its session
            self._object("TealTigerGuard governs ag2.Agent only. A LiveAgent's model calls escape it.")
        elif name is None and any(policy.agents for policy in self.guard.engine.policies):
            self._object("The context names no agent, so policies with 'agents' cannot be applied.")
        return _ToolsOnly(event, context, turn=Turn(self.guard, self.guard.actor(name or "unnamed")))

    def _object(self, problem: str) -> None:
        if self.guard.mode is GovernanceMode.ENFORCE:
            raise TypeError(problem)
        logger.warning(problem)


class _ToolsOnly(ToolGate):
    """For whoever calls the middleware by hand. Messages and model calls need a whole governed turn."""

    async def on_turn(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "The guard cannot govern this turn. Give the agent guard.plugin() as it is, with its middleware"
            " not wrapped in another, and start the turn with ask, run or resume."
        )

    on_llm_call = on_turn


def plugin(guard: Governor) -> Plugin:
    return Plugin(middleware=[Mark(guard)])


def attach(guard: Governor, agent: Agent[Any]) -> None:
    check_name("An agent's name", agent.name)
    guards = guards_among(middleware_of(agent))
    sole_guard(agent, [*guards, guard])
    if not guards:
        agent.add_middleware(Mark(guard))


def detach(guard: Governor, agent: Agent[Any]) -> None:
    middleware = middleware_of(agent)
    middleware[:] = [factory for factory in middleware if guard not in guards_among([factory])]


def guards_among(middleware: Iterable[object]) -> list[Governor]:
    return [factory.guard for factory in middleware if isinstance(factory, Mark)]


def sole_guard(agent: Agent[Any], guards: list[Governor]) -> Governor | None:
    if len(set(guards)) > 1:
        raise ValueError(
            f"Agent {agent.name!r} has a guard already, and can have only one."
            " Detach the first, or give one guard all the policies."
        )
    return guards[0] if guards else None
