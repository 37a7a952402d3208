"""What users' stateful policies see of the store: their tables, and the transaction."""

from typing import Any, Protocol, TypeVar

from tealtiger.store import tables

T = TypeVar("T")

# A pattern, since the modules that define our tables may not be loaded yet. Each one added since format 1
# starts with "teal", so that it takes no name that users have stored records under.
_BUILT_IN = (
    "teal.*|agents|contexts|costlimits|ended|entries|exposures|holds|latest|marks|namespace|pending"
    "|quotes|rates|referrals|referred|reminders|resets|seen|slots|streaks|warned"
)


class Table(tables.Table[T]):
    """The records of a `StatefulPolicy`, under text keys. Make one for the whole module: `Table("paid",
    bool)`.

    The values may have any type that msgspec decodes. They are shared through a cache, so never change one
    in place. The name is one lower-case word. One that this package uses, which includes any that starts
    with "teal", raises `ValueError`.
    """

    reserved_names = _BUILT_IN


class Transaction(Protocol):
    """The store, as a `StatefulPolicy` reads and changes it. Changes commit with the decision's entry."""

    @property
    def now(self) -> int:
        """The store's clock, in milliseconds since 1970."""

    def get(self, table: Table[T], key: str) -> T | None:
        """Read a record, or None. If another process has changed it, the policy is run again."""

    def put(self, table: Table[T], key: str, value: T) -> None:
        """Add or replace a record."""

    def delete(self, table: Table[Any], key: str) -> None:
        """Remove a record, if it exists."""

    def expire(self, table: Table[Any], key: str, due_ms: int) -> None:
        """Have a record deleted once its `expires_at` field has passed. Give that time as `due_ms`."""

    def has_room(self, counter: str, amount: int, most: int) -> bool:
        """Whether a counter could rise by `amount` and stay within `most`. Ask it in `check_state`."""

    def add(self, counter: str, amount: int) -> None:
        """Add to a 64-bit counter, which starts at 0. Many callers can do so without conflict."""
