"""Removes what is stored under some labels. Each table says which of its records those are."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

from tealtiger.actions import EVERYONE, Actor, Labels, operators_act
from tealtiger.checks.accounts import ACCOUNTS, SPENT
from tealtiger.storage import Key
from tealtiger.store.expiry import sweep_all
from tealtiger.store.store import Store
from tealtiger.store.tables import REMINDERS, TABLES, Reminder, Unreadable
from tealtiger.store.transaction import Step, Transaction

_PER_COMMIT = 100


def forget(store: Store, labels: Labels, by: str | None) -> int:
    store.backlog.flush()
    store.backlog.write_all_filed()
    sweep_all(store)  # or a dead process's hold would bring an account back
    removed: set[Key] = set()
    count = _commit_all(store, _removals(store, labels), removed)
    # A reminder has its record's key, which may hold a label.
    reminders = (each for each in store.scan(REMINDERS) if (each[1].table, each[1].key) in removed)
    _commit_all(store, (partial(_drop_reminder, *each) for each in reminders), set())
    store.forget_counters([SPENT + key for table, key in removed if table == ACCOUNTS.name])
    reason = f"What was stored under these labels was removed: {count} records."
    store.transact(
        lambda tx: tx.log(
            operators_act("audit", Actor(EVERYONE, labels=labels), "LABEL_FORGOTTEN", reason, by)
        )
    )
    return count


def _removals(store: Store, labels: Labels) -> Iterator[Step]:
    for table in [table for table in TABLES.values() if table.on_forget]:
        for key, record in store.scan_records(table):
            value = table.load(record)[1]
            if table.on_forget and value is not Unreadable and (step := table.on_forget(key, value, labels)):
                yield step


def _drop_reminder(key: str, due: Reminder, tx: Transaction) -> None:
    """A record that has been made again meanwhile must still expire."""
    if tx.fetch(TABLES[due.table], due.key) is None:
        tx.delete(REMINDERS, key)


def _commit_all(store: Store, steps: Iterable[Step], removed: set[Key]) -> int:
    def run(page: list[Step], tx: Transaction) -> list[Key]:
        for step in page:
            step(tx)
        tx.erase = True
        return [where for where, value in tx.writes.items() if value is None]

    count, steps = 0, iter(steps)
    while page := list(islice(steps, _PER_COMMIT)):
        removed.update(store.transact(partial(run, page)))
        count += len(page)
    return count
