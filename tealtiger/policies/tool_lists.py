from typing import Annotated, ClassVar, Literal

from tealtiger.actions import Action, Violation
from tealtiger.policies.base import Policy
from tealtiger.policies.fields import ANY_ORDER, Glob, Globs, covers, matches


class ToolAllowlist(Policy):
    """Only the listed tools may be called."""

    names_only: ClassVar[bool] = True

    type: Literal["tool_allowlist"] = "tool_allowlist"
    allowed: Annotated[tuple[Glob, ...], ANY_ORDER]
    """An empty list allows no tool."""
    allow_plumbing: bool = True
    """Let AG2's own tools, such as handoffs, through without being listed."""

    def check(self, action: Action) -> Violation | None:
        if (action.plumbing and self.allow_plumbing) or (self.allowed and matches(self.allowed, action.tool)):
            return None
        return self.violation("TOOL_NOT_ALLOWED", "The tool is not on the allowlist.", 80)


class ToolBlocklist(Policy):
    """The listed tools may not be called, even if they are AG2's own."""

    names_only: ClassVar[bool] = True

    type: Literal["tool_blocklist"] = "tool_blocklist"
    blocked: Globs

    def check(self, action: Action) -> Violation | None:
        if covers(self.blocked, action.tool):
            return self.violation("TOOL_BLOCKED", "The tool is on the blocklist.", 80)
        return None
