"""Money is whole billionths of a dollar inside, so sums are exact, and plain floats at the API."""

from decimal import Decimal

NANOS_PER_DOLLAR = 10**9
MAX_DOLLARS = 10**9  # keeps counters inside 64 bits
MAX_TOTAL = 10**12
UNITS = {"dollars": NANOS_PER_DOLLAR, "total": 10**6, "calls": 1}
"""What a limit's counter holds for one of each measure."""


def to_nanos(dollars: float) -> int:
    return round(dollars * NANOS_PER_DOLLAR)


def to_dollars(nanos: int) -> float:
    return nanos / NANOS_PER_DOLLAR


def dollar_text(nanos: int) -> str:
    """For a sentence: such as "$1,200.50", with more decimals only where they are not zero."""
    whole, rest = divmod(abs(nanos), NANOS_PER_DOLLAR)
    return f"{'-' * (nanos < 0)}${whole:,}.{f'{rest:09}'.rstrip('0'):0<2}"


def check_dollars(what: str, dollars: object) -> int:
    if isinstance(dollars, bool) or not isinstance(dollars, int | float) or not 0 <= dollars <= MAX_DOLLARS:
        raise ValueError(
            f"{what} must be a number of dollars from 0 to {MAX_DOLLARS:,}, not {dollars!r:.40}."
        )
    return to_nanos(dollars)


def to_units(measure: str, amount: object) -> int:
    """A limit's bound, as its counter holds it."""
    if measure == "dollars":
        return check_dollars("A limit", amount)
    if isinstance(amount, int | float | Decimal) and not isinstance(amount, bool):
        number = Decimal(str(amount))
        if number.is_finite() and 0 <= number <= MAX_TOTAL and (measure == "total" or number % 1 == 0):
            return int(number * UNITS[measure])
    kind = "a whole number" if measure == "calls" else "a number"
    raise ValueError(f"This limit must be {kind} from 0 to {MAX_TOTAL:,}, not {amount!r:.40}.")


def amount_text(measure: str, units: int, argument: str = "") -> str:
    """Such as "$5.00", "3 calls" or "1,000 in 'amount'"."""
    if measure == "dollars":
        return dollar_text(units)
    number = f"{(Decimal(units) / UNITS[measure]).normalize():,f}"
    return f"{number} in {argument!r}" if measure == "total" else f"{number} call{'s' * (units != 1)}"
