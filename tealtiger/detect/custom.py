"""A user's own patterns. They see each string or number by itself, so anchors mean what they say."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import re2

from tealtiger.detect.folding import fold, unfold
from tealtiger.detect.replacing import placeholder
from tealtiger.detect.rule import Finding, Span

_LOOKAHEAD_BYTES = 2048


class CustomPatterns:
    """Named RE2 patterns. Offsets are in bytes."""

    def __init__(self, patterns: Mapping[str, str], built_in: Iterable[str]) -> None:
        self._regexes = {name: _compile(name, pattern) for name, pattern in patterns.items()}
        placeholders = (re.escape(placeholder(name).encode()) for name in (*built_in, *patterns))
        self._placeholder = re.compile(b"|".join(placeholders))

    def find(self, data: bytes, names: Iterable[str]) -> Iterator[Finding]:
        """Findings in the text as it is written, then in the text as it reads."""
        yield from self._find(data, names)
        if (folded := fold(data)) != data:
            yield from unfold(list(self._find(folded, names)), data)

    def names_in(self, data: bytes, names: Iterable[str]) -> set[str]:
        texts = {data, fold(data)}
        return {name for name in names for text in texts if self._holds(text, name)}

    def _holds(self, data: bytes, name: str) -> bool:
        return self._regexes[name].search(data) is not None and any(self._find(data, [name]))

    def _find(self, data: bytes, names: Iterable[str]) -> Iterator[Finding]:
        # Placeholders are stepped over, or a pattern such as [A-Z]{8} would find its own redaction.
        edges = [0, *(edge for match in self._placeholder.finditer(data) for edge in match.span()), len(data)]
        for name in names:
            for start, end in zip(edges[::2], edges[1::2], strict=True):
                yield from (Finding(name, *span) for span in _matches(self._regexes[name], data, start, end))


def _compile(name: str, pattern: str) -> Any:
    options = re2.Options()
    options.never_capture = True
    options.log_errors = False
    try:
        regex = re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(
            f"Pattern {name!r} is not valid RE2 (no lookaround or backreferences): {cause}"
        ) from None
    if regex.search(b""):
        raise ValueError(f"Pattern {name!r} matches empty text, so it would match everything")
    return regex


def _matches(regex: Any, data: bytes, position: int, end: int) -> Iterator[Span]:
    """Like finditer, which is quadratic when each match reads on to the end, as `a.*b|a` does."""
    match = regex.search(data, position, end)
    while match:
        start, position = match.span()
        if position > start:
            yield start, position
        position = max(position, start + 1)
        match = _next_nearby(regex, data, position, end) if position < end else None


def _next_nearby(regex: Any, data: bytes, position: int, end: int) -> Any:
    """Search a window that doubles until a match ends in its first half, so the work follows the progress."""
    reach = _LOOKAHEAD_BYTES
    while position + 2 * reach < end:
        match = regex.search(data, position, position + 2 * reach)
        if match and match.end() <= position + reach:
            return match
        reach *= 2
    return regex.search(data, position, end)
