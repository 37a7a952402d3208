"""Scans a text as it arrives, and gives each part back as soon as nothing that follows can change it."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import NamedTuple

import msgspec

from tealtiger.detect.folding import UNFINISHED_SPELLING, undisguised
from tealtiger.detect.injection import settle_phrases
from tealtiger.detect.json_text import JsonText
from tealtiger.detect.leaves import text_offsets
from tealtiger.detect.matcher import ROUNDS, matcher_for
from tealtiger.detect.replacing import Replace, redacted, replaced
from tealtiger.detect.rule import LOOKAHEAD, LOOKBEHIND, Piece, Span, compiled
from tealtiger.detect.scanner import Scanner
from tealtiger.forks import no_fork
from tealtiger.payload import MAX_BYTES, PayloadRefused, text_of

_REREAD = 320  # Text that is already out is read again this far back, since it is context for what follows.
_ALWAYS_SCANNED = 1024
_GROWTH = 16


class Release(NamedTuple):
    """The next part of a streamed text."""

    text: str = ""
    """Redacted, and safe to pass on."""
    found: tuple[str, ...] = ()
    """The categories and injection techniques in this part, or in what stopped the stream. Sorted."""
    stopped: bool = False
    """Something in `stop` or `techniques` comes next. Nothing more is released."""


class Stream:
    """Scans a text that arrives in chunks, and releases each part as soon as it is safe to show.

    However the text is cut, the releases add up to `scanner.redact(text, redact, replace)`. They end just
    before the first value of a category in `stop`, or the first phrase of one of `techniques`, which maps
    an injection technique to its confidence threshold. Other categories are only reported.
    """

    def __init__(
        self,
        scanner: Scanner,
        *,
        redact: Iterable[str] | None = None,
        stop: Iterable[str] = (),
        techniques: Mapping[str, float] | None = None,
        replace: Replace = redacted,
    ) -> None:
        self._custom, self._replace = scanner.custom, replace
        self._techniques = tuple(sorted((techniques or {}).items()))
        self._redact = scanner.select(redact)
        self._stop = scanner.select(stop).union(techniques or ())
        others = (scanner.categories | scanner.select(stop)) - self._redact
        groups = ((self._redact - self._custom.names, ROUNDS), (others - self._custom.names, 1))
        self._matchers = [(matcher_for(categories), rounds) for categories, rounds in groups if categories]
        self._data, self._json_text = bytearray(), JsonText()
        self._resume = self._released = self._unscanned = self._total = 0
        self._is_stopped = self._is_closed = False

    def feed(self, chunk: str) -> Release:
        """Take the next chunk. Raises PayloadRefused once the text is past the size limit."""
        if self._is_closed:
            raise ValueError("The stream is closed")
        if self._is_stopped:
            return Release(stopped=True)
        data = text_of(chunk).encode()
        self._total += len(data)
        if self._total > MAX_BYTES:
            raise PayloadRefused("PAYLOAD_TOO_LARGE", f"The text is larger than {MAX_BYTES >> 20} MiB")
        self._data += data
        self._unscanned += len(data)
        # A long table or key is read from its start each time. Waiting for it to grow keeps the time linear.
        to_scan = len(self._data) - self._resume
        if to_scan > _ALWAYS_SCANNED and self._unscanned * _GROWTH < to_scan:
            return Release()
        return self._release()

    def close(self) -> Release:
        """The text is complete. Gives what was held back."""
        self._is_closed = True
        return Release(stopped=True) if self._is_stopped else self._release()

    def _release(self) -> Release:
        data, low = bytes(self._data), self._released
        with no_fork.lock:
            findings, settled, covered = self._settle_built_in(data)
            if self._custom.names:
                settled = min(settled, len(data) if self._is_closed else self._custom.settled(data, low))
                if settled > low:
                    findings += self._custom.find(data, self._custom.names, low)
        findings = [(name, max(start, low), end) for name, start, end in findings if end > low]
        high = len(data) if self._is_closed else max(low, _cut(data, settled, findings))
        stops = [found for found in findings if found[0] in self._stop and found[1] < high]
        if stops:
            self._is_stopped = True
            high = _outside(min(start for _, start, _ in stops), [found[1:] for found in findings])
        findings = [found for found in findings if found[1] < high]
        hidden = [found for found in findings if found[0] in self._redact]
        text = replaced(data, hidden, self._replace, low, high, self._json_text)
        resume = _character_start(data, max(self._resume, _outside(high - _REREAD, covered)))
        dropped = _character_start(data, max(0, resume - LOOKBEHIND - _REREAD))
        del self._data[:dropped]
        self._json_text.read_to(data, high)
        self._json_text.position -= dropped
        self._resume, self._released, self._unscanned = resume - dropped, high - dropped, 0
        return Release(text, tuple(sorted({name for name, _, _ in (*findings, *stops)})), self._is_stopped)

    def _settle_built_in(self, data: bytes) -> tuple[list[Piece], int, list[Span]]:
        """The findings, the place before which they are final, and the spans that must be read whole."""
        # The rules read JSON, exactly as they do for a whole text.
        encoded = msgspec.json.encode(data.decode())
        plain = undisguised(encoded)
        spelling = compiled(UNFINISHED_SPELLING).search(encoded, len(encoded) - 21, len(encoded) - 1)
        known = len(plain.text) - (len(encoded) - spelling.start() if spelling else 1)
        start, released = (
            place and plain.rewritten(len(msgspec.json.encode(data[:place].decode())) - 1)
            for place in (self._resume, self._released)
        )
        results = [each.settle(plain.text, start, released, known, rounds) for each, rounds in self._matchers]
        if self._techniques:
            results.append((*settle_phrases(plain.text, start, known, self._techniques), []))
        findings = [piece for found, _, _ in results for piece in found]
        covered = [span for _, _, spans in results for span in spans]
        settled = min([known, *(place for _, place, _ in results)])
        edges = {settled, *chain(*covered), *chain(*(piece[1:] for piece in findings))}
        in_json = {edge: plain.original(edge) for edge in edges}
        in_text = text_offsets(encoded, in_json.values())
        moved = {edge: max(0, in_text[offset] - 1) for edge, offset in in_json.items()}
        return (
            [(name, moved[low], moved[high]) for name, low, high in findings],
            len(data) if self._is_closed else moved[settled],
            [(moved[low], moved[high]) for low, high in covered],
        )


def _cut(data: bytes, settled: int, findings: list[Piece]) -> int:
    """A place to stop at, no later than `settled`. A replacement depends on the text just after its value."""
    cut = min([settled, *(start for _, start, end in findings if end + LOOKAHEAD > len(data))])
    cut = len(data[: _character_start(data, cut)].rstrip(b"-.0123456789"))
    return _outside(cut, [found[1:] for found in findings])


def _outside(position: int, spans: list[Span]) -> int:
    """The nearest place, at or before `position`, that is inside none of the spans."""
    for start, end in sorted(spans, reverse=True):
        if start < position < end:
            position = start
    return position


def _character_start(data: bytes, position: int) -> int:
    while 0 < position < len(data) and data[position] & 0xC0 == 0x80:
        position -= 1
    return position
