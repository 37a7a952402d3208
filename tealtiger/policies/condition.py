"""A rule written as a CEL expression."""

from functools import lru_cache
from typing import Annotated, Literal

from msgspec.structs import replace
from pydantic import AfterValidator, Field

from tealtiger.actions import Action, Violation
from tealtiger.policies.base import Policy
from tealtiger.policies.expression import Expression

MAX_EXPRESSION_LENGTH = 2000
CAUSES: dict[type, str] = {
    KeyError: "It reads an argument that is missing.",
    TypeError: "It meets a value of the wrong type.",
    OverflowError: "It meets a number or a list that is too large.",
}

_compiled = lru_cache(maxsize=4096)(Expression)


def _compilable(source: str) -> str:
    _compiled(source)
    return source


class Condition(Policy):
    """Takes its action on a tool call when a CEL expression is true."""

    type: Literal["condition"] = "condition"
    when: Annotated[str, Field(min_length=1, max_length=MAX_EXPRESSION_LENGTH), AfterValidator(_compilable)]
    """An expression over `agent`, `tool` and `args`, such as `args.amount > 100`."""
    reason: Annotated[str, Field(min_length=1, max_length=500)] = "The call meets a policy's condition."
    """What the model and the audit trail are told."""

    def check(self, action: Action) -> Violation | None:
        expression = _compiled(self.when)
        try:
            result = expression.evaluate(action)
        except Exception as error:
            cause = CAUSES.get(type(error), f"It raised {type(error).__name__}.")
            # The error itself may quote the data, so only names from the expression are given.
            names = ", ".join(sorted(filter(None, expression.arguments_read)))
            return self._broken(f"{cause} It uses: {names}." if names else cause)
        if not isinstance(result, bool):
            return self._broken("Its result is not a boolean.")
        return self.violation("CONDITION_MATCHED", " ".join(self.reason.split()), 70) if result else None

    def _broken(self, cause: str) -> Violation:
        """Denies whatever the policy's action, since models choose the arguments that break it."""
        return replace(self.violation("CONDITION_ERROR", f"A condition failed. {cause}", 85), effect="deny")
