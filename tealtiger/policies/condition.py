"""A rule written as a CEL expression."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal

from msgspec.structs import replace
from pydantic import AfterValidator, Field

from tealtiger.actions import Action, Violation
from tealtiger.names import suggest
from tealtiger.payload import text_of
from tealtiger.policies.arguments import unwrap
from tealtiger.policies.base import Policy

MAX_EXPRESSION_LENGTH = 2000
MAX_ITEMS_TO_MAP = 1000
"""The CEL library's `map` and `filter` take quadratic time."""

VARIABLES = ("agent", "tool", "args")
TYPE_NAMES = ("bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint")
FUNCTIONS = (
    *("bytes", "double", "duration", "dyn", "int", "string", "timestamp", "type", "uint"),
    *("contains", "endsWith", "matches", "size", "startsWith"),
    *("getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear", "getFullYear", "getMonth"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
)
LOOP = re.compile(r"\.\s*(all|exists|exists_one|existsOne|map|filter)\s*\(\s*(\w+)\s*,")
ARGS = re.compile(r"\bargs\b(?:\.(\w+)\b(?!\s*\())?")


class Expression:
    def __init__(self, source: str) -> None:
        import cel

        self._program = cel.compile(source)
        loops = LOOP.findall(source)
        _check_names("variable", self._program.variables(), VARIABLES, (*TYPE_NAMES, *(n for _, n in loops)))
        _check_names("function", [name for name in self._program.functions() if name[0].isalpha()], FUNCTIONS)
        self._max_items = MAX_ITEMS_TO_MAP if any(macro in ("map", "filter") for macro, _ in loops) else None
        # Handing a value to CEL costs time even if it is never read. "" marks a use of `args` as a whole.
        self._arguments_read = set(ARGS.findall(source))

    def evaluate(self, action: Action) -> object:
        arguments = action.payload
        if "" not in self._arguments_read:
            arguments = {name: arguments[name] for name in self._arguments_read if name in arguments}
        variables = {"agent": action.actor.agent, "tool": action.tool, "args": self._plain(arguments)}
        return self._program.execute(variables)

    def _plain(self, value: Any) -> Any:
        value = unwrap(value)
        if not isinstance(value, Mapping | list):
            return value
        if self._max_items and len(value) > self._max_items:
            raise OverflowError
        if isinstance(value, Mapping):
            return {text_of(key): self._plain(item) for key, item in value.items()}
        return [self._plain(item) for item in value]


def _check_names(what: str, used: list[str], known: tuple[str, ...], also: tuple[str, ...] = ()) -> None:
    for name in used:
        if name not in known and name not in also:
            raise ValueError(f"Unknown {what} {name!r:.60}. {suggest(name, known)}")


_compiled = lru_cache(maxsize=4096)(Expression)


def _compilable(source: str) -> str:
    _compiled(source)
    return source


CAUSES: dict[type, str] = {
    KeyError: "It reads an argument that is missing.",
    TypeError: "It meets a value of the wrong type.",
    OverflowError: "It meets a number or a list that is too large.",
}


class Condition(Policy):
    """Takes its action on a tool call when a CEL expression is true."""

    type: Literal["condition"] = "condition"
    when: Annotated[str, Field(min_length=1, max_length=MAX_EXPRESSION_LENGTH), AfterValidator(_compilable)]
    """An expression over `agent`, `tool` and `args`, such as `args.amount > 100`."""
    reason: Annotated[str, Field(min_length=1, max_length=500)] = "The call meets a policy's condition."
    """What the model and the audit trail are told."""

    def check(self, action: Action) -> Violation | None:
        try:
            result = _compiled(self.when).evaluate(action)
        except Exception as error:
            return self._broken(CAUSES.get(type(error), f"It raised {type(error).__name__}."))
        if not isinstance(result, bool):
            return self._broken("Its result is not a boolean.")
        return self.violation("CONDITION_MATCHED", " ".join(self.reason.split()), 70) if result else None

    def _broken(self, cause: str) -> Violation:
        """Denies whatever the policy's action, since models choose the arguments that break it."""
        return replace(self.violation("CONDITION_ERROR", f"A condition failed. {cause}", 85), effect="deny")
