"""Finds entries from the end of the trail backwards, and samples it, without reading all of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from tealtiger.actions import Row, read_row
from tealtiger.audit.entry import AuditEntry
from tealtiger.audit.filter import Filter
from tealtiger.audit.trail import PAGE, Progress, read_lines
from tealtiger.storage import Backend


class Hit(NamedTuple):
    position: int
    entry: AuditEntry


@dataclass(frozen=True)
class Found:
    hits: list[Hit]
    """Newest first."""
    searched: range
    has_older: bool


def search(
    backend: Backend,
    wanted: Filter,
    limit: int,
    *,
    before: int | None = None,
    reach: int | None = None,
    progress: Progress | None = None,
) -> Found:
    """The newest `limit` matches below position `before`, among at most `reach` entries."""
    span = backend.log_span()
    start = stop = span.stop if before is None else max(span.start, min(before, span.stop))
    floor = span.start if reach is None else max(span.start, stop - reach)
    hits: list[Hit] = []
    while start > floor and len(hits) < limit:
        page = range(max(floor, start - PAGE), start)
        lines = list(read_lines(backend, page, progress))
        for position, _, row in islice(wanted.matches(lines[::-1]), limit - len(hits)):
            hits.append(Hit(position, AuditEntry.from_row(row, position)))
        start = hits[-1].position if len(hits) == limit else page.start
        if wanted.is_long_before(lines):
            break
    return Found(hits, range(start, stop), start > span.start)


def sample(backend: Backend, windows: int, size: int) -> Iterator[Row]:
    """Runs of `size` entries, spread evenly from the first entry to the last. A short trail is read whole."""
    span = backend.log_span()
    parts = [span]
    if len(span) > windows * size:
        offsets = ((len(span) - size) * number // (windows - 1) for number in range(windows))
        parts = [span[offset : offset + size] for offset in offsets]
    for part in parts:
        for _, line in read_lines(backend, part):
            yield read_row(line)
