"""Money is whole billionths of a dollar inside, so sums are exact, and plain floats at the API."""

NANOS_PER_DOLLAR = 10**9
MAX_DOLLARS = 10**9  # keeps counters inside 64 bits


def to_nanos(dollars: float) -> int:
    return round(dollars * NANOS_PER_DOLLAR)


def to_dollars(nanos: int) -> float:
    return nanos / NANOS_PER_DOLLAR


def check_dollars(what: str, dollars: object) -> int:
    if isinstance(dollars, bool) or not isinstance(dollars, int | float) or not 0 <= dollars <= MAX_DOLLARS:
        raise ValueError(
            f"{what} must be a number of dollars from 0 to {MAX_DOLLARS:,}, not {dollars!r:.40}."
        )
    return to_nanos(dollars)
