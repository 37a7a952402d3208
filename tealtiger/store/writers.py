"""The store's memory of each writer: how it settles an unanswered commit, and when it ends."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct, json

from tealtiger.storage import Backend, BackendUnavailable, Batch
from tealtiger.store.tables import DAY_MS, REMINDERS, Reminder, Table, timed_key
from tealtiger.store.transaction import Transaction

REMEMBERED_MS = 30 * DAY_MS
"""For at least this long after a writer's last commit."""
RENEWAL_MS = DAY_MS


class Sent(Struct, frozen=True, array_like=True):
    """A batch without its changes: records can hold raw arguments, and this travels far."""

    writer: str
    sequence: int
    after: int
    sent_ms: int

    @classmethod
    def of(cls, tx: Transaction) -> "Sent":
        return cls(tx.writer, tx.sequence, tx.after, tx.now)


class CommitInDoubt(BackendUnavailable):
    """A batch was sent, and no answer came."""

    def __init__(self, message: str, tx: Transaction) -> None:
        super().__init__(message)
        self.sent = Sent.of(tx)


@contextmanager
def harmless_twice() -> Iterator[None]:
    """For commits in the middle of other work, which must not take a doubt about them for its own."""
    try:
        yield
    except CommitInDoubt as doubt:
        raise BackendUnavailable(str(doubt)) from None


class Lease(Struct, frozen=True, array_like=True):
    expires_at: int
    fenced: int = 0
    """The sequence number of a batch that never applied, and now never can."""


def renew_lease(tx: Transaction) -> None:
    expires_at = tx.now + REMEMBERED_MS + RENEWAL_MS
    tx.put(LEASES, tx.writer, Lease(expires_at))
    if not tx.after:
        tx.expire(LEASES, tx.writer, expires_at)


def did_apply(sent: Sent, backend: Backend) -> bool:
    """Send a marker under the lost batch's own number: at most one of the two can ever apply."""
    lease, where = Lease(sent.sent_ms + REMEMBERED_MS + RENEWAL_MS, sent.sequence), (LEASES.name, sent.writer)
    reminder = (REMINDERS.name, timed_key(lease.expires_at, "/".join(where)))
    writes = {where: json.encode(lease), reminder: json.encode(Reminder(*where))}
    if not backend.commit(Batch(sent.writer, sent.sequence, writes={**writes}, after=sent.after)).repeat:
        return False
    _, stored = LEASES.load(backend.get([where])[0])
    return stored is None or stored.fenced != sent.sequence


LEASES = Table("tealwriters", Lease, cached=False, on_expiry=lambda tx, writer, _: tx.retire.append(writer))
