"""Finds entries from the end of the trail backwards, and samples it, without reading all of it."""

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from tealtiger.actions import Row, read_row
from tealtiger.audit.entry import AuditEntry
from tealtiger.audit.trail import PAGE, Progress, read_lines
from tealtiger.storage import Backend

_FIELDS: dict[str, Callable[[Row], tuple[str | None, ...]]] = {
    "agent": lambda row: (row.actor.agent,),
    "tool": lambda row: (row.tool,),
    "action": lambda row: (row.action,),
    "kind": lambda row: (row.kind,),
    "code": lambda row: row.codes,
    "session": lambda row: (row.actor.session,),
    "conversation": lambda row: (row.actor.conversation,),
    "decision": lambda row: (row.decision_id, row.correlation_id),
}
_SPELLING = {"action": str.upper, "code": str.upper, "kind": str.lower, "decision": str.lower}


class Filter:
    """Keeps the entries that have every given value. An empty value asks for nothing."""

    def __init__(self, since_ms: int = 0, **values: str | None) -> None:
        self.since_ms = since_ms
        self._values = {name: _SPELLING.get(name, str)(value) for name, value in values.items() if value}
        self._needles = [msgspec.json.encode(value) for value in self._values.values()]

    def match(self, line: bytes) -> Row | None:
        # Looking for the bytes rules out most lines at a fraction of the cost of decoding them.
        for needle in self._needles:
            if needle not in line:
                return None
        row = read_row(line)
        has_values = all(value in _FIELDS[name](row) for name, value in self._values.items())
        return row if has_values and row.timestamp_ms >= self.since_ms else None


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
        start = page.start
        for position, line in reversed(lines):
            if row := wanted.match(line):
                hits.append(Hit(position, AuditEntry.from_row(row)))
                if len(hits) == limit:
                    start = position
                    break
        # Entries that an outage held up are written late, so one old entry does not end the search.
        if wanted.since_ms and all(read_row(line).timestamp_ms < wanted.since_ms for _, line in lines):
            break
    return Found(hits, range(start, stop), start > span.start)


async def follow(backend: Backend, wanted: Filter, start: int) -> AsyncIterator[Hit]:
    async for position, line in backend.follow_log(start):
        if row := wanted.match(line):
            yield Hit(position, AuditEntry.from_row(row))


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
