"""Deletes the records whose time has come. Any process does it in passing, so none needs a timer."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from string import digits

from tealtiger.storage import Key, Record
from tealtiger.store.store import Store
from tealtiger.store.tables import NEVER, REMINDERS, TABLES, Reminder, Unreadable, timed_key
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
    due = dict(islice(chain(_short_lived(store), _reminded(store)), _PAGE))
    if due:
        store.transact(partial(_expire, due))
    return len(due) == _PAGE


def _reminded(store: Store) -> Iterator[tuple[Key, Reminder]]:
    cutoff = timed_key(store.now() + 1, "")
    first = store.backend.scan(REMINDERS.name, "", 1)
    for key, record in (
        store.scan_records(REMINDERS, page_size=_PAGE) if first and first[0][0] < cutoff else ()
    ):
        if key >= cutoff:
            return
        # A table that this process has not loaded is left to the processes that use it.
        if (reminder := _reminder_in(key, record)).table in TABLES:
            yield (REMINDERS.name, key), reminder


def _short_lived(store: Store) -> Iterator[tuple[Key, Reminder]]:
    for table in [table for table in list(TABLES.values()) if table.short_lived]:
        for key, record in store.scan_records(table):
            if getattr(table.load(record)[1], "expires_at", NEVER) <= store.now():
                yield (table.name, key), Reminder(table.name, key)


def sweep_all(store: Store) -> None:
    """Two small reads, unless something is due."""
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


def _expire(due: dict[Key, Reminder], tx: Transaction) -> None:
    tx.prefetch([(reminder.table, reminder.key) for reminder in due.values()])
    for (found_in, key), reminder in due.items():
        if found_in == REMINDERS.name:
            tx.delete(REMINDERS, key)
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
            if not table.short_lived:
                tx.expire(table, reminder.key, expires_at)
            continue
        tx.delete(table, reminder.key)
        if table.on_expiry:
            table.on_expiry(tx, reminder.key, value)
    tx.replicate = False  # An expiry that a failover loses happens again.
