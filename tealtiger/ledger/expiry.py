"""Deletes what has expired: the holds of dead processes, referrals, rate windows and context."""

import time
from functools import partial
from itertools import islice, takewhile

from tealtiger.ledger import limit_tables  # noqa: F401  (any process expires their tables)
from tealtiger.ledger.backlog import CommitInDoubt
from tealtiger.ledger.store import Store, Transaction
from tealtiger.ledger.tables import REMINDERS, TABLES, Reminder, timed_key
from tealtiger.review import referrals  # noqa: F401  (any process expires their tables)
from tealtiger.spend import holds  # noqa: F401  (any process expires their tables)
from tealtiger.state import tables  # noqa: F401
from tealtiger.storage import BackendUnavailable

_PAGE = 100
_INTERVAL_SECONDS = 10.0


class Sweeper:
    """Sweeps in passing, so that no process needs a thread for it."""

    def __init__(self, store: Store) -> None:
        self.next_time = 0.0
        self._store = store

    def run(self) -> None:
        self.next_time = time.monotonic() + _INTERVAL_SECONDS
        self._store.shrink_cache()
        if self._store.backlog.waiting:
            return
        try:
            if sweep(self._store):
                self.next_time = 0.0
        except CommitInDoubt as doubt:
            # Sweeping twice is harmless, and the doubt is not about the caller's own batch.
            raise BackendUnavailable(str(doubt)) from None


def sweep(store: Store) -> bool:
    """Expire one page of what is due, and tell whether there may be more.

    Any process may do this at any time. A record expires once, because its version is checked.
    """
    cutoff = timed_key(store.now() + 1, "")
    reminders = takewhile(lambda item: item[0] < cutoff, store.scan(REMINDERS, _PAGE))
    # A table that this process has not loaded is left to the processes that use it.
    due = dict(islice((item for item in reminders if item[1].table in TABLES), _PAGE))
    if due:
        store.transact(partial(_expire, due))
    return len(due) == _PAGE


def sweep_all(store: Store) -> None:
    while sweep(store):
        pass


def _expire(due: dict[str, Reminder], tx: Transaction) -> None:
    for reminder_key, reminder in due.items():
        tx.delete(REMINDERS, reminder_key)
        table = TABLES[reminder.table]
        value = tx.fetch(table, reminder.key)
        if value is None:
            continue
        if value.expires_at > tx.now:
            tx.expire(table, reminder.key, value.expires_at)
            continue
        tx.delete(table, reminder.key)
        if table.on_expiry:
            table.on_expiry(tx, reminder.key, value)
    tx.replicate = False  # An expiry that a failover loses happens again.
