"""A sliding window that processes share."""

import json
from math import ceil
from typing import TYPE_CHECKING, Annotated, Literal, Self

from msgspec.structs import replace
from pydantic import model_validator

from tealtiger.actions import Action, Violation
from tealtiger.ledger.limit_tables import RATE_WINDOWS, Bucket, RateWindow
from tealtiger.policies.base import StatefulPolicy, ToolPolicy
from tealtiger.policies.fields import ANY_CASE, Count, Seconds

if TYPE_CHECKING:
    from tealtiger.ledger.store import Transaction

EXACT_CALLS = 32
SLICES = 64
"""Past EXACT_CALLS, calls in one slice of the window share a bucket, so the record stays small."""


class RateLimit(ToolPolicy, StatefulPolicy):
    """At most `max_calls` tool calls in any `window_seconds`."""

    type: Literal["rate_limit"] = "rate_limit"
    max_calls: Count
    window_seconds: Seconds
    per: Annotated[Literal["all", "agent", "session"], ANY_CASE] = "all"
    """Who shares one allowance."""
    on_exceeded: Annotated[Literal["wait", "deny"], ANY_CASE] = "wait"
    max_wait_seconds: Seconds | None = None
    """By default, the window and one second."""

    def check_state(self, action: Action, fingerprint: str, tx: "Transaction") -> Violation | None:
        room = self.max_calls
        for latest, calls in reversed(self._live(tx.get(RATE_WINDOWS, self._key(action)), tx.now)):
            room -= calls
            if room <= 0:
                return self._exceeded(retry_after=(latest + self._span_ms - tx.now) / 1000)
        return None

    def record(self, action: Action, fingerprint: str, tx: "Transaction", passed: bool) -> None:
        if not passed:
            return
        key = self._key(action)
        window = tx.get(RATE_WINDOWS, key)
        buckets = self._with_call(self._live(window, tx.now), tx.now)
        expires_at = buckets[-1][0] + self._span_ms
        tx.put(RATE_WINDOWS, key, RateWindow(buckets, expires_at))
        if window is None:
            tx.expire(RATE_WINDOWS, key, expires_at)

    @property
    def _span_ms(self) -> int:
        """One more than the window, because the clock rounds down."""
        return ceil(self.window_seconds * 1000) + 1

    def _key(self, action: Action) -> str:
        agent = action.bound_by[0] if action.bound_by else action.actor.agent
        owner = {"all": "", "agent": agent, "session": action.actor.session}[self.per]
        return json.dumps([self.id, owner])

    def _live(self, window: RateWindow | None, now: int) -> list[Bucket]:
        oldest = now - self._span_ms
        return [bucket for bucket in window.buckets if bucket[0] > oldest] if window else []

    def _with_call(self, buckets: list[Bucket], now: int) -> tuple[Bucket, ...]:
        """A bucket lasts as long as its latest call, so merging can delay a call but never admit one."""
        latest, calls = buckets[-1] if buckets else (now, 0)
        now = max(now, latest)
        slice_ms = ceil(self._span_ms / SLICES)
        if len(buckets) >= EXACT_CALLS and latest // slice_ms == now // slice_ms:
            return (*buckets[:-1], (now, calls + 1))
        return (*buckets, (now, 1))

    def _exceeded(self, retry_after: float) -> Violation:
        reason = f"The limit is {self.max_calls} calls in {self.window_seconds:g} seconds."
        violation = self.violation("RATE_LIMIT_EXCEEDED", reason, 70)
        if not self._waits:
            return violation
        patience = self.max_wait_seconds or self.window_seconds + 1
        return replace(violation, retry_after=retry_after, patience=patience)

    @property
    def _waits(self) -> bool:
        return self.on_exceeded == "wait" and self.action == "deny"

    @model_validator(mode="after")
    def _wait_is_used(self) -> Self:
        if self.max_wait_seconds and not self._waits:
            raise ValueError("'max_wait_seconds' needs on_exceeded: wait and action: deny.")
        return self
