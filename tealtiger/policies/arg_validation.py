from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator

from tealtiger.actions import Action, Violation
from tealtiger.policies.arguments import (
    MISSING,
    WRONG_SHAPE,
    argument_values,
    checked_path,
    steps_of,
    values_at,
)
from tealtiger.policies.base import ToolPolicy
from tealtiger.policies.constraint import Constraint
from tealtiger.policies.fields import NOT_EMPTY, Name
from tealtiger.policies.parsed.code_blocks import is_block
from tealtiger.policies.tools import ArgumentUse


class ArgValidation(ToolPolicy):
    """Checks a tool's arguments."""

    type: Literal["arg_validation"] = "arg_validation"
    constraints: Annotated[dict[Annotated[Name, AfterValidator(checked_path)], Constraint], NOT_EMPTY]
    """The checks for each argument name or path."""

    def arguments_used(self) -> Iterator[ArgumentUse]:
        for path, constraint in self.constraints.items():
            yield from (ArgumentUse(steps_of(path), types) for types in constraint.types_needed())

    def check(self, action: Action) -> Violation | None:
        problems = [
            f"Argument {path!r} fails {broken}."
            for path, constraint in self.constraints.items()
            if (broken := _first_broken(constraint, path, action))
        ]
        return self.violation("ARG_VALIDATION", " ".join(sorted(problems)), 85) if problems else None


def _first_broken(constraint: Constraint, path: str, action: Action) -> str | None:
    values = argument_values(action.payload, path)
    if any(value is None for value in values) and _nulls_are_defaults(action, path):
        values = [MISSING if value is None else value for value in values]
    for value in values:
        if value is WRONG_SHAPE:
            return "because its parent has the wrong type"
        if value is MISSING:
            if constraint.required:
                return "required"
        elif broken := constraint.broken_by(value):
            return broken
    if (constraint.commands or constraint.sql) and (steps := steps_of(path))[-1] == "code":
        # The language beside the code decides what runs it.
        for block in filter(is_block, values_at(action.payload, steps[:-1])):
            if broken := constraint.broken_parse(block):
                return broken
    return None


def _nulls_are_defaults(action: Action, path: str) -> bool:
    """AG2 fills in None for an optional argument that the model left out. That is still left out."""
    return isinstance(action.proposed, dict) and all(
        value is not None for value in argument_values(action.proposed, path)
    )
