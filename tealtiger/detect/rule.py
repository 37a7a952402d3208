"""What a rule is, and what it finds."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

LONGEST_TRIGGER = 1024
LOOKAHEAD = 64
"""How far a reader may look past its trigger, or past the last piece that it reports."""
LOOKBEHIND = 2048

Span = tuple[int, int]
Check = Callable[[bytes, int, int], Span | None]
"""Given the data and a candidate's value, returns what to report, or None for a false alarm."""
Piece = tuple[str, int, int]
"""A category and a span. With no category, it is text that was read and held no finding.

A stream keeps a piece back while the text just after it is unknown. A reader is not started again before
the end of its last finding or empty piece, which keeps the time linear.
"""
Reader = Callable[[bytes, int], Iterable[Piece]]
"""Given the data and the place where a trigger starts, reads on from there."""


class Finding(NamedTuple):
    """A value of some category, at `text[start:end]`."""

    category: str
    """The kind of value, such as `email`."""
    start: int
    """The index of its first character."""
    end: int
    """The index just past its last character."""


class Rule(NamedTuple):
    """One way to find one category. Its trigger is `before`, `middle` and `after` in a row."""

    category: str
    before: str
    middle: str
    after: str
    readers: tuple[Reader, ...]
    behind: str = ""
    """Text in front of the trigger that can be part of a finding."""
    checks_after: bool = False
    """The readers test `after` themselves, so it need not be compiled again for each rule that shares it."""

    @property
    def trigger(self) -> str:
        return f"({self.before})({self.middle})({self.after})"


@cache
def compiled(pattern: str) -> re.Pattern[bytes]:
    """Patterns are compiled at their first use, because together they would slow every import."""
    return re.compile(pattern.encode())


@cache
def compiled_by_name(pattern: str) -> re.Pattern[bytes]:
    """With only its named groups kept, since `re` saves every group at each branch."""
    escape_class_or_group = r"(\\.|\[\^?\]?(?:\\.|[^\]])*\])|\((?!\?)"
    return re.compile(re.sub(escape_class_or_group, lambda match: match[1] or "(?:", pattern).encode())


def value_rule(
    category: str, before: str, value: str, after: str, check: Check, *, tail: str = "", behind: str = ""
) -> Rule:
    """A rule for one value. `tail` is more of it, kept from RE2, which would re-read it from each start."""
    pattern = f"(?:{before})(?P<value>{value})(?:{after})"

    def read(data: bytes, position: int) -> Iterable[Piece]:
        match = compiled_by_name(pattern).match(data, position, position + LONGEST_TRIGGER)
        if match is None:
            return ()
        start, end = match.span("value")
        if tail:
            end = end_of(tail, data, end)
        span = check(data, start, end)
        if span and span[1] >= end:
            return ((category, *span),)
        read = (("", start - LOOKBEHIND if behind else start, end), ("", end if tail else start, end))
        return ((category, *span), *read) if span else read

    return Rule(category, before, value, after, (read,), behind)


def end_of(pattern: str, data: bytes, position: int, limit: int = 1 << 62) -> int:
    """Where a match that starts at `position` ends, or `position` if there is none."""
    match = compiled_by_name(pattern).match(data, position, limit)
    return match.end() if match else position
