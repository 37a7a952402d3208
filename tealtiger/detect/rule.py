"""What a rule is, and what it finds."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tealtiger.detect.syntax import BLANK, QUOTE

Span = tuple[int, int]
Piece = tuple[str, int, int]
Check = Callable[[bytes, int, int], Span | None]


class Finding(NamedTuple):
    """A value of some category, at `text[start:end]`."""

    category: str
    start: int
    end: int


@dataclass(frozen=True)
class Rule:
    """One format of one category. A candidate is `before`, `value` and `after` in a row."""

    category: str
    before: str
    value: str
    after: str
    check: Check
    """Given the data and a candidate's value, returns what to report, or None for a false alarm."""
    tail: str = ""
    """More of the value, of any length. It is kept from RE2, which would re-read it from each start."""
    listed: bool = False
    """`before` is a label, which also covers the further values of a list."""

    @property
    def trigger(self) -> bytes:
        return f"({self.before})({self.value})({self.after})".encode()

    @cached_property
    def head(self) -> re.Pattern[bytes]:
        return self._value_after(self.before)

    @cached_property
    def next_item(self) -> re.Pattern[bytes]:
        return self._value_after(rf"{QUOTE}?,{BLANK}*{QUOTE}?")

    @cached_property
    def rest(self) -> re.Pattern[bytes]:
        return re.compile(self.tail.encode())

    def _value_after(self, before: str) -> re.Pattern[bytes]:
        return re.compile(f"({before})(?P<value>{self.value})({self.after})".encode())
