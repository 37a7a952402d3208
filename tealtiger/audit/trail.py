"""Reading the audit trail, a page at a time."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar, overload

from tealtiger.actions import Row, read_row
from tealtiger.audit.entry import AuditEntry
from tealtiger.storage import Backend

T = TypeVar("T")

PAGE = 1000
_READINGS = 3

Progress = Callable[[int], object]
"""Called now and then with the number of entries done since its last call."""


Page = list[tuple[int, bytes]]


def read_pages(backend: Backend, span: range, progress: Progress | None = None) -> Iterator[Page]:
    start = span.start
    while start < span.stop and (page := backend.read_log(start, min(PAGE, span.stop - start))):
        start = page[-1][0] + 1
        yield page if start <= span.stop else [item for item in page if item[0] < span.stop]
        if progress:
            progress(len(page))


def read_lines(
    backend: Backend, span: range, progress: Progress | None = None
) -> Iterator[tuple[int, bytes]]:
    return chain.from_iterable(read_pages(backend, span, progress))


def readable_rows(lines: Iterable[tuple[int, bytes]]) -> Iterator[Row]:
    """Skips a damaged entry, which is for `verify` to report."""
    for _, line in lines:
        try:
            row = read_row(line)
        except ValueError:
            continue
        yield row


def unpruned(backend: Backend, read: Callable[[range], T]) -> T:
    """Read the log's span, and read it again if a pruning took entries away meanwhile."""
    for _ in range(_READINGS):
        result = read(span := backend.log_span())
        if backend.log_span().start == span.start:
            return result
    raise ValueError("The trail was pruned each time that it was being read. Try again when that has ended.")


def missing(positions: range) -> str:
    first, last = positions[0], positions[-1]
    return f"Entry {first} is missing" if first == last else f"Entries {first} to {last} are missing"


def entry_of(position: int, line: bytes) -> AuditEntry:
    return AuditEntry.from_row(read_row(line), position)


class AuditTrail(Sequence[AuditEntry]):
    """A live, read-only list of the entries in the store, oldest first."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def positions(self) -> Sequence[int]:
        """Internal: the positions of its entries in the store's log."""
        return self._backend.log_span()

    def __len__(self) -> int:
        return len(self.positions())

    @overload
    def __getitem__(self, index: int) -> AuditEntry: ...
    @overload
    def __getitem__(self, index: slice) -> list[AuditEntry]: ...
    def __getitem__(self, index: int | slice) -> AuditEntry | list[AuditEntry]:
        if isinstance(index, slice):
            return list(self._read(self.positions()[index]))
        try:
            return next(self._read([self.positions()[index]]))
        except (IndexError, StopIteration):
            raise IndexError("audit trail index out of range") from None

    def __iter__(self) -> Iterator[AuditEntry]:
        return self._read(self.positions())

    def __reversed__(self) -> Iterator[AuditEntry]:
        return self._read(self.positions()[::-1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AuditTrail | list) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        count = len(self)
        return repr(self[:]) if count <= 20 else f"[... {count - 20} earlier entries, {repr(self[-20:])[1:]}"

    def _read(self, positions: Sequence[int]) -> Iterator[AuditEntry]:
        page: dict[int, bytes] = {}
        for index, position in enumerate(positions):
            if position not in page:
                near = [other for other in positions[index : index + PAGE] if abs(other - position) < PAGE]
                page = dict(self._backend.read_log(min(near), max(near) - min(near) + 1))
            if position in page:  # unless it was pruned meanwhile
                yield entry_of(position, page[position])


class AgentTrail(AuditTrail):
    """One agent's entries, with the calls that it ran for others. It reads each line of the log once."""

    def __init__(self, backend: Backend, agent: str) -> None:
        super().__init__(backend)
        self._agent = agent
        self._found = (range(0), array("q"))

    def positions(self) -> Sequence[int]:
        span = self._backend.log_span()
        searched, found = self._found
        if span.start != searched.start or span.stop < searched.stop:
            searched, found = range(span.start, span.start), array("q")
        lines = read_lines(self._backend, range(searched.stop, span.stop))
        if new := array("q", (position for position, line in lines if self._is_own(read_row(line)))):
            found = found + new
        self._found = (span, found)
        return found

    def _is_own(self, row: Row) -> bool:
        return self._agent in (row.actor.agent, row.metadata and row.metadata.get("executor"))


def summarize(entries: Iterable[AuditEntry]) -> dict[str, Any]:
    """Calls are the tool calls that were let through. The total cost includes model calls."""
    tools: dict[str, dict[str, Any]] = {}
    total_cost = 0.0
    for entry in entries:
        total_cost += entry.cost_tracked
        allowed = entry.action_kind == "tool_call" and entry.teec.execution_outcome == "allowed"
        if entry.tool_name is not None and (allowed or entry.cost_tracked):
            tool = tools.setdefault(entry.tool_name, {"calls": 0, "cost": 0.0})
            tool["calls"] += allowed
            tool["cost"] = round(tool["cost"] + entry.cost_tracked, 9)
    return {
        "tools": tools,
        "total_cost": round(total_cost, 9),
        "total_calls": sum(t["calls"] for t in tools.values()),
    }
