"""Reads sqlite:///relative.db and sqlite:////absolute.db."""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from tealtiger.storage import BackendMisconfigured
from tealtiger_backends.urls import read_options

PREFIX = "sqlite:///"


class SQLiteUrl(NamedTuple):
    path: Path
    synchronous: str


def read_url(url: str) -> SQLiteUrl:
    location, _, query = url.partition("?")
    name = unquote(location.removeprefix(PREFIX))
    if not location.startswith(PREFIX) or not name:
        raise BackendMisconfigured(
            "A SQLite URL is sqlite:///relative.db, with three slashes, or sqlite:////absolute.db, with four."
        )
    if name == ":memory:":
        raise BackendMisconfigured("A SQLite URL names a file. For a store in memory, use memory://.")
    if not name.isprintable() or name != name.strip():
        raise BackendMisconfigured("The path in the SQLite URL has a control character or a stray space.")
    synchronous = read_options(query, ["synchronous"]).get("synchronous", "full").lower()
    if synchronous not in ("full", "normal"):
        raise BackendMisconfigured("The SQLite option 'synchronous' is either 'full' or 'normal'.")
    return SQLiteUrl(Path(os.path.realpath(os.path.expanduser(name))), synchronous)
