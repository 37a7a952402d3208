"""The policies that limit spend, totals, calls and loops."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec.structs import replace
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from tealtiger.actions import WINDOW_SLICES, Kind, Limit, Period
from tealtiger.money import MAX_TOTAL, to_nanos, to_units
from tealtiger.policies.arguments import steps_of
from tealtiger.policies.base import Policy, SharedStatePolicy, ToolPolicy, default_id, short_hash
from tealtiger.policies.fields import ANY_CASE, NOT_EMPTY, Count, Name, Seconds, covers
from tealtiger.policies.tools import NUMBERS, TEXT, ArgumentUse

Dollars = Annotated[float, Field(strict=True, ge=0, le=1e9)]
_BUILT_IN = ("all", "agent", "session", "conversation")
_LONG_WAIT = 60.0


def _as_names(per: object) -> object:
    names = [per] if isinstance(per, str) else per
    if not isinstance(names, list | tuple):
        return names
    return [name.lower() if isinstance(name, str) and name.lower() in _BUILT_IN else name for name in names]


def _sharers(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if re.search(r"[,;|+\[\]]", name):
            raise ValueError(
                f"{name!r} joins names. Give each as its own item of a list, such as [tenant, user]."
            )
        if name == "request":
            raise ValueError("A limit on each request is written max_per_request.")
    if "all" in names and len(set(names)) > 1:
        raise ValueError("'all' cannot be listed with other names.")
    return tuple(sorted(set(names)))


Per = Annotated[
    tuple[Name, ...],
    NOT_EMPTY,
    BeforeValidator(_as_names, json_schema_input_type=str | list[str]),
    AfterValidator(_sharers),
    # One name is written as it was before there were lists, so that ids and digests stay the same.
    PlainSerializer(lambda names: names[0] if len(names) == 1 else list(names)),
]


class LimitPolicy(Policy):
    """A policy that comes to some limits. One check enforces all of them, whatever they measure."""

    per: Per = ("all",)
    """Who shares one allowance: all, agent, session, conversation, a label's name, or a list of these."""
    period: Annotated[Period, ANY_CASE] | None = None
    """The count starts again with each such period in UTC."""

    def limits(self) -> list[Limit]:
        raise NotImplementedError

    def _limit(self, measure: Any, most: int, **fields: Any) -> Limit:
        agents, tools = (
            Limit.globs(self.agents, self.except_agents),
            Limit.globs(self.tool_scope, self.except_tools),
        )
        # An id that was not given changes with each edit, and the count must not.
        name = short_hash([agents, tools]) if self.id in (None, default_id(self)) else self.id
        limit = Limit(self.id or self.type, self.action, measure, most, (), self.period, 0.0, agents, tools)
        per = tuple(name for name in self.per if name != "all")
        return replace(limit, **{"per": per, "counted_as": name, **fields})


class CostLimit(LimitPolicy):
    """Caps spend, in dollars. With `agents` or `tools`, it caps the combined spend of those."""

    kinds: ClassVar[tuple[Kind, ...]] = ("model_call", "tool_call", "speaker")

    type: Literal["cost_limit"] = "cost_limit"
    max: Dollars | None = None
    """For each sharer that `per` names, in each `period`."""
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
        forms: tuple[tuple[float | None, dict[str, Any]], ...] = (
            (self.max_per_request, {"per": (), "period": None, "is_per_request": True}),
            (self.max_per_agent, {"per": ("agent",)}),
            (self.max_per_session, {"per": ("session",)}),
            (self.max_per_day, {"period": "day"}),
            (self.max, {}),
        )
        return [
            self._limit("dollars", to_nanos(most), **fields) for most, fields in forms if most is not None
        ]

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        has_short_form = {self.max_per_session, self.max_per_agent, self.max_per_day} != {None}
        if self.max is None and (self.period or self.per != ("all",)):
            raise ValueError("'per' and 'period' go with 'max'.")
        if self.max is not None and has_short_form:
            raise ValueError("Give 'max' a policy of its own. Only max_per_request can stand beside it.")
        if self.max is None and self.max_per_request is None and not has_short_form:
            raise ValueError("Give max, max_per_session, max_per_agent, max_per_request or max_per_day.")
        return self


class TotalLimit(ToolPolicy, LimitPolicy):
    """Caps the sum of an argument over tool calls, such as the amounts of refunds."""

    type: Literal["total_limit"] = "total_limit"
    argument: Name
    """Its name, or a path such as `items.*.price`."""
    max: Annotated[float, Field(strict=True, ge=0, le=MAX_TOTAL)]

    def limits(self) -> list[Limit]:
        return [self._limit("total", to_units("total", self.max), argument=self.argument)]

    def arguments_used(self) -> Iterable[ArgumentUse]:
        return [ArgumentUse(steps_of(self.argument), NUMBERS | TEXT)]

    @model_validator(mode="after")
    def _names_its_tools(self) -> Self:
        steps_of(self.argument)
        if not self.tool_scope:
            raise ValueError("Give 'tool' or 'tools'. A call that lacks the argument is denied.")
        return self


class RateLimit(ToolPolicy, LimitPolicy):
    """At most `max_calls` tool calls in any `window_seconds`, or in each `period`."""

    type: Literal["rate_limit"] = "rate_limit"
    max_calls: Count
    window_seconds: Seconds | None = None
    on_exceeded: Annotated[Literal["wait", "deny"], ANY_CASE] = "wait"
    max_wait_seconds: Seconds | None = None
    """By default, as long as a full window takes to have room, but no longer than one of a minute."""

    def limits(self) -> list[Limit]:
        # Room can return a little after a whole window, since close calls are dated together.
        longest = min(self.window_seconds or _LONG_WAIT, _LONG_WAIT) * (1 + 1 / WINDOW_SLICES) + 1
        patience = (self.max_wait_seconds or longest) if self._waits else 0.0
        return [
            self._limit("calls", self.max_calls, window_seconds=self.window_seconds or 0.0, patience=patience)
        ]

    @property
    def _waits(self) -> bool:
        return self.on_exceeded == "wait" and self.action == "deny"

    @model_validator(mode="after")
    def _wait_is_used(self) -> Self:
        if self.max_wait_seconds and (self.on_exceeded == "deny" or self.action == "refer"):
            raise ValueError("'max_wait_seconds' needs on_exceeded: wait and action: deny.")
        if self.window_seconds and self.period:
            raise ValueError("Give 'window_seconds' or 'period', not both.")
        if not (self.window_seconds or self.period or "per" in self.model_fields_set):
            raise ValueError(
                "Give 'window_seconds' or 'period'. For a count that lasts until it is reset, give 'per'."
            )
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
