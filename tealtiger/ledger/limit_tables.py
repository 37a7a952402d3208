"""What rate_limit and loop_limit keep in the store. Apart from them, so that any process can expire it."""

from msgspec import Struct

from tealtiger.ledger.tables import Table

Bucket = tuple[int, int]
"""The time of its latest call, in ms, and its number of calls."""


class RateWindow(Struct, frozen=True, array_like=True):
    buckets: tuple[Bucket, ...]
    expires_at: int


class Streak(Struct, frozen=True, array_like=True):
    repeats: dict[str, int] = {}
    """For each recent call, how often it was made since the agent last tried a new one."""
    denials: int = 0
    expires_at: int = 0


RATE_WINDOWS = Table("rates", RateWindow)
STREAKS = Table("streaks", Streak)
