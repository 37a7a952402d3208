"""Writes the audit trail to a file, as JSON lines."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from tealtiger.audit.trail import Page, Progress, entry_of, missing, read_pages, unpruned
from tealtiger.storage import Backend

Export = Callable[[Iterator[Page]], Iterator[dict[str, Any]]]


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
