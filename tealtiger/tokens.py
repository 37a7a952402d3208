"""Counts tokens with tiktoken, which downloads its encoding on first use and so may be out of reach."""

import logging
import string
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, repeat
from operator import is_
from time import monotonic
from typing import TYPE_CHECKING

from tealtiger.cache import BoundedCache
from tealtiger.forks import ForkAware, new_lock, no_fork

if TYPE_CHECKING:
    from tiktoken import Encoding

ENCODING = "o200k_base"
_LOAD_SECONDS = 3.0
# tiktoken's time grows faster than the length of one unbroken word.
_PIECE = 20_000
_CHEAP_TO_A = bytes.maketrans((string.ascii_lowercase + " ").encode(), b"a" * 27)

_counts: BoundedCache[int, int] = BoundedCache(100_000)

logger = logging.getLogger("tealtiger")


def count_tokens(text: str) -> int:
    """Remembered by hash, so that a history is not tokenised again on each turn, nor kept alive."""
    key = hash(text)
    count = _counts.get(key)
    return _counts.put(key, _count(text)) if count is None else count


def count_all_tokens(texts: Sequence[str]) -> int:
    """A history is long and mostly counted already, so C loops over it."""
    counts = list(map(_counts.get, map(hash, texts)))
    new = compress(texts, map(is_, counts, repeat(None)))
    return sum(filter(None, counts)) + sum(map(count_tokens, new))


def has_tokeniser() -> bool:
    """Whether a count would not have to wait for it."""
    return _loader.has_answered


def _count(text: str) -> int:
    encoding = _loader.encoding or _loader.wait()
    if encoding is None:
        return estimate_tokens(text)
    return sum(len(encoding.encode_ordinary(text[at : at + _PIECE])) for at in range(0, len(text), _PIECE))


def estimate_tokens(text: str) -> int:
    """High on purpose: a token for two lower-case letters or spaces in a row, and one for any other byte."""
    data = text.encode(errors="replace")
    return len(data) - data.translate(_CHEAP_TO_A).count(b"aa")


class _Loader(ForkAware):
    """Loads the encoding on a thread. The download has no timeout; if it ends late, later counts use it."""

    def __init__(self) -> None:
        self.encoding: Encoding | None = None
        self._thread: threading.Thread | None = None
        self._lock = new_lock()
        self._wait_until = 0.0
        self._warned = False
        self.watch_forks()

    def wait(self) -> "Encoding | None":
        """All callers together wait for a few seconds, once."""
        # What the download imports is imported here, so that no fork comes in the middle of it.
        with no_fork.lock, self._lock:
            if self._thread is None:
                import requests  # noqa: F401
                from tiktoken import Encoding
                from tiktoken_ext.openai_public import ENCODING_CONSTRUCTORS  # type: ignore[import-untyped]

                # Not `tiktoken.get_encoding`: it downloads under a lock that the application's calls need.
                def load() -> None:
                    with suppress(OSError, ValueError):
                        self.encoding = Encoding(**ENCODING_CONSTRUCTORS[ENCODING]())

                self._wait_until = self._wait_until or monotonic() + _LOAD_SECONDS
                thread = threading.Thread(target=load, name="tealtiger-tokens", daemon=True)
                thread.start()
                self._thread = thread
            thread = self._thread
        thread.join(max(0, self._wait_until - monotonic()))
        with self._lock:
            is_news = self.encoding is None and not self._warned
            self._warned |= is_news
        if is_news:
            logger.warning(
                "tiktoken could not load %s, so tokens are estimated high. Offline, set TIKTOKEN_CACHE_DIR.",
                ENCODING,
            )
        return self.encoding

    @property
    def has_answered(self) -> bool:
        return self.encoding is not None or self._warned

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            self._thread = None  # It did not come along, so the child makes its own attempt.


_loader = _Loader()
