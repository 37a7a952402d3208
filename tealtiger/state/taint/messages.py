"""Recognises a tainted message in any conversation or process, by a keyed hash of its text."""

import re
from itertools import islice

from tealtiger.ledger.control import join_namespace
from tealtiger.ledger.payload_text import keyed_hash
from tealtiger.ledger.store import Transaction
from tealtiger.state.records import IDLE_MS, Mark, Taint, worst
from tealtiger.state.tables import MARKS, read_many

_DISTINCTIVE = 20
"""Anyone could write a shorter text, so it counts only from the same author."""
_EDGE = 512
"""How far a wrapper may reach into a message from each end, and how much of each end is hashed."""
_WORD = re.compile(r"\w+")
_CLAUSE = re.compile(r"\w[\w ]*")


def mark(tx: Transaction, author: str, text: str, taint: Taint) -> None:
    start = _first_word(text)
    key = _key(tx, author, text, start, len(text) - _first_word(text[::-1]))
    assert key is not None
    earlier = tx.fetch(MARKS, key)
    if earlier is not None and earlier.taint.trust < taint.trust:
        taint = earlier.taint
    tx.put(MARKS, key, Mark(taint, tx.now + IDLE_MS))
    if earlier is None:
        tx.expire(MARKS, key, tx.now + IDLE_MS)


def recognise(tx: Transaction, author: str | None, text: str) -> Taint | None:
    """The taint of a marked message that the text is, but for a short prefix and suffix."""
    head, reversed_tail = text[:_EDGE], text[: -_EDGE - 1 : -1]
    starts = {_first_word(text), *_offsets(_WORD, head, 6), *_offsets(_CLAUSE, head, 8)}
    ends = {len(text) - offset for offset in _offsets(_CLAUSE, reversed_tail, 5) or [_first_word(text[::-1])]}
    keys = {_key(tx, author, text, start, end) for start in starts for end in ends if start < end}
    return worst(found.taint for found in read_many(tx.store, MARKS, sorted(filter(None, keys))))


def _offsets(pattern: re.Pattern[str], text: str, count: int) -> list[int]:
    return [match.start() for match in islice(pattern.finditer(text), count)]


def _first_word(text: str) -> int:
    return next(iter(_offsets(_WORD, text, 1)), 0)


def _key(tx: Transaction, author: str | None, text: str, start: int, end: int) -> str | None:
    if end - start >= _DISTINCTIVE:
        sample = f"{end - start} {text[start : min(end, start + _EDGE)]}{text[max(start, end - _EDGE) : end]}"
    elif author is not None:
        sample = f"by {author}: {text[start:end]}"
    else:
        return None
    return keyed_hash(join_namespace(tx).secret, sample.encode(errors="replace"))
