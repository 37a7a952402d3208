"""The `tealtiger` command. It never imports AG2, and loads what is slow only where it is needed."""

import io
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    from tealtiger.cli.app import run

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return run(sys.argv[1:] if arguments is None else arguments)
