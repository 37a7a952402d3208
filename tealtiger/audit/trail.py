"""Reading the audit trail, a page at a time."""

import json
import os
import shutil
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, overload

import msgspec

from tealtiger.actions import Row, read_row
from tealtiger.audit.entry import AuditEntry
from tealtiger.storage import Backend

T = TypeVar("T")

PAGE = 1000
_READINGS = 3

Progress = Callable[[int], object]
"""Called now and then with the number of entries done since its last call."""


Page = list[tuple[int, bytes]]
Export = Callable[[Iterator[Page]], Iterator[dict[str, Any]]]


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


def exported(position: int, line: bytes) -> dict[str, Any]:
    """An entry's fields, with the stored line that they come from, which is what the chain covers."""
    fields = msgspec.to_builtins(entry_of(position, line))
    if not fields["labels"]:  # Exports from before there were labels must still equal their stored lines.
        del fields["labels"]
    return {**fields, "sealed": line.decode()}


def everything(pages: Iterator[Page]) -> Iterator[dict[str, Any]]:
    return (exported(position, line) for page in pages for position, line in page)


def export(backend: Backend, path: str | os.PathLike[str], select: Export, progress: Progress | None) -> int:
    def pages(span: range, gaps: list[range]) -> Iterator[Page]:
        due = span.start
        for page in filter(None, read_pages(backend, span, progress)):
            if page[-1][0] + 1 != due + len(page):
                held = {position for position, _ in page}
                first = next(at for at in range(due, span.stop) if at not in held)
                gaps.append(range(first, min(at for at in held if at > first)))
            due = page[-1][0] + 1
            yield page
        gaps.append(range(due, span.stop))

    def write(file: BinaryIO, span: range) -> tuple[int, range]:
        """Returns the number of entries, and the first positions that held none."""
        if spans and not file.seekable():
            raise ValueError(
                "The trail was pruned during the export, which is therefore short. Export again."
            )
        if spans:
            file.truncate(file.seek(0))
        spans.append(span)
        count = 0
        gaps: list[range] = []
        for fields in select(pages(span, gaps)):
            # ASCII, because some readers split lines at Unicode's own separators.
            file.write(json.dumps(fields).encode() + b"\n")
            count += 1
        return count, gaps[0]

    spans: list[range] = []
    with _replacing(Path(path)) as file:
        count, gap = unpruned(backend, partial(write, file))
    if gap:
        raise ValueError(f"{missing(gap)} from the store. The {count} that it holds were exported.")
    return count


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A failure leaves an earlier file as it was. A pipe or a device is written to, never replaced."""
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    target = path.parent.resolve(strict=True).joinpath(path.name).resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder, "draft")
        with draft.open("wb") as file:
            yield file
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
