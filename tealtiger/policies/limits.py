"""The policies that limit spend, calls and loops."""

from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from tealtiger.actions import WINDOW_SLICES, Kind, Limit
from tealtiger.money import to_nanos
from tealtiger.policies.base import Policy, SharedStatePolicy, ToolPolicy
from tealtiger.policies.fields import ANY_CASE, Count, Seconds, covers

Dollars = Annotated[float, Field(strict=True, ge=0, le=1e9)]


class LimitPolicy(Policy):
    """A policy that comes to some limits. One check enforces all of them, whatever they measure."""

    def limits(self) -> list[Limit]:
        raise NotImplementedError


class CostLimit(LimitPolicy):
    """Caps spend, in dollars. With `agents` or `tools`, it caps the combined spend of those."""

    kinds: ClassVar[tuple[Kind, ...]] = ("model_call", "tool_call", "speaker")

    type: Literal["cost_limit"] = "cost_limit"
    max_per_session: Dollars | None = None
    max_per_agent: Dollars | None = None
    """For each agent separately."""
    max_per_request: Dollars | None = None
    """For one model call or one tool call."""
    max_per_day: Dollars | None = None
    """For each day in UTC."""

    def applies(self, kind: Kind, agent: str, tool: str | None) -> bool:
        # The speaker's model call is referred anyway, and a person should be asked once.
        return not (kind == "speaker" and self.action == "refer") and super().applies(kind, agent, tool)

    def limits(self) -> list[Limit]:
        amounts: tuple[tuple[float | None, Any, Any], ...] = (
            (self.max_per_request, "request", None),
            (self.max_per_agent, "agent", None),
            (self.max_per_session, "session", None),
            (self.max_per_day, "all", "day"),
        )
        limit = partial(
            Limit,
            self.id or self.type,
            self.action,
            "dollars",
            agents=self.agents or (),
            tools=self.tools or (),
        )
        return [
            limit(to_nanos(dollars), per, period) for dollars, per, period in amounts if dollars is not None
        ]

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if {self.max_per_session, self.max_per_agent, self.max_per_request, self.max_per_day} == {None}:
            raise ValueError("Give max_per_session, max_per_agent, max_per_request or max_per_day.")
        return self


class RateLimit(ToolPolicy, LimitPolicy):
    """At most `max_calls` tool calls in any `window_seconds`."""

    type: Literal["rate_limit"] = "rate_limit"
    max_calls: Count
    window_seconds: Seconds
    per: Annotated[Literal["all", "agent", "session"], ANY_CASE] = "all"
    """Who shares one allowance."""
    on_exceeded: Annotated[Literal["wait", "deny"], ANY_CASE] = "wait"
    max_wait_seconds: Seconds | None = None
    """By default, as long as a full window takes to have room, and one second."""

    def limits(self) -> list[Limit]:
        window = self.window_seconds
        # Room can return a little after a whole window, since close calls are dated together.
        patience = (self.max_wait_seconds or window + window / WINDOW_SLICES + 1) if self._waits else 0.0
        limit = Limit(self.id or self.type, self.action, "calls", self.max_calls, self.per, None, window)
        return [replace(limit, patience=patience)]

    @property
    def _waits(self) -> bool:
        return self.on_exceeded == "wait" and self.action == "deny"

    @model_validator(mode="after")
    def _wait_is_used(self) -> Self:
        if self.max_wait_seconds and not self._waits:
            raise ValueError("'max_wait_seconds' needs on_exceeded: wait and action: deny.")
        return self


class LoopLimit(SharedStatePolicy):
    """Stops an agent that repeats the same calls, or keeps being denied, in one conversation."""

    kinds: ClassVar[tuple[Kind, ...]] = ("tool_call", "model_call")

    type: Literal["loop_limit"] = "loop_limit"
    max_repeats: Count = 5
    """How often the same call may be made with no new call, result or message from a person in between."""
    max_denials: Count = 5
    """The turn ends after this many denied calls in a row."""
    window_seconds: Seconds = 300
    """A pause this long starts the counts again."""

    @property
    def tool_scope(self) -> None:
        """`tools` picks the calls to count, but the model call that ends the turn has no tool."""
        return None

    def applies(self, kind: Kind, agent: str, tool: str | None) -> bool:
        is_counted = kind == "model_call" or self.tools is None or covers(self.tools, tool)
        return is_counted and super().applies(kind, agent, tool)

    def watches(self, kind: Kind, agent: str, tool: str | None) -> bool:
        """A new result is progress, and so is a person's message, whichever agents the policy names."""
        return kind == "message" or (kind == "tool_result" and self.applies("tool_call", agent, tool))
