"""Names the arguments whose values the trail may hold."""

from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field

from tealtiger.actions import Action, Effect
from tealtiger.policies.arguments import checked_path, steps_of
from tealtiger.policies.base import ToolPolicy
from tealtiger.policies.fields import Name
from tealtiger.policies.tools import ArgumentUse

MAX_RECORDED = 16


class RecordArguments(ToolPolicy):
    """Puts the values of these arguments in each call's entry, without PII or secrets. It never objects."""

    effects: ClassVar[tuple[Effect, ...]] = ("flag",)
    names_only: ClassVar[bool] = True

    type: Literal["record_arguments"] = "record_arguments"
    action: Effect = "flag"
    arguments: Annotated[
        tuple[Annotated[Name, AfterValidator(checked_path)], ...],
        Field(min_length=1, max_length=MAX_RECORDED),
    ]
    """Names or paths, such as `amount` or `items.*.price`."""

    def check(self, action: Action) -> None:
        return None

    def arguments_used(self) -> list[ArgumentUse]:
        return [ArgumentUse(steps_of(path)) for path in self.arguments]
