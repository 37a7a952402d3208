from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from tealtiger.actions import Kind
from tealtiger.policies.base import Policy

Dollars = Annotated[float, Field(strict=True, ge=0, le=1e9)]


class CostLimit(Policy):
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

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if {self.max_per_session, self.max_per_agent, self.max_per_request, self.max_per_day} == {None}:
            raise ValueError("Give max_per_session, max_per_agent, max_per_request or max_per_day.")
        return self
