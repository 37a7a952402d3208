"""Chooses what a guard's hooks hear: each entry that the guard writes, once and in order."""

from collections.abc import Callable, Sequence
from typing import Any

from tealtiger.actions import Decision, GovernanceAction, Row, read_row
from tealtiger.audit.entry import AuditEntry
from tealtiger.cache import BoundedCache
from tealtiger.hooks.delivery import Hook
from tealtiger.store.store import Store

_QUICK_FOR_ENTRIES = 0.005
_QUICK_FOR_REFERRALS = 0.1
"""Referrals are rare, and a callback that answers one by itself needs a commit."""
_MAX_REMEMBERED = 50_000


class Events:
    def __init__(self, store: Store) -> None:
        self.hooks: list[Hook] = []
        self._store = store
        self._for_entries: list[Hook] = []
        self._for_referrals: list[Hook] = []
        self._posted: BoundedCache[str, None] = BoundedCache(_MAX_REMEMBERED)
        """A decision in an outage is posted when it is made, and not again when it is written."""

    def add(self, callback: Callable[[Any], object], *, of_referrals: bool, wait: bool) -> None:
        hook = Hook(callback, _QUICK_FOR_REFERRALS if of_referrals else _QUICK_FOR_ENTRIES, is_awaited=wait)
        (self._for_referrals if of_referrals else self._for_entries).append(hook)
        self.hooks.append(hook)
        if not (of_referrals or wait):
            self._store.on_written = self._written

    def decided(self, decision: Decision, row: Row) -> list[tuple[Hook, object]]:
        """Post a decision. Returns the hooks that it may wait for, each with its news."""
        self._post(row)
        news: list[tuple[Hook, object]] = [
            (hook, AuditEntry.from_row(row) if hook.is_awaited else None) for hook in self._for_entries
        ]
        for hook in self._for_referrals if decision.receipt else ():
            if not hook.is_awaited:
                hook.post(decision.receipt)
            news.append((hook, decision.receipt))
        return news

    def flush(self) -> None:
        for hook in self.hooks:
            hook.flush()

    def _written(self, lines: Sequence[bytes]) -> None:
        for row in map(read_row, lines):
            is_plain_ending = row.source == "budget" and row.kind.endswith("_result") and not row.codes
            is_plain_change = row.kind == "context_change" and row.action is GovernanceAction.ALLOW
            if not (is_plain_ending or is_plain_change):
                self._post(row)

    def _post(self, row: Row) -> None:
        if row.decision_id not in self._posted:
            self._posted.put(row.decision_id, None)
            for hook in self._for_entries:
                if not hook.is_awaited:
                    hook.post(AuditEntry.from_row(row))
