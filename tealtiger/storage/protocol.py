"""What a backend provides: versioned records, bounded counters and a log, changed by atomic batches."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

Key = tuple[str, str]
"""A table, and a key in it. A table is a plain lower-case word; a key is any Unicode text."""

ABSENT = ""
"""The version of a record that does not exist."""


class BackendUnavailable(Exception):
    """The store did not answer or could not write. A commit that raises this may still have applied."""


class BackendMisconfigured(ValueError):
    """Waiting will not help: a bad URL, a refused login, a corrupt file or a newer format."""


class Record(Struct, frozen=True, gc=False):
    """A stored value with its version."""

    value: bytes
    """The bytes that were written."""
    version: str
    """The `version` of the batch that wrote them."""


class Batch(Struct, gc=False):
    """Changes that apply together or not at all.

    A writer sends one batch at a time, with rising sequence numbers. The store remembers the last
    one that it applied for each writer, which makes a re-sent batch harmless.
    """

    writer: str
    """The id of the sender."""
    sequence: int
    """The number of this batch among its writer's."""
    expect: dict[Key, str] = {}
    """The version that each record must have."""
    writes: dict[Key, bytes | None] = {}
    """New values. None deletes."""
    adds: dict[str, int] = {}
    """Signed amounts for 64-bit counters, which start at 0 and need no space there. Adding 0 only reads."""
    limits: dict[str, int] = {}
    """The most that a counter named in `adds` may hold after its add."""
    entries: list[bytes] = []
    """Lines to append to the log, in order."""
    after: int = 0
    """A sequence number that this writer is known to have reached. A store that lost it refuses."""
    erase: bool = False
    """The values that this batch deletes or overwrites must also leave the store's files."""
    replicate: bool = False
    """Wait for replicas, on a backend that is set up to."""
    retire: list[str] = []
    """Writers that will never send again. The store forgets them."""

    @property
    def version(self) -> str:
        """The version of each record that this batch writes. It never recurs, even after a delete."""
        return f"{self.writer}.{self.sequence}"

    @property
    def changes_anything(self) -> bool:
        """False for a batch that only checks. A store need not remember that one, so it costs no write."""
        return bool(self.entries or self.writes or any(self.adds.values()) or self.retire)


class Commit(Struct, gc=False):
    """The store's answer to a batch."""

    applied: bool
    """Whether the batch has been applied, now or on an earlier try."""
    now_ms: int
    """The store's clock, in milliseconds since 1970."""
    counters: dict[str, int]
    """The current value of each counter in `adds`, whether or not the batch applied."""
    position: int = 0
    """When applied with entries: the log position of the last one. A repeat gets the same answer."""
    stale: dict[Key, Record | None] | None = None
    """When not applied: the current state of each record whose version was not the expected one."""
    repeat: bool = False
    """The writer had reached this sequence number before, so nothing was checked or changed now."""
    forgotten: bool = False
    """Not applied, because the store does not remember that the writer reached `after`."""


class Backend(Protocol):
    """One namespace of one store. It must be safe across threads and forks.

    A backend class is called as `Backend(url, namespace, create)`. Without `create`, a store that does not
    exist is an error. Methods raise only `BackendUnavailable` and `BackendMisconfigured`, and never show a
    password.
    """

    @property
    def in_process(self) -> bool:
        """True when the store lives in this process: no call can block, and nothing is shared."""

    @property
    def location(self) -> str:
        """A name for this store and namespace that is the same in every process. It has no login or
        options.
        """

    def commit(self, batch: Batch) -> Commit:
        """Check and apply a batch, atomically.

        1. If the writer has reached this sequence number, answer `repeat`. If it has not reached `after`,
           refuse with `forgotten`.
        2. If a record is not at its expected version, or a counter would pass its limit, refuse and return
           the current values.
        3. Otherwise apply the batch, remember the writer's sequence number and log position, and forget
           only the writers in `retire`.
        """

    def get(self, keys: Sequence[Key]) -> list[Record | None]:
        """Read records in the order of their keys, with None for each that does not exist."""

    def scan(self, table: str, after: str = "", limit: int = 1000) -> list[tuple[str, Record]]:
        """The records whose keys sort after `after`, in code point order, at a cost set by `limit`."""

    def counters(self, names: Sequence[str]) -> list[int]:
        """Read counters in the order of their names. One that was never added to is 0."""

    def read_log(self, start: int, limit: int) -> list[tuple[int, bytes]]:
        """Entries with their positions, from `start` on. Positions count from 1 and have no gaps."""

    def log_span(self) -> range:
        """The positions that the log holds. Its `stop` is the next position, even when it is empty."""

    def trim_log(self, before: int) -> None:
        """Drop all entries below a position, at once. The others keep their positions."""

    def close(self) -> None:
        """Release connections, threads and files."""
