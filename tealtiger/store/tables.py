"""Typed tables of records, and the two that the store itself needs: its namespace and its reminders."""

import re
import secrets
from collections.abc import Callable
from functools import lru_cache
from hashlib import blake2b
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
from msgspec import Struct

from tealtiger.storage import ABSENT, BackendMisconfigured, Record

T = TypeVar("T")

FORMAT_VERSION = 1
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
    `on_expiry(tx, key, value)` runs in the commit that deletes an expired record.
    `on_loss(tx, key, ms)` runs for each key once the store has lost data, with when it was last seen whole.
    `restored` names the groups of fields that are put back after such a loss. The first field of each
    group is the time of its last change, which only rises.
    """

    reserved_names: ClassVar[frozenset[str]] = frozenset()

    def __init__(
        self,
        name: str,
        value_type: type[T],
        *,
        cached: bool = True,
        on_expiry: Callable[[Any, str, T], None] | None = None,
        on_loss: Callable[[Any, str, int], None] | None = None,
        restored: tuple[tuple[str, ...], ...] = (),
    ) -> None:
        if not re.fullmatch("[a-z]+", name):
            raise ValueError(f"A table's name is one word in lower case, not {name!r}.")
        if name in self.reserved_names:
            raise ValueError(f"The table name {name!r} is taken by TealTiger. Give your table another.")
        # A notebook cell or a module that runs again defines the same table anew.
        if name in TABLES and TABLES[name]._type_name != repr(value_type):
            raise ValueError(f"The table name {name!r} is taken. Give your table another.")
        self.name = name
        self.cached = cached
        self.on_expiry = on_expiry
        self.on_loss = on_loss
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


class Namespace(Struct, frozen=True):
    """Every commit checks this record, so it also holds what concerns all agents."""

    format: int
    secret: bytes = b""
    """Keys the hashes of arguments. A plain hash of an SSN is reversed by trying them all."""
    freeze: Freeze | None = None
    freeze_ms: int = 0
    reset_ms: int = 0
    """When the spend of any account was last reset."""
    key_check: str | None = None
    """Stands for the audit key. One entry hashed with another key would break the trail for good."""

    @classmethod
    def new(cls, key_check: str | None) -> "Namespace":
        return cls(FORMAT_VERSION, secrets.token_bytes(32), key_check=key_check)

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

    @property
    def identity(self) -> bytes:
        return self.secret

    def keyed_hash(self, data: bytes) -> str:
        hasher = _keyed(self.secret).copy()
        hasher.update(data)
        return hasher.hexdigest()


@lru_cache(maxsize=64)
def _keyed(secret: bytes) -> blake2b:
    return blake2b(key=secret, digest_size=16)


NAMESPACE = Table("namespace", Namespace, restored=(("freeze_ms", "freeze"), ("reset_ms",)))
NAMESPACE_KEY = "self"
REMINDERS = Table("reminders", Reminder, cached=False)
