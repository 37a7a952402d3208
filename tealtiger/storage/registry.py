"""Opens the backend that is registered for a URL's scheme."""

import re
import sys
from collections.abc import Callable
from functools import cache
from importlib.metadata import entry_points

from tealtiger.names import suggest
from tealtiger.storage.protocol import Backend, BackendMisconfigured


def open_backend(url: str, namespace: str = "default", *, create: bool = True) -> Backend:
    """Open a namespace of the store at `url`, with the backend that is registered for its scheme.

    Raises `BackendMisconfigured` for a bad URL, or for a store that does not exist if `create` is false.
    """
    # Only the scheme is ever quoted: the rest of a URL may hold a password.
    start = re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", url)
    if start is None:
        raise BackendMisconfigured("A backend URL starts with a scheme, such as sqlite:/// or redis://.")
    scheme = start[1].lower()
    return _opener(scheme, tuple(sys.path))(scheme + url[len(scheme) :], namespace, create)


@cache
def _opener(scheme: str, _searched: tuple[str, ...]) -> Callable[[str, str, bool], Backend]:
    """Cached for each `sys.path`, since finding it reads a file of every installed package."""
    registered = entry_points(group="tealtiger.backends")
    if scheme not in registered.names:
        raise BackendMisconfigured(f"Unknown backend scheme {scheme!r}. {suggest(scheme, registered.names)}")
    opener: Callable[[str, str, bool], Backend] = registered[scheme].load()
    return opener
