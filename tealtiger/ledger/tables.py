"""Typed tables of records."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from tealtiger.storage import ABSENT, Record

if TYPE_CHECKING:
    from tealtiger.ledger.store import Transaction

T = TypeVar("T")

Versioned = tuple[str, Any]
MISSING: Versioned = (ABSENT, None)
TABLES: "dict[str, Table[Any]]" = {}


class Table(Generic[T]):
    """Values are shared through a cache, so they must never be changed in place.

    A table that is not `cached` is read with `tx.fetch`. Use that for large or sensitive values.
    Values with an `expires_at` (store clock, ms) are deleted some time after it, once
    `tx.expire` has been called for them. `on_expiry` runs in the commit that deletes one.
    `on_loss` runs for each key once the store has lost data, with the time when it was last seen whole.
    """

    def __init__(
        self,
        name: str,
        value_type: type[T],
        *,
        cached: bool = True,
        on_expiry: "Callable[[Transaction, str, T], None] | None" = None,
        on_loss: "Callable[[Transaction, str, int], None] | None" = None,
    ) -> None:
        self.name = name
        self.cached = cached
        self.on_expiry = on_expiry
        self.on_loss = on_loss
        self.decode = msgspec.json.Decoder(value_type).decode
        TABLES[name] = self

    def load(self, record: Record | None) -> Versioned:
        return MISSING if record is None else (record.version, self.decode(record.value))


class Reminder(msgspec.Struct, frozen=True, array_like=True):
    table: str
    key: str


REMINDERS = Table("reminders", Reminder, cached=False)


def timed_key(due_ms: int, name: str) -> str:
    """Such keys sort by time, so those that are due come first in a scan."""
    return f"{due_ms:014d}{name}"
