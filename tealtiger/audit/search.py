"""Finds entries from the end of the trail backwards, without reading all of it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from time import monotonic
from typing import NamedTuple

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
    skips: Callable[[range], bool] | None = None,
    seconds: float = float("inf"),
    progress: Progress | None = None,
) -> Found:
    """The newest `limit` matches below position `before`, or those that it finds in about so many `seconds`.

    `skips` tells of some positions, all within one page, that they hold no match.
    """
    span, deadline = backend.log_span(), monotonic() + seconds
    start = stop = span.stop if before is None else max(span.start, min(before, span.stop))
    hits: list[Hit] = []
    while start > span.start and len(hits) < limit:
        page = range(max(span.start, (start - 1) // PAGE * PAGE), start)
        start = page.start
        if skips and skips(page):
            continue
        lines = list(read_lines(backend, page, progress))
        for position, _, row in islice(wanted.matches(lines[::-1]), limit - len(hits)):
            hits.append(Hit(position, AuditEntry.from_row(row, position)))
        if len(hits) == limit:
            start = hits[-1].position
        elif wanted.is_long_before(lines):
            start = span.start
        elif monotonic() > deadline:
            break
    return Found(hits, range(start, stop), start > span.start)
