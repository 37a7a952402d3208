"""The `tealtiger` command. It never imports AG2, and loads what is slow only where it is needed."""

import atexit
import gc
import io
import sys


def main() -> int:
    # Most of a command's time goes on imports, which leave the collector much to scan and nothing to free.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    from tealtiger.cli.app import run

    return run(sys.argv[1:])
