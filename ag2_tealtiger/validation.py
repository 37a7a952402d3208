"""Why a tool would refuse a call's arguments, for the model that made the call."""

from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from tealtiger.detect import scrub

_MAX_PROBLEMS = 3
_MAX_LENGTH = 200


def fault_in(validate: Callable[[Any], object], arguments: Any) -> str | None:
    try:
        validate(arguments)
    except ValidationError as error:
        return " ".join(
            scrub(f"Argument {'.'.join(map(str, each['loc']))!r}: {_problem(each)}.")[:_MAX_LENGTH]
            for each in error.errors(include_input=False)[:_MAX_PROBLEMS]
        )
    except Exception:  # A user's validator may raise anything, which need not be the call's fault.
        return None
    return None


def _problem(error: Any) -> str:
    """A user's own validator may quote the value, which must stay out of the trail."""
    is_users = error["type"] in ("value_error", "assertion_error")
    return "the tool does not accept this value" if is_users else str(error["msg"])
