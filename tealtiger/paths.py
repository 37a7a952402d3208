"""Fixes the relative paths in settings to a folder, so that they mean the same from anywhere."""

import logging
import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

_SQLITE_PATH = re.compile(r"(?<=^sqlite:///)(?!:memory:)[^?\s][^?]*", re.IGNORECASE)
_FILE_OPTION = re.compile(
    r"([?&](?:ssl_ca_certs|ssl_certfile|ssl_keyfile|passfile|sslcert|sslcrl|sslkey|sslrootcert)=)"
    r"(?!system(?:&|$))([^&]+)",
    re.IGNORECASE,
)
"""The options of Redis and PostgreSQL that name a file. To libpq, `system` is not one."""

logger = logging.getLogger("tealtiger")


def path_from(folder: Path, path: str) -> str:
    return str((folder / os.path.expanduser(path)).absolute())


def url_from(folder: Path, url: str) -> str:
    def absolute(text: str) -> str:
        path = unquote(text)
        return text if os.path.isabs(path) else quote(path_from(folder, path), errors="surrogateescape")

    url = _SQLITE_PATH.sub(lambda found: absolute(found[0]), url)
    return _FILE_OPTION.sub(lambda found: found[1] + absolute(found[2]), url)


def check_store_in_working_directory(settings_file: Path, url: str) -> None:
    """A store there holds freezes and spend that the store beside the settings file does not."""
    if not (found := _SQLITE_PATH.search(url)):
        return
    here, meant = (path_from(folder, unquote(found[0])) for folder in (Path(), settings_file.parent))
    if not _has_data(here) or os.path.realpath(here) == os.path.realpath(meant):
        return
    problem = f"{settings_file} names the store {meant}, as a relative path starts from that file's folder."
    if not _has_data(meant):
        raise ValueError(
            f"{problem} There is none, but there is one at {here}. To keep using it, write its absolute"
            " path in `backend`, or stop its processes and move it with the files beside it."
        )
    logger.warning("%s The store at %s is not used.", problem, here)


def _has_data(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0
