"""A file beside the store that holds disk space, so that a full disk can still be read and pruned.

Even a deletion must first be written to the WAL. The WAL can start over only when its pages have been
copied to the database, so the reserve also holds the room that the database needs for those.
"""

import os
from contextlib import suppress

BASE_BYTES = 256 * 1024
STEP_BYTES = 32 * 1024


class Reserve:
    def __init__(self, store_path: str) -> None:
        self._store_path = store_path
        self._path = store_path + "-reserve"

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def hold(self, extra: int = 0) -> bool:
        """Grow to the base size and `extra`, or as far as the disk allows. False if it is full."""
        wanted = BASE_BYTES + extra
        with suppress(OSError):
            if os.stat(self._path).st_size >= wanted:
                return True
        try:
            with open(self._path, "ab", buffering=0, opener=self._open) as file:
                while file.tell() < wanted:
                    file.write(os.urandom(STEP_BYTES))  # A file system may store zeros in no space.
        except PermissionError:
            pass  # A store that works for this user is not refused for a file that another one owns.
        except OSError:
            return False
        return True

    def _open(self, path: str, flags: int) -> int:
        return os.open(path, flags, os.stat(self._store_path).st_mode & 0o666)

    def release(self, keep: int = 0) -> None:
        with suppress(OSError):
            if os.stat(self._path).st_size > keep:
                os.truncate(self._path, keep)
