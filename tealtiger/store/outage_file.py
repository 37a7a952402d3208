"""A SQLite file on this machine, for what must outlive a process while its store is down or empty.

Its log holds the steps that wait, and its records what was last seen in the store. No method raises
for a fault of the file, since a guard goes on without one.
"""

import logging
import secrets
from collections.abc import Callable, Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from tealtiger.storage import ABSENT, Backend, BackendMisconfigured, BackendUnavailable, Batch, open_backend

T = TypeVar("T")

MAX_WAITING = 2_000_000
"""So that a long outage does not fill the disk."""
_PAGE = 1000
_SLOW_SECONDS = 1.0
_REST_SECONDS = 10.0
"""After a slow failure. A file that is locked or stalled must not delay every action."""

logger = logging.getLogger("tealtiger")


class OutageFile:
    def __init__(self, folder: str, store: str) -> None:
        """`store` tells one store from another, and holds no password."""
        name = sha256(store.encode(errors="surrogatepass")).hexdigest()[:24]
        self.path = Path(folder, f"outage-{name}.db").expanduser().absolute()
        self._backend: Backend | None = None
        self._rests_until = 0.0
        self._room = 0
        self._has_warned = False

    def close(self) -> None:
        if self._backend is not None:
            self._backend.close()

    def append(self, items: list[bytes]) -> bool:
        """Whether they are now on disk."""

        def attempt(file: Backend) -> bool:
            if self._room <= 0:  # Asked only now and then, since callers wait in line for this.
                self._room = min(_PAGE, MAX_WAITING - len(file.log_span()))
            has_room, self._room = self._room > 0, self._room - len(items)
            return has_room and _commit(file, entries=items)

        return self._try(attempt, False)

    def read(self, start: int, limit: int) -> list[tuple[int, bytes]]:
        return self._try(lambda file: file.read_log(start, limit), [])

    def trim(self, before: int) -> None:
        self._try(lambda file: file.trim_log(before), None)

    def scan(self, table: str, value_type: type[T]) -> Iterator[tuple[str, T]]:
        def read_page(file: Backend) -> list[tuple[str, T]]:
            records = file.scan(table, page[-1][0] if page else "", _PAGE)
            return [(key, msgspec.json.decode(record.value, type=value_type)) for key, record in records]

        page: list[tuple[str, T]] = []
        while page := self._try(read_page, page[:0]):
            yield from page

    def merge(self, table: str, values: Mapping[str, T], choose: Callable[[T, T], T]) -> None:
        """Write values. Where the file has one already, `choose(new, old)` gives what it keeps."""

        def attempt(file: Backend) -> bool:
            keys, expect, writes = [(table, key) for key in values], {}, {}
            for where, value, record in zip(keys, values.values(), file.get(keys), strict=True):
                if record is not None:
                    value = choose(value, msgspec.json.decode(record.value, type=type(value)))
                if (encoded := msgspec.json.encode(value)) != (record and record.value):
                    expect[where], writes[where] = record.version if record else ABSENT, encoded
            return not writes or _commit(file, expect=expect, writes=writes)

        while not self._try(attempt, True):
            pass

    def delete(self, table: str, keys: list[str], *, erase: bool = False) -> None:
        self._try(lambda file: _commit(file, writes={(table, key): None for key in keys}, erase=erase), False)

    def _try(self, work: Callable[[Backend], T], otherwise: T) -> T:
        if (began := monotonic()) < self._rests_until:
            return otherwise
        try:
            if self._backend is None:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._backend = open_backend(f"sqlite:///{quote(str(self.path))}")
            return work(self._backend)
        except (OSError, BackendUnavailable, BackendMisconfigured, msgspec.DecodeError) as error:
            self._backend = None
            if monotonic() - began > _SLOW_SECONDS:
                self._rests_until = monotonic() + _REST_SECONDS
            if not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "The outage file %s cannot be used, so what waits out an outage is kept only in memory."
                    " Set state_dir to a folder that this process can write to. The cause: %s",
                    self.path,
                    error,
                )
            return otherwise


def _commit(file: Backend, **changes: Any) -> bool:
    """No batch is sent twice, so its writer need not be remembered."""
    writer = secrets.token_urlsafe(9)
    return file.commit(Batch(writer, 1, retire=[writer], **changes)).applied
