"""Deletes the records whose time has come. Any process does it in passing, so none needs a timer."""

import logging
from functools import partial
from itertools import islice, takewhile
from string import digits

from tealtiger.storage import Record
from tealtiger.store.store import Store
from tealtiger.store.tables import REMINDERS, TABLES, Reminder, Unreadable, timed_key
from tealtiger.store.transaction import Transaction
from tealtiger.store.writers import harmless_twice

_PAGE = 100

logger = logging.getLogger("tealtiger")


def sweep(store: Store) -> bool:
    """Do one page of what is due, and tell whether there may be more. Any process may, at any time."""
    with harmless_twice():
        # What waits in the outage file goes first, since it may settle a hold that is due.
        return store.backlog.write_filed() or _expire_page(store)


def _expire_page(store: Store) -> bool:
    """A record expires once, because its version is checked."""
    cutoff = timed_key(store.now() + 1, "")
    first = store.backend.scan(REMINDERS.name, "", 1)
    if not first or first[0][0] >= cutoff:
        return False
    records = takewhile(lambda item: item[0] < cutoff, store.scan_records(REMINDERS, page_size=_PAGE))
    reminders = ((key, _reminder_in(key, record)) for key, record in records)
    # A table that this process has not loaded is left to the processes that use it.
    due = dict(islice((item for item in reminders if item[1].table in TABLES), _PAGE))
    if due:
        store.transact(partial(_expire, due))
    return len(due) == _PAGE


def sweep_all(store: Store) -> None:
    """One small read, unless something is due."""
    if store.backlog.waiting:
        store.backlog.catch_up()
    while sweep(store):
        pass


def _reminder_in(key: str, record: Record) -> Reminder:
    """A damaged one must not stop every sweep, and its key names the same record."""
    reminder: Reminder = REMINDERS.load(record)[1]
    if isinstance(reminder, Reminder):
        return reminder
    table, _, name = key.lstrip(digits).partition("/")
    return Reminder(table, name)


def _expire(due: dict[str, Reminder], tx: Transaction) -> None:
    tx.prefetch([(reminder.table, reminder.key) for reminder in due.values()])
    for reminder_key, reminder in due.items():
        tx.delete(REMINDERS, reminder_key)
        table = TABLES[reminder.table]
        try:
            value = tx.get(table, reminder.key)
            expires_at = None if value is None else int(value.expires_at)
        except (Unreadable, AttributeError, TypeError, ValueError):
            # A slip in a user's table must not stop the rest.
            logger.error("A record in the table %r has no readable expires_at, so it is kept.", table.name)
            continue
        if expires_at is None:
            continue
        if expires_at > tx.now:
            tx.expire(table, reminder.key, expires_at)
            continue
        tx.delete(table, reminder.key)
        if table.on_expiry:
            table.on_expiry(tx, reminder.key, value)
    tx.replicate = False  # An expiry that a failover loses happens again.
