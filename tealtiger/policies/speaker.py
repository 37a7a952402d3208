from typing import ClassVar, Literal, Self

from pydantic import model_validator

from tealtiger.actions import Action, Kind, Violation
from tealtiger.policies.base import Policy
from tealtiger.policies.fields import Globs, covers, matches


class Speaker(Policy):
    """Who may take the next turn in a group chat."""

    kinds: ClassVar[tuple[Kind, ...]] = ("speaker",)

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
