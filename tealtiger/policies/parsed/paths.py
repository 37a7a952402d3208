"""`within`: whether a path leads into one of some folders. The only check that reads the file system."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import PurePath

from tealtiger.policies.parsed import Refused, check_size

MAX_LENGTH = 4096
MAX_PARTS = 128

# U+FFFD and the escape of a surrogate stand for bytes that were not UTF-8, so the real name is not known.
_NOT_A_PATH = re.compile(
    r"[\x00-\x1f\ufffd]|\\udc[89a-f][0-9a-f]|^\s*(?:file:|[a-z][\w+.:-]+://|$)", re.IGNORECASE
)
_CLEANUPS: tuple[Callable[[str], str], ...] = (
    str.strip,
    lambda path: path.replace("\\", "/"),
    os.path.expandvars,
    os.path.expanduser,
    os.path.normpath,
)
"""What tools do to a path before they open it. It must stay inside with or without each."""


def check(path: str, folders: Sequence[str], relative_to: str | None) -> None:
    check_size(path, MAX_LENGTH)
    if path.count("/") + path.count("\\") > MAX_PARTS:
        raise Refused(f"it has more than {MAX_PARTS} parts")
    if _NOT_A_PATH.search(path):
        raise Refused("it is empty, is a URL or holds a control character")
    readings = {path}
    for clean in _CLEANUPS:
        readings |= set(map(clean, readings))
    roots = [_real(os.path.expanduser(folder)) for folder in folders]
    for reading in sorted(readings):
        root = _root_of(os.path.join(os.path.expanduser(relative_to or ""), reading), roots)
        if relative_to is None and not os.path.isabs(reading):
            _root_of(os.path.join(root, reading), roots)  # The tool may start from the folder instead.


def _root_of(path: str, roots: Sequence[PurePath]) -> PurePath:
    real = _real(path)
    for root in roots:
        if real.is_relative_to(root):
            return root
    raise Refused("it leads outside the allowed folders")


def _real(path: str) -> PurePath:
    """Only a missing part is taken as written. After any other error, realpath would overlook links."""
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            return PurePath(os.path.realpath(path, strict=True))
        real = os.path.realpath(path)
        with suppress(FileNotFoundError, NotADirectoryError):
            real = os.path.realpath(real, strict=True)
    except (OSError, RecursionError):
        raise Refused("it cannot be followed to its end") from None
    return PurePath(real)
