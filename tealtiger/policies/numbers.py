"""Numbers as they were written, so that no comparison rounds them."""

import re
from decimal import Decimal, InvalidOperation
from typing import Any

WHOLE_FLOATS = 2**53
"""From here on, floats have no fractions and skip some integers."""
_LONGEST_INTEGER_BITS = 100_000
"""About 30,000 digits. To compare an integer with a Decimal takes quadratic time."""
_PLAIN_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
"""How JSON carries a Decimal. Spellings that a tool might read as another number are left out."""


def exact(value: Any) -> int | Decimal | None:
    """A finite number, or plain decimal text, in a form that compares exactly. None for anything else.

    The float 0.1 stands for one tenth, since that is what its author wrote.
    """
    if isinstance(value, int):
        return None if isinstance(value, bool) or value.bit_length() > _LONGEST_INTEGER_BITS else value
    if isinstance(value, float):
        value = Decimal(float.__repr__(value)) if abs(value) < WHOLE_FLOATS else Decimal.from_float(value)
    elif isinstance(value, str) and _PLAIN_DECIMAL.fullmatch(value):
        value = Decimal(value)
    return value if isinstance(value, Decimal) and value.is_finite() else None


def as_float(number: int | Decimal) -> float | None:
    """The float that stands for exactly this number, if there is one."""
    try:
        nearest = float(number)
    except (OverflowError, ValueError):
        return None
    return nearest if exact(nearest) == number else None


def read_fraction(text: str) -> float | Decimal:
    """A number in a policy file: a float, unless that would lose some of its digits."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise ValueError(f"The number {text:.40} is out of range.") from None
    nearest = as_float(number) if number.is_finite() else float(number)
    return number if nearest is None else nearest
