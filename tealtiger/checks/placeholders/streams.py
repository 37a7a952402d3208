"""Hides and reveals values in a text that arrives in chunks, which may cut a value or a placeholder."""

import re
from collections.abc import Callable
from functools import cached_property, partial

from tealtiger.actions import Actor
from tealtiger.checks.placeholders import records
from tealtiger.checks.placeholders.hider import Hider
from tealtiger.checks.placeholders.records import HiddenValues, context_of
from tealtiger.checks.placeholders.revealer import Revealer
from tealtiger.detect import Occurrence
from tealtiger.detect.placeholders import ID_LENGTH, ID_LETTERS
from tealtiger.store.store import Store
from tealtiger.store.transaction import Transaction

MAX_NEW_VALUES = 100
_ALWAYS_READ, _GROWTH, _CONTEXT = 1024, 16, 256
_ID = re.compile(f"(?i)[{ID_LETTERS}]{{{ID_LENGTH}}}")
# Any way to write a placeholder, and the quotes round it, lies inside one such run.
_RUN = re.compile(r"""(?a)(?:\[[\w\\: -]{0,40}|[\w\\%:"'\]-])+""")


class _Rewriting:
    """Rewrites a text in parts, each of which reads the same whatever follows it."""

    _tail = ""
    _unread = 0

    def feed(self, chunk: str) -> str:
        """Take the next chunk, and return the text that is ready to show. That may be empty."""
        if not isinstance(chunk, str):
            raise ValueError(f"A chunk must be a string, not a {type(chunk).__name__}.")
        text, self._tail = self._tail, ""  # With one reference, a string grows in place.
        text += chunk
        self._unread += len(chunk)
        # A long tail is read from its start each time. Waiting for it to grow keeps the time linear.
        if len(text) > _ALWAYS_READ and self._unread * _GROWTH < len(text):
            self._tail = text
            return ""
        self._tail, self._unread = text, 0
        return self._take(self._settled(text))

    def close(self) -> str:
        """Call this after the last chunk. It returns the text that was held back."""
        return self._take(len(self._tail))

    def _take(self, length: int) -> str:
        text = self._rewritten(self._tail[:length]) if length else ""
        self._tail = self._tail[length:]
        return text

    def _settled(self, text: str) -> int:
        raise NotImplementedError

    def _rewritten(self, text: str) -> str:
        raise NotImplementedError


class StreamedValues:
    """A conversation's values, for one stream. Each new one is stored before its placeholder is shown."""

    def __init__(self, store: Store, actor: Actor) -> None:
        self._store, self._actor, self._added = store, actor, 0

    @cached_property
    def known(self) -> HiddenValues:
        return self._store.transact(partial(records.load, actor=self._actor))

    def finding(self, found: Occurrence) -> str | None:
        """For a scanner's `replace`. It raises where the rest of the text must wait for its decision."""
        value = found.value
        if any(value in known and value != known for known in self.known.ids):
            raise LookupError("It may be a part of a longer value, which must be hidden whole.")
        if value in self.known.ids:
            return Hider(self.known).placeholder(value, ())
        self._added += 1
        if self._added > MAX_NEW_VALUES:
            raise OverflowError("Each new value rewrites the whole record.")
        self.known, text = self._store.transact(partial(self._add, found))
        return text

    def _add(self, found: Occurrence, tx: Transaction) -> tuple[HiddenValues, str | None]:
        hider = Hider(records.load(tx, self._actor))
        text = hider.finding(found)
        records.save(tx, self._actor, values := hider.values)
        return values, text


class Recurrences(_Rewriting):
    """`Hider.recurrences`, for a stream."""

    def __init__(self, values: StreamedValues) -> None:
        self._values, self._before = values, ""

    def _settled(self, text: str) -> int:
        return self._values.known.recurring.settled(text)

    def _rewritten(self, text: str) -> str:
        known, before = self._values.known, self._before
        self._before, low = (before + text)[-_CONTEXT:], len(before)
        found = known.recurring.find(self._tail)
        spans = [(low + start, low + end, value) for start, end, value in found if end <= len(text)]
        return Hider(known).spans(before + self._tail, spans, low, low + len(text)) if spans else text


class Revealing(_Rewriting):
    """What `guard.reveal_stream` returns. Its parts add up to `guard.reveal` of the whole text."""

    def __init__(self, revealer: Callable[[], Revealer]) -> None:
        self._revealer, self._before = revealer, context_of("")

    def _settled(self, text: str) -> int:
        return next((run.start() for run in _RUN.finditer(text) if run.end() == len(text)), len(text))

    def _rewritten(self, text: str) -> str:
        if _ID.search(text):  # Other text needs no round trip.
            text = self._revealer().reveal(text, self._before)
        self._before = context_of(self._before + text)
        return text
