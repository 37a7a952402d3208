"""Reads the options of a backend URL. Errors never quote the URL: any part of it may be a password."""

from collections.abc import Sequence
from difflib import get_close_matches
from urllib.parse import unquote

from tealtiger.storage import BackendMisconfigured


def check_printable(url: str) -> None:
    if not url.isprintable():
        raise BackendMisconfigured("The backend URL holds a line break or another invisible character.")


def read_options(query: str, known: Sequence[str]) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        name = name.lower()
        if name not in known:
            nearest = get_close_matches(name, known, n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"It takes: {', '.join(known)}."
            raise BackendMisconfigured(f"The backend URL has an unknown option. {hint}")
        if name in options or not value:
            raise BackendMisconfigured(f"The backend URL must give {name!r} exactly one value.")
        options[name] = unquote(value)
    return options
