"""Counts tokens with tiktoken, which downloads its encoding on first use and so may be out of reach."""

import logging
import string
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import compress, repeat
from operator import is_
from typing import TYPE_CHECKING

from tealtiger.cache import BoundedCache
from tealtiger.forks import no_fork

if TYPE_CHECKING:
    from tiktoken import Encoding

ENCODING = "o200k_base"
_LOAD_SECONDS = 3.0
# tiktoken's time grows faster than the length of one unbroken word.
_PIECE = 20_000
_CHEAP_TO_A = bytes.maketrans((string.ascii_lowercase + " ").encode(), b"a" * 27)

_loaded: "list[Encoding]" = []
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


def _count(text: str) -> int:
    _await_encoding()
    if not _loaded:
        return estimate_tokens(text)
    return sum(len(_loaded[0].encode_ordinary(text[at : at + _PIECE])) for at in range(0, len(text), _PIECE))


def estimate_tokens(text: str) -> int:
    """High on purpose: a token for two lower-case letters or spaces in a row, and one for any other byte."""
    data = text.encode(errors="replace")
    return len(data) - data.translate(_CHEAP_TO_A).count(b"aa")


@cache
def _await_encoding() -> None:
    with no_fork.lock:
        import tiktoken

    # The download has no timeout of its own. If it ends late, later counts use it.
    loader = threading.Thread(target=_load, args=(tiktoken.get_encoding,), daemon=True)
    loader.start()
    loader.join(_LOAD_SECONDS)
    if not _loaded:
        _warn_once()


def _load(get_encoding: "Callable[[str], Encoding]") -> None:
    with suppress(OSError, ValueError):
        _loaded.append(get_encoding(ENCODING))


_warned = threading.Lock()


def _warn_once() -> None:
    if _warned.acquire(blocking=False):
        logger.warning(
            "tiktoken could not load %s, so tokens are estimated high. Offline, set TIKTOKEN_CACHE_DIR.",
            ENCODING,
        )
