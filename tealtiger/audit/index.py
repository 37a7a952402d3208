"""Reads the trail once and keeps up with it, so that totals and searches need not read it again.

It lives in the operator's process, so a decision pays nothing for it.
"""

import threading
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from time import monotonic

from tealtiger.actions import Row
from tealtiger.audit.filter import Filter, words_in
from tealtiger.audit.search import Found, search
from tealtiger.audit.totals import Totals
from tealtiger.audit.trail import PAGE, Progress, read_lines, readable_rows
from tealtiger.store.store import Store
from tealtiger.store.tables import DAY_MS

_FRESHEN_SECONDS = 0.1


@dataclass(slots=True)
class _Page:
    first_ms: int
    last_ms: int
    words: bytes = b""
    """The hash of each value that a filter could ask for. A false match only costs a read."""


class TrailIndex:
    """New entries are read first, and then older and older ones. Safe across threads."""

    def __init__(self, store: Store, since_ms: float = 0, *, for_searches: bool = True) -> None:
        """Without `for_searches` it reads faster, and a search rules pages out by their times alone."""
        self._store, self.since_ms, self._for_searches = store, since_ms, for_searches
        self._lock = threading.RLock()
        self._start_again(range(0))

    def _start_again(self, span: range) -> None:
        self._first = self._floor = span.start
        self._read = range(span.stop, span.stop)
        self._last_line: list[tuple[int, bytes]] = []
        self._pages: dict[int, _Page] = {}
        self._totals = Totals()
        self.unread = len(span)

    @property
    def share_read(self) -> float:
        return len(self._read) / (len(self._read) + self.unread) if self.unread else 1.0

    def catch_up(self, seconds: float = float("inf"), progress: Progress | None = None) -> None:
        """Read for about this long, or until nothing is `unread`."""
        deadline, backend = monotonic() + seconds, self._store.backend
        with self._lock:
            span = backend.log_span()
            # After a pruning or a loss, the totals hold entries that the trail does not.
            is_lost = any(backend.read_log(line[0], 1) != [line] for line in self._last_line)
            if span.start != self._first or span.stop < self._read.stop or is_lost:
                self._start_again(span)
            while page := self._next_page(span):
                self._add(page, list(read_lines(backend, page, progress)))
                if monotonic() > deadline:
                    break
            self.unread = span.stop - self._floor - len(self._read)
            self._totals.drop_old(self._store.now())

    @contextmanager
    def totals(self) -> Iterator[Totals]:
        """They do not change inside the block. While entries are `unread`, they lack those."""
        with self._lock:
            self.catch_up(_FRESHEN_SECONDS)
            yield self._totals

    def latest(self) -> dict[str, Row]:
        with self.totals() as totals:
            return dict(totals.latest)

    def search(self, wanted: Filter, limit: int, before: int | None = None, seconds: float = 0.4) -> Found:
        """It reads only the pages that may hold a match, and stops after about this long."""
        self.catch_up(0)
        words = wanted.words if self._for_searches else []
        skips = partial(self._rules_out, wanted, [_hashes([word]) for word in words])
        return search(self._store.backend, wanted, limit, before=before, skips=skips, seconds=seconds)

    def _rules_out(self, wanted: Filter, words: list[bytes], positions: range) -> bool:
        with self._lock:
            page = self._pages.get(positions.start // PAGE)
            if page is None or positions.start < self._read.start or positions.stop > self._read.stop:
                return False
            return not (wanted.overlaps(page.first_ms, page.last_ms) and all(w in page.words for w in words))

    def _next_page(self, span: range) -> range:
        start, stop = self._read.start, self._read.stop
        newer = range(stop, min(span.stop, (stop // PAGE + 1) * PAGE))
        return newer or range(max(self._floor, (start - 1) // PAGE * PAGE), start)

    def _add(self, positions: range, lines: list[tuple[int, bytes]]) -> None:
        are_newer = positions.start == self._read.stop
        self._read = range(min(positions.start, self._read.start), max(positions.stop, self._read.stop))
        if are_newer or not self._last_line:
            self._last_line = lines[-1:]
        if not (rows := list(readable_rows(lines))):
            return
        times = [row.timestamp_ms for row in rows]
        page = self._pages.setdefault(positions.start // PAGE, _Page(times[0], times[0]))
        page.first_ms, page.last_ms = min(page.first_ms, *times), max(page.last_ms, *times)
        if self._for_searches:
            page.words += _hashes(words_in(rows))
        if page.last_ms < self.since_ms - DAY_MS:  # An outage has entries written late.
            self._floor = self._read.start
        if rows := [row for row in rows if row.timestamp_ms >= self.since_ms]:
            self._totals.add(rows, self._store.now(), are_newer=are_newer)


def _hashes(words: Iterable[str]) -> bytes:
    return array("q", map(hash, words)).tobytes()
