"""A rule written as a CEL expression."""

from functools import lru_cache
from typing import Annotated, Literal

from msgspec.structs import replace
from pydantic import AfterValidator, Field

from tealtiger.actions import Action, Violation
from tealtiger.detect import scrub
from tealtiger.policies.base import Policy
from tealtiger.policies.expression import Expression, Undecided
from tealtiger.policies.tools import ArgumentUse

MAX_EXPRESSION_LENGTH = 2000

_NO_REASON = "The call meets a policy's condition."

_compiled = lru_cache(maxsize=4096)(Expression)


@lru_cache(maxsize=4096)
def _rule_text(name: str, source: str) -> str:
    return f"The rule of {name!r} is: {scrub(' '.join(source.split()))}"


def _compilable(source: str) -> str:
    _compiled(source)
    return source


class Condition(Policy):
    """Takes its action on a tool call when a CEL expression is true."""

    type: Literal["condition"] = "condition"
    when: Annotated[str, Field(min_length=1, max_length=MAX_EXPRESSION_LENGTH), AfterValidator(_compilable)]
    """An expression over `agent`, `tool`, `args` and `labels`, such as `args.amount > 100`."""
    reason: Annotated[str, Field(min_length=1, max_length=500)] = _NO_REASON
    """What the model and the audit trail are told."""

    def arguments_used(self) -> list[ArgumentUse]:
        return [use for use in _compiled(self.when).uses if use.path]

    def check(self, action: Action) -> Violation | None:
        expression = _compiled(self.when)
        try:
            is_met = expression.is_true(action)
        except Undecided as cause:
            names = ", ".join(sorted(filter(None, expression.arguments_read)))
            uses = f" It uses: {names}." if names else ""
            return self.failure("CONDITION_ERROR", f"A condition failed. {cause}{uses}", 85)
        if not is_met:
            return None
        if self.reason != _NO_REASON:
            return self.violation("CONDITION_MATCHED", " ".join(self.reason.split()), 70)
        # The rule goes to the trail alone, since it would show a model how to get around it.
        name = self.id or self.type
        reason = f"The call meets the condition of the policy {name!r}."
        return replace(self.violation("CONDITION_MATCHED", reason, 70), advice=_rule_text(name, self.when))
