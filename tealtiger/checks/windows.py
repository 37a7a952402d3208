"""A sliding window of calls, on a counter, so that callers add to it without conflict.

The counter only rises. A record dates its calls, in buckets. The first call after the last bucket
has ended opens a new one, and only that call writes the record.
"""

import json
from functools import partial
from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import WINDOW_SLICES, Labels, Limit, has_labels
from tealtiger.store.tables import Table
from tealtiger.store.transaction import Step, Transaction

EXACT_CALLS = 32
"""Under a limit of at most this many calls, each is dated to the millisecond."""
_CLOCK_SLACK_MS = 1000


class RateWindow(Struct, frozen=True, array_like=True):
    buckets: tuple[tuple[int, int], ...]
    """The time by which its calls were made, in ms, and their number."""
    expires_at: int
    counted: int = 0
    """The counter's value when this was written. What it has gained since belongs to the last bucket."""
    born: str = ""
    """The version of the first write. It is in the counter's name, so no earlier window's count is seen."""


class Window:
    """One allowance, as one transaction sees it."""

    def __init__(self, limit: Limit, key: str, tx: Transaction) -> None:
        self._limit, self._key, self._tx = limit, key, tx
        self._span_ms = ceil(limit.window_seconds * 1000) + 1  # one more, because the clock rounds down
        self._stored = tx.get(WINDOWS, key)
        window = self._stored or RateWindow((), 0, 0, tx.version)
        if window.buckets:
            last_ms = window.buckets[-1][0]
            if window.expires_at != last_ms + self._span_ms or self._is_ahead(last_ms):
                window = self._redated(window)
        self._window = window
        self._counter = _counter_of(key, window)
        self._count = max(window.counted, tx.last_count(self._counter))
        self._live = [bucket for bucket in window.buckets if bucket[0] + self._span_ms > tx.now]

    def seconds_until_room(self) -> float:
        """0 if a call fits now."""
        tx, live, room = self._tx, self._live, self._limit.most
        ceiling = self._window.counted + room - sum(calls for _, calls in live)
        if (room and not live) or (self._count < ceiling and tx.has_room(self._counter, 1, ceiling)):
            return 0.0
        if not room:
            return self._span_ms / 1000
        for ends_ms, calls in reversed(self._buckets()):
            room -= calls
            if room <= 0:
                return (ends_ms + self._span_ms - tx.now) / 1000
        return 0.0

    def calls(self) -> tuple[int, int]:
        """How many it holds now, and when the oldest of them leave it."""
        self._count = max(self._window.counted, self._tx.store.backend.counters([self._counter])[0])
        buckets = self._buckets()
        return sum(calls for _, calls in buckets), buckets[0][0] + self._span_ms if buckets else 0

    def add_call(self) -> tuple[str, int]:
        """Gives what `remove_call` needs."""
        tx, counter = self._tx, self._counter
        ends_ms = self._live[-1][0] if self._live else 0
        if not self._live or ends_ms < tx.now:
            # Each call so far must be dated by the bucket that it was made in, so no other may come between.
            tx.has_room(counter, 0, self._count)
            ends_ms = self._end_of_new_bucket()
            buckets = (*self._buckets(), (ends_ms, 1))
            window = RateWindow(buckets, ends_ms + self._span_ms, self._count + 1, self._window.born)
            tx.put(WINDOWS, self._key, window)
            if self._stored is None:
                tx.expire(WINDOWS, self._key, window.expires_at)
        tx.add(counter, 1)
        return self._window.born, ends_ms

    def _end_of_new_bucket(self) -> int:
        return self._tx.now + (0 if self._limit.most <= EXACT_CALLS else self._span_ms // WINDOW_SLICES)

    def _is_ahead(self, ends_ms: int) -> bool:
        """Whether a bucket was dated by a clock that has since been put back."""
        tx = self._tx
        if ends_ms <= self._end_of_new_bucket() + _CLOCK_SLACK_MS or tx.offline:
            return False
        # It may be this process that is behind, so the store is asked the time.
        tx.now = max(tx.now, tx.store.ask().now_ms)
        return ends_ms > self._end_of_new_bucket() + _CLOCK_SLACK_MS

    def _redated(self, window: RateWindow) -> RateWindow:
        """A wrong clock, or a longer window before an edit, may have dated its buckets far ahead."""
        latest = self._end_of_new_bucket()
        buckets = tuple((min(ends_ms, latest), calls) for ends_ms, calls in window.buckets)
        window = replace(window, buckets=buckets, expires_at=buckets[-1][0] + self._span_ms)
        # Stored even if the call is refused, or else the bucket's end would move on with the clock.
        self._tx.put(WINDOWS, self._key, window)
        return window

    def _buckets(self) -> list[tuple[int, int]]:
        """The live ones, with the calls that only the counter knows of."""
        gained = self._count - self._window.counted
        return [*self._live[:-1], *((ends_ms, calls + gained) for ends_ms, calls in self._live[-1:])]


def _counter_of(key: str, window: RateWindow) -> str:
    return f"calls:{window.born}:{key}"


def remove_call(key: str, born: str, ends_ms: int, tx: Transaction) -> None:
    window = tx.fetch(WINDOWS, key)
    if window is not None and window.born == born:
        buckets = tuple((end, calls - (end == ends_ms)) for end, calls in window.buckets)
        tx.put(WINDOWS, key, replace(window, buckets=buckets))


def clear(key: str, tx: Transaction) -> None:
    if (window := tx.fetch(WINDOWS, key)) is not None:
        tx.delete(WINDOWS, key)
        _on_expiry(tx, key, window)


def _on_expiry(tx: Transaction, key: str, window: RateWindow) -> None:
    """A counter at zero takes no space."""
    counter = _counter_of(key, window)
    tx.add(counter, -tx.store.backend.counters([counter])[0])


def _on_forget(key: str, _: RateWindow, labels: Labels) -> Step | None:
    sharer = json.loads(key)[1]
    return partial(clear, key) if isinstance(sharer, dict) and has_labels(sharer.items(), labels) else None


WINDOWS = Table("rates", RateWindow, on_expiry=_on_expiry, on_forget=_on_forget)
