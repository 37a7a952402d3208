"""Typed tables of records, and the two that every commit may need: the namespace and the reminders."""

import re
import secrets
from collections.abc import Callable
from hashlib import blake2b
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Labels
from tealtiger.storage import ABSENT, BackendMisconfigured, Record
from tealtiger.store.chain import ChainHasher

T = TypeVar("T")

FORMAT_VERSION = 2
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
NEVER = 10**14 - 1
"""The `expires_at` of what does not expire."""

Versioned = tuple[str, Any]
MISSING: Versioned = (ABSENT, None)
TABLES: "dict[str, Table[Any]]" = {}


class Unreadable(Exception):
    """A stored record does not have its table's type."""


class Table(Generic[T]):
    """Values are shared through a cache, so they must never be changed in place.

    A table that is not `cached` is read with `tx.fetch`. Use that for large or sensitive values.
    The records of a `short_lived` table expire with no `tx.expire`, since each sweep reads them all.
    `on_expiry(tx, key, value)` runs in the commit that deletes an expired record.
    `on_loss(tx, key, ms)` runs for each key once the store has lost data, with when it was last seen whole.
    `on_forget(key, value, labels)` gives the step that removes a record, if it is stored under those labels.
    `restored` names the groups of fields that are put back after such a loss. The first field of each
    group is the time of its last change, which only rises. A frozenset among them only grows.
    """

    reserved_names: ClassVar[str] = ""

    def __init__(
        self,
        name: str,
        value_type: type[T],
        *,
        cached: bool = True,
        short_lived: bool = False,
        on_expiry: Callable[[Any, str, T], None] | None = None,
        on_loss: Callable[[Any, str, int], None] | None = None,
        on_forget: Callable[[str, T, Labels], Callable[[Any], object] | None] | None = None,
        restored: tuple[tuple[str, ...], ...] = (),
    ) -> None:
        if not re.fullmatch("[a-z]+", name):
            raise ValueError(f"A table's name is one word in lower case, not {name!r}.")
        if re.fullmatch(self.reserved_names, name):
            raise ValueError(f"The table name {name!r} is taken by TealTiger. Give your table another.")
        # A notebook cell or a module that runs again defines the same table anew.
        if name in TABLES and TABLES[name]._type_name != repr(value_type):
            raise ValueError(f"The table name {name!r} is taken. Give your table another.")
        self.name = name
        self.value_type = value_type
        self.cached = cached
        self.short_lived = short_lived
        self.on_expiry = on_expiry
        self.on_loss = on_loss
        self.on_forget = on_forget
        self.restored = restored
        self.decode = msgspec.json.Decoder(value_type).decode
        self._type_name: str = repr(value_type)
        TABLES[name] = self

    def load(self, record: Record | None) -> Versioned:
        """A record that cannot be decoded loads as `Unreadable`, so that only its readers fail."""
        try:
            return MISSING if record is None else (record.version, self.decode(record.value))
        except msgspec.DecodeError:
            assert record is not None
            return record.version, Unreadable


class Reminder(Struct, frozen=True, array_like=True):
    """Says which record to look at, when its time in the reminder's key has come."""

    table: str
    key: str


def timed_key(due_ms: int, name: str) -> str:
    """Such keys sort by time, so those that are due come first in a scan."""
    return f"{due_ms:014d}{name}"


class Freeze(Struct, frozen=True):
    reason: str
    since_ms: int
    by: str | None = None


class Namespace(Struct, frozen=True):
    """Every commit checks this record, so it also holds what concerns all agents."""

    format: int
    secret: bytes = b""
    """Keys the hashes of arguments. A plain hash of an SSN is reversed by trying them all.

    With a `salt`, it is stored masked by the audit key, so that a copy of the store does not give it away.
    """
    freeze: Freeze | None = None
    freeze_ms: int = 0
    reset_ms: int = 0
    """When the spend of any account was last reset."""
    key_check: str | None = None
    """Stands for the audit key. One entry hashed with another key would break the trail for good."""
    salt: bytes = b""
    prunings: int = 0
    """Each one ends all hash chains, so that a pruning need not carry those of dead writers."""
    freeze_kinds: frozenset[tuple[str, ...]] = frozenset()
    kinds_ms: int = 0
    """What has been frozen besides agents, and when that last grew. Decisions look up nothing else."""
    overrides_ms: int = 0
    """When a limit was first overridden. Until then, decisions look up no override."""
    has_hidden: bool = False
    """A value has got a placeholder. From then on calls are read for them, even with no `tokenize` policy."""

    @classmethod
    def new(cls, hasher: ChainHasher) -> "Namespace":
        return cls(FORMAT_VERSION, secrets.token_bytes(32), key_check=hasher.key_check).upgraded(hasher)

    def upgraded(self, hasher: ChainHasher) -> "Namespace":
        """In this release's format. Its hashes stay the same."""
        if self.salt or not self.key_check:
            return replace(self, format=FORMAT_VERSION)
        salt = self.identity
        return replace(self, format=FORMAT_VERSION, secret=hasher.masked(self.secret, salt), salt=salt)

    @property
    def identity(self) -> bytes:
        """Tells this namespace from any other, and from one of the same name in an emptied store."""
        return self.salt or blake2b(self.secret, digest_size=16).digest()

    def refusal(self) -> BackendMisconfigured:
        """For a process that has an older format or another audit key."""
        if self.format > FORMAT_VERSION:
            return BackendMisconfigured(
                f"The store has format {self.format}, and this release reads up to {FORMAT_VERSION}."
                " Upgrade ag2-tealtiger."
            )
        remedy = "Set the one it was made with" if self.key_check else "It was made with none"
        return BackendMisconfigured(
            f"The audit_key is not this namespace's. {remedy}, or use a new namespace."
        )


def is_behind(table: Table[Any], stored: object, seen: object) -> bool:
    """Whether a record lacks something that an earlier reading of it had."""
    if isinstance(seen, Namespace) and getattr(stored, "identity", None) != seen.identity:
        return True
    return bool(newer_fields(table, stored, seen))


def newer_fields(table: Table[Any], stored: object, seen: object) -> list[str]:
    newer = (group for group in table.restored if getattr(stored, group[0], 0) < getattr(seen, group[0], 0))
    return [name for group in newer for name in group]


NAMESPACE = Table(
    "namespace",
    Namespace,
    restored=(("freeze_ms", "freeze"), ("reset_ms",), ("kinds_ms", "freeze_kinds"), ("overrides_ms",)),
)
NAMESPACE_KEY = "self"
REMINDERS = Table("reminders", Reminder, cached=False)
