"""The policies that go by names alone: of tools, and of speakers."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import model_validator

from tealtiger.actions import Action, Kind, Violation
from tealtiger.policies.base import Policy
from tealtiger.policies.fields import ANY_ORDER, Globs, ToolGlob, ToolGlobs, covers, matches


class ToolAllowlist(Policy):
    """Only the listed tools may be called."""

    names_only: ClassVar[bool] = True
    name_fields: ClassVar[dict[str, str]] = {**Policy.name_fields, "allowed": "tool"}

    type: Literal["tool_allowlist"] = "tool_allowlist"
    allowed: Annotated[tuple[ToolGlob, ...], ANY_ORDER]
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
    name_fields: ClassVar[dict[str, str]] = {**Policy.name_fields, "blocked": "tool"}

    type: Literal["tool_blocklist"] = "tool_blocklist"
    blocked: ToolGlobs

    def check(self, action: Action) -> Violation | None:
        if covers(self.blocked, action.tool):
            return self.violation("TOOL_BLOCKED", "The tool is on the blocklist.", 80)
        return None


class Speaker(Policy):
    """Who may take the next turn in a group chat."""

    kinds: ClassVar[tuple[Kind, ...]] = ("speaker",)
    name_fields: ClassVar[dict[str, str]] = {
        **Policy.name_fields,
        **dict.fromkeys(("allowed", "blocked", "after"), "agent"),
    }

    type: Literal["speaker"] = "speaker"
    allowed: Globs | None = None
    """Only these agents may speak."""
    blocked: Globs | None = None
    """These agents may not speak."""
    after: Globs | None = None
    """Apply only when one of these agents spoke last."""

    def check(self, action: Action) -> Violation | None:
        candidate, last_speaker = action.actor.agent, action.recipient
        if self.after and not covers(self.after, last_speaker):
            return None
        unlisted = self.allowed and not matches(self.allowed, candidate)
        if unlisted or (self.blocked and covers(self.blocked, candidate)):
            return self.violation("SPEAKER_NOT_ALLOWED", "The agent may not speak now.", 60)
        return None

    @model_validator(mode="after")
    def _names_someone(self) -> Self:
        if not (self.allowed or self.blocked):
            raise ValueError("Give 'allowed' or 'blocked'.")
        return self
