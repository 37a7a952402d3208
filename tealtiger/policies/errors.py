"""Turns pydantic's findings into sentences that name the field and the way to mend it."""

import re
from collections.abc import Collection, Iterator
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from tealtiger.names import suggest

MAX_PROBLEMS_SHOWN = 5
ALSO_CALLED = {
    "action": ("effect", "decision", "verdict"),
    "allowed_values": ("enum", "choices", "values"),
    "args": ("arguments", "params", "input"),
    "condition": ("cel", "expression", "rule"),
    "cost_limit": ("budget", "cost"),
    "deny": ("block", "reject", "forbid"),
    "except_agents": ("exclude_agents", "not_agents"),
    "except_tools": ("exclude_tools", "not_tools", "except", "exclude"),
    "flag": ("warn", "log", "audit", "monitor"),
    "float": ("number", "double"),
    "id": ("name",),
    "list": ("array",),
    "dict": ("object",),
    "max": ("maximum",),
    "max_repeats": ("max_calls",),
    "min": ("minimum",),
    "pattern": ("regex",),
    "pii_block": ("pii",),
    "reason": ("message", "description"),
    "redact": ("mask",),
    "refer": ("approve", "ask", "escalate", "review"),
    "tool_call": ("input", "arguments"),
    "tool_result": ("output",),
}
"""What other tools call our names. For these, the nearest name by spelling would be the wrong advice."""


class PolicyError(ValueError):
    """A policy or a policy file cannot be used as written."""


def advise(mistyped: str, valid: Collection[str]) -> str:
    """Names the valid name that is nearest in meaning, or else in spelling."""
    meant = (name for name in valid if mistyped.lower() in ALSO_CALLED.get(name, ()))
    return suggest(next(meant, mistyped), valid)


def explain(error: ValidationError, model: type[BaseModel]) -> str:
    # A list whose items all failed is also reported as too short, which would only mislead.
    details = [detail for detail in error.errors() if not (detail["type"] == "too_short" and detail["input"])]
    missing = [detail for detail in details if detail["type"] == "missing"]
    unknown = [detail for detail in details if detail["type"] == "extra_forbidden"]
    if len(missing) == len(unknown) == 1 and missing[0]["loc"][:-1] == unknown[0]["loc"][:-1]:
        return f"{_field(unknown[0])}There is no such field. Did you mean {missing[0]['loc'][-1]!r}?"
    details.sort(key=lambda detail: detail not in unknown)
    return " ".join(_field(detail) + _problem(detail, model) for detail in details[:MAX_PROBLEMS_SHOWN])


def _field(detail: ErrorDetails) -> str:
    path = ".".join(part for part in detail["loc"] if isinstance(part, str) and part != "[key]")
    return f"Field {path!r:.120}: " if path else ""


def _problem(detail: ErrorDetails, model: type[BaseModel]) -> str:
    given = detail["input"]
    match detail["type"]:
        case "value_error":
            return str(detail["ctx"]["error"])
        case "extra_forbidden":
            return f"There is no such field. {_nearest_field(detail['loc'], model)}"
        case "literal_error" if isinstance(given, str):
            choices = re.findall(r"'(.*?)'", detail["ctx"]["expected"])
            return f"Unknown value {given!r:.60}. {advise(given, choices)}"
        case "tuple_type" | "list_type" if isinstance(given, str):
            return f"Write a list, such as {[item.strip() for item in given.split(',')]!r:.60}."
        case "tuple_type" | "list_type":
            return "Write a list."
        case "model_type" | "dict_type":
            return f"Write a mapping, not {shown(given)}."
        case "too_short":
            return "It must not be empty."
        case "missing":
            return "It is required."
    return f"{detail['msg']}, not {shown(given)}."


def shown(given: object) -> str:
    if isinstance(given, str):
        return f"the text {given!r:.60}"
    is_short = isinstance(given, float | None) or (isinstance(given, int) and given.bit_length() < 64)
    return repr(given) if is_short else f"this {type(given).__name__}"


def _nearest_field(location: tuple[int | str, ...], model: type[BaseModel]) -> str:
    *parents, name = map(str, location)
    if parents:
        model = next(_models_in(model.model_fields[parents[0]].annotation), model)
    return advise(name, model.model_fields)


def _models_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
