"""Who an agent is to one guard in one chat."""

from typing import Any

from msgspec import Struct

from tealtiger.actions import Action, Actor, GovernanceMode, Kind
from tealtiger.enforcer import Enforcer
from tealtiger.policies.tools import ToolSpec


class Identity(Struct):
    """A guard that judges an agent in a chat, and who the agent is to that guard."""

    guard: Enforcer
    actor: Actor
    works_for: tuple[str, ...] = ()
    bound_by: tuple[str, ...] = ()
    outer: tuple[Actor, ...] = ()

    @property
    def enforced_names(self) -> tuple[str, ...]:
        """The agents whose policies can block it. Outside ENFORCE there are none."""
        return (self.actor.agent, *self.bound_by) if self.guard.mode is GovernanceMode.ENFORCE else ()

    def declare(self, tools: list[ToolSpec]) -> None:
        for agent in (self.actor.agent, *self.bound_by):
            self.guard.tools.declare(agent, tools)

    def action(self, kind: Kind, tool: str | None = None, payload: Any = None) -> Action:
        return Action(
            kind,
            self.actor,
            tool,
            payload,
            works_for=self.works_for,
            bound_by=self.bound_by,
            outer=self.outer,
        )
