"""Reads every process's entries as they are written, through outages, prunings and lost data."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

from tealtiger.actions import HASH_LENGTH
from tealtiger.audit.entry import AuditEntry
from tealtiger.audit.filter import Filter
from tealtiger.audit.trail import PAGE, missing, read_lines
from tealtiger.storage import Backend, BackendUnavailable
from tealtiger.store.store import Store

_POLL_SECONDS = 0.05
_RETRY_SECONDS = 0.5
_LOOK_BACK = 100
"""So that a failover which loses the last few entries does not bring back the whole trail."""

logger = logging.getLogger("tealtiger")


class Follower:
    """It starts from the time when it is made, so that nothing slips by before the first poll."""

    def __init__(self, store: Store, wanted: Filter, after: int | None) -> None:
        if after is not None and (type(after) is not int or after < 0):
            raise ValueError(
                f"after must be an entry's position, or 0 for the whole trail, not {after!r:.40}."
            )
        self._store, self._wanted = store, wanted
        self._reader = _Reader(store.backend, after)
        self._is_out = False
        if after is None:
            with suppress(BackendUnavailable):
                self._reader.find_end()

    def poll(self) -> tuple[Iterable[AuditEntry], float]:
        """The next entries that match, and the seconds to wait before asking again."""
        try:
            page = self._reader.read()
        except BackendUnavailable as error:
            if not (self._is_out or self._store.closed):
                logger.warning("Following the trail waits for the store: %s", error)
            self._is_out = True
            return [], _RETRY_SECONDS
        self._is_out = False
        # Lazily, so that an entry which cannot be read does not lose the ones before it.
        entries = (AuditEntry.from_row(row, position) for position, _, row in self._wanted.matches(page))
        return entries, 0 if page else _POLL_SECONDS

    async def entries(self) -> AsyncIterator[AuditEntry]:
        is_instant = self._store.backend.in_process
        while not self._store.closed:
            found, pause = self.poll() if is_instant else await asyncio.to_thread(self.poll)
            for entry in found:
                yield entry
            await asyncio.sleep(pause)


class _Reader:
    """Each read begins with the last entry that it has seen, which shows whether the store still has it."""

    def __init__(self, backend: Backend, after: int | None) -> None:
        self._backend = backend
        self._after = after
        self._seen: deque[tuple[int, bytes]] = deque(maxlen=PAGE)
        """The latest positions, each with its entry's hash."""

    def find_end(self) -> int:
        span = self._backend.log_span()
        latest = span[-_LOOK_BACK:]
        self._seen.extend(_hashes(list(read_lines(self._backend, latest))))
        self._after = span.stop - 1
        return self._after

    def read(self) -> list[tuple[int, bytes]]:
        after = self.find_end() if self._after is None else self._after
        page = self._backend.read_log(max(1, after), PAGE)
        if page and page[0][0] == after:
            last = _hashes([page.pop(0)])[0]
            if not self._seen:
                self._seen.append(last)
            is_lost = last != self._seen[-1]
        else:
            is_lost = not page and after > 0 and self._backend.log_span().stop <= after
        if is_lost:
            self._go_back()
            return []
        self._seen.extend(_hashes(page))
        if page:
            if after and page[0][0] > after + 1:
                logger.warning("%s: pruned before they were followed.", missing(range(after + 1, page[0][0])))
            self._after = page[-1][0]
        return page

    def _go_back(self) -> None:
        """To the last entry that the store still shares with what was seen, or else to its first."""
        kept = set(_hashes(self._backend.read_log(self._seen[0][0], PAGE))) if self._seen else set()
        while self._seen and self._seen[-1] not in kept:
            self._seen.pop()
        self._after = self._seen[-1][0] if self._seen else 0
        logger.warning("The store has lost entries, so following goes on after position %d.", self._after)


def _hashes(page: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    return [(position, line[:HASH_LENGTH]) for position, line in page]
