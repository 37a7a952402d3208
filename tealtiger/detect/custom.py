"""A user's own patterns and detectors. They see each string or number by itself."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

import re2

from tealtiger.detect.catalog import BUILT_IN_CATEGORIES
from tealtiger.detect.folding import UNFINISHED_SPELLING, folded
from tealtiger.detect.placeholders import ANY_PLACEHOLDER, BARE_PLACEHOLDER
from tealtiger.detect.regex import Search, Unfinished, compile_search, compile_unfinished
from tealtiger.detect.replacing import placeholder
from tealtiger.detect.rule import Piece, Span, compiled

Detector = Callable[[str], Iterable[tuple[int, int]]]
"""Gives the start and end, in characters, of each value that it finds in a text."""

_LOOKAHEAD_BYTES = 2048
_detectors: dict[str, Detector] = {}


def register_detector(name: str, detector: Detector) -> None:
    """Let scanners and policies that are made from now on list `name` in their `detectors`."""
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name) or name in BUILT_IN_CATEGORIES:
        raise ValueError(f"A detector needs a lower-case name that no built-in category has, not {name!r}")
    if not callable(detector):
        raise TypeError(f"Detector {name!r} must be a function from a text to the spans that it finds")
    _detectors[name] = detector


class CustomCategories:
    """Named RE2 patterns and registered detectors. Offsets are in bytes."""

    def __init__(self, patterns: Mapping[str, str], detectors: Iterable[str]) -> None:
        if isinstance(detectors, str):
            raise ValueError(f"Detectors are a list of names, such as [{detectors!r}]")
        self._detectors = {name.lower(): _registered(name) for name in detectors}
        if taken := sorted(patterns.keys() & {*BUILT_IN_CATEGORIES, *self._detectors}):
            raise ValueError(f"Pattern {taken[0]!r} has the name of a built-in category or a detector")
        self._patterns = dict(patterns)
        self._searches = {name: _compile(name, pattern) for name, pattern in patterns.items()}
        self.names = frozenset((*patterns, *self._detectors))
        every = (*BUILT_IN_CATEGORIES, *self.names)
        redactions = (re.escape(placeholder(name)) for name in every)
        in_urls = f"REDACTED-(?:{'|'.join(map(re.escape, every))})"
        self._placeholders = "|".join((*redactions, ANY_PLACEHOLDER, BARE_PLACEHOLDER, in_urls))

    def find(self, data: bytes, names: Iterable[str], start: int = 0) -> Iterator[Piece]:
        """Findings in the text as it is written, and those of patterns in the text as it reads."""
        plain = folded(data)
        for name in names:
            if name in self._detectors:
                yield from self._detected(data, name)
                continue
            yield from ((name, *span) for span in self._matches(data, name, start))
            if plain.text != data:
                spans = self._matches(plain.text, name, start and plain.rewritten(start))
                yield from ((name, plain.original(low), plain.original(high)) for low, high in spans)

    def names_in(self, data: bytes, names: Iterable[str]) -> set[str]:
        return {name for name in names if any(self.find(data, [name]))}

    def settled(self, data: bytes, start: int) -> int:
        """The place, from `start` on, before which more text cannot change what is found."""
        if self._detectors or self._unfinished is None:
            return start
        spelling = compiled(UNFINISHED_SPELLING).search(data, max(start, len(data) - 20))
        plain = folded(data[: spelling.start()] if spelling else data)
        in_plain = self._unfinished(plain.text, plain.rewritten(start))
        return min(self._unfinished(data, start), plain.original(in_plain))

    @cached_property
    def _unfinished(self) -> Unfinished | None:
        # A pattern may end inside \Q, so each is closed before another is put after it.
        closed = (re.sub(r"(?s)\\Q.*?(\\E|\Z)|\\.", _close, pattern) for pattern in self._patterns.values())
        try:
            return compile_unfinished(
                "|".join(f"(?:{each})" for each in (*closed, self._placeholders)), utf8=True
            )
        except re2.error:  # Too large in this form, so the whole text is needed.
            return None

    def _matches(self, data: bytes, name: str, position: int) -> Iterator[Span]:
        search = self._searches[name]
        if search(data, position, len(data))[0][0] >= 0:
            for start, end in self._between_placeholders(data):
                if end > position:
                    yield from _matches(search, data, max(start, position), end)

    def _detected(self, data: bytes, name: str) -> Iterator[Piece]:
        text = data.decode()
        spans = [(start, end) for start, end in self._detectors[name](text)]
        if not all(0 <= start < end <= len(text) for start, end in spans):
            raise ValueError(f"Detector {name!r} gave a span that is empty or outside the text")
        offsets, previous = {0: 0}, 0
        for edge in sorted({edge for span in spans for edge in span}):
            offsets[edge], previous = offsets[previous] + len(text[previous:edge].encode()), edge
        stretches = self._between_placeholders(data)
        for start, end in spans:
            first = bisect_right(stretches, offsets[start], key=lambda stretch: stretch[1])
            last = bisect_right(stretches, offsets[end] - 1, key=lambda stretch: stretch[0])
            for low, high in stretches[first:last]:
                if low < high:
                    yield name, max(low, offsets[start]), min(high, offsets[end])

    def _between_placeholders(self, data: bytes) -> list[Span]:
        """Placeholders are stepped over, or a pattern such as [A-Z]{8} would find its own redaction."""
        inner = (edge for match in compiled(self._placeholders).finditer(data) for edge in match.span())
        edges = [0, *inner, len(data)]
        return list(zip(edges[::2], edges[1::2], strict=True))


def _close(escape: re.Match[str]) -> str:
    return escape[0] + r"\E" if escape[1] == "" else escape[0]


def _registered(name: str) -> Detector:
    if name.lower() not in _detectors:
        raise ValueError(f"Unknown detector {name!r}. Call tealtiger.detect.register_detector first.")
    return _detectors[name.lower()]


def _compile(name: str, pattern: str) -> Search:
    try:
        search = compile_search(pattern, utf8=True)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(
            f"Pattern {name!r} is not valid RE2 (no lookaround or backreferences): {cause}"
        ) from None
    if search(b"", 0, 0)[0][0] >= 0:
        raise ValueError(f"Pattern {name!r} matches empty text, so it would match everything")
    return search


def _matches(search: Search, data: bytes, position: int, end: int) -> Iterator[Span]:
    """Like finditer, which is quadratic when each match reads on to the end, as `a.*b|a` does."""
    start, position = search(data, position, end)[0]
    while start >= 0:
        if position > start:
            yield start, position
        position = max(position, start + 1)
        start, position = _next_nearby(search, data, position, end) if position < end else (-1, -1)


def _next_nearby(search: Search, data: bytes, position: int, end: int) -> Span:
    """Search a window that doubles until a match ends in its first half, so the work follows the progress."""
    reach = _LOOKAHEAD_BYTES
    while position + 2 * reach < end:
        span = search(data, position, position + 2 * reach)[0]
        if 0 <= span[1] <= position + reach:
            return span
        reach *= 2
    return search(data, position, end)[0]
