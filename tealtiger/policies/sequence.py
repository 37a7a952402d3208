"""`sequence`: which calls must, and must not, have come before a call."""

import json
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from tealtiger.policies.base import SharedStatePolicy, ToolPolicy
from tealtiger.policies.fields import ToolGlobs, covers, matches


class ToolSequence(ToolPolicy, SharedStatePolicy):
    """A tool may be called only after certain calls in its conversation, or only before them."""

    name_fields: ClassVar[dict[str, str]] = {
        **ToolPolicy.name_fields,
        **dict.fromkeys(("requires", "since", "not_after"), "tool"),
    }
    granting_fields: ClassVar[tuple[str, ...]] = (*ToolPolicy.granting_fields, "requires")

    type: Literal["sequence"] = "sequence"
    requires: ToolGlobs | None = None
    """For each of these, a call must have finished without raising."""
    since: ToolGlobs | None = None
    """That call must have started after the last call of any of these had ended."""
    not_after: ToolGlobs | None = None
    """None of these may have been started."""

    @property
    def changed_mark(self) -> str:
        return f"changed {json.dumps([self.since, self.requires])}"

    def started_mark(self, glob: str) -> str:
        return f"started {glob}"

    def finished_mark(self, glob: str) -> str:
        """It names `since`, so that a call from before an edit of that does not count."""
        return f"finished {glob} {self.changed_mark}"

    def finished_marks_of(self, tool: str | None) -> list[str]:
        return [self.finished_mark(glob) for glob in self.requires or () if matches((glob,), tool)]

    def marks_of(self, tool: str | None) -> list[str]:
        """A required tool does not count for `since`, or it would cancel itself."""
        marks = [self.started_mark(glob) for glob in self.not_after or () if covers((glob,), tool)]
        is_change = self.since and covers(self.since, tool) and not self.finished_marks_of(tool)
        return [*marks, self.changed_mark] if is_change else marks

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.since and not self.requires:
            raise ValueError("'since' needs 'requires'.")
        if not (self.requires or self.not_after):
            raise ValueError("Give 'requires' or 'not_after'.")
        for glob in self.requires or ():
            if glob in (self.not_after or ()) or glob in (self.tool_scope or ()):
                raise ValueError(f"No call could pass, since {glob!r} is both required and restricted.")
        return self
