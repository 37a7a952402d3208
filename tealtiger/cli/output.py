"""Prints for the commands, and escapes what it prints. rich loads on use, since `freeze` needs none."""

import io
import json
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec
import typer

from tealtiger.display import printable

if TYPE_CHECKING:
    from tealtiger.audit.trail import Progress

_PASSWORD = re.compile(r"(?<=:/).*(?=@)|(?<=password=)[^&\s]+", re.IGNORECASE)
_COLOURS = {
    "DENY": "red",
    "REFER": "yellow",
    "MODIFY": "cyan",
    "frozen": "red",
    "out of budget": "red",
    "FAIL": "red",
}
_UNLIMITED_WIDTH = 10_000
_NARROWEST_FOLD = 20


def print_json(data: object) -> None:
    text = json.dumps(data, default=msgspec.to_builtins)
    if "NaN" in text or "Infinity" in text:  # JSON has no such numbers, and null would hide them
        text = json.dumps(json.loads(text, parse_constant=str))
    print(text)


def say(sentence: str) -> None:
    print(printable(sentence))


def tell(message: str) -> None:
    """On stderr. A usage error quotes a misplaced argument, which may be a URL with a password."""
    print(printable(_PASSWORD.sub("***", message)), file=sys.stderr)


def tell_error_as_json(message: str, exit_code: int) -> None:
    print(json.dumps({"error": _PASSWORD.sub("***", message), "exit_code": exit_code}), file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        tell(f"Warning: {warning}")


def labelled(label: str, text: str, colour_of: str = "") -> None:
    """Text is folded to the right of its label, so that no part of it can pose as a line of its own."""
    lines = [printable(text)]
    if sys.stdout.isatty():
        lines = _fold(lines[0], max(shutil.get_terminal_size().columns - len(label), _NARROWEST_FOLD))
    typer.echo(typer.style(label, fg=_COLOURS.get(colour_of)) + f"\n{' ' * len(label)}".join(lines))


def _fold(text: str, width: int) -> list[str]:
    """After a space where there is one. No character is lost, and a wide one counts double."""
    from rich.cells import chop_cells

    pieces = re.findall(rf".{{1,{width}}}$|.{{1,{width - 1}}} |.{{{width}}}", text)
    return [line for piece in pieces for line in chop_cells(piece, width)]


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], *, whole: Sequence[str] = ()) -> None:
    """Cells are folded and never cut. The columns named in `whole` stay on one line."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [Column(header, overflow="fold", no_wrap=header in whole) for header in headers]
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell), _COLOURS.get(cell, "")) for cell in row))
    # Left to write to stdout itself, rich would exit in its own way at a closed pipe.
    rendered, terminal = io.StringIO(), sys.stdout.isatty()
    Console(file=rendered, force_terminal=terminal, width=None if terminal else _UNLIMITED_WIDTH).print(table)
    print(rendered.getvalue(), end="")


@contextmanager
def progress(task: str, entries: int | None) -> Iterator["Progress | None"]:
    """A bar on stderr, when a person is there to watch it."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (*bars.Progress.get_default_columns(), bars.MofNCompleteColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        bar = display.add_task(task, total=entries)
        yield lambda done: display.advance(bar, done)


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def confirm(question: str) -> bool:
    return typer.confirm(question, err=True)


def agrees(question: str, yes: bool) -> bool:
    """For a command that removes or rejects in bulk. A script must say so, since nobody sees the question."""
    if not (yes or can_ask()):
        raise ValueError("This cannot be undone. With nobody to ask, it needs --yes.")
    return yes or confirm(question)
