"""What a rule is, and the pieces of pattern that rules share.

Patterns run over UTF-8 bytes that may be JSON, or JSON inside JSON, so they spell out escapes and
multi-byte characters. RE2 and `re` both read them, which rules out lookaround.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

Span = tuple[int, int]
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


# Documents bring their own dashes and spaces: U+2010 to U+2015, the minus sign, no-break and thin spaces.
DASH = r"(-|\xe2\x80[\x90-\x95]|\xe2\x88\x92)"
SPACE = r"( |\xc2\xa0|\xe2\x80[\x80-\x8a\xaf])"
SEPARATOR = rf"({SPACE}|{DASH}|\.)"
QUOTE = r"""(\\*["'])"""
BLANK = r"([ \t\r\n]|\\+[nrt])"

_ESCAPE = r"\\[nrtbf]|\\u[0-9a-fA-F]{4}|%(2[02Cc]|3[ADad])|\[[0-9;]{1,5}m"  # JSON, URL and terminal colour.
WORD_START = rf"(^|[^A-Za-z0-9]|{_ESCAPE})"
WORD_END = r"($|[^A-Za-z0-9])"
# A number stands alone unless it continues a decimal, a version or an id such as ORD-1234.
NUMBER_START = rf"((^|[^\w.-]|{_ESCAPE})[-_.]{{0,3}}|[A-Za-z](\.|--))"
NUMBER_END = r"($|[^\w.-]|[-_.]($|\D))"

_PUNCTUATION = r"""([ \t\r\n:=#.*'"_>\[-]|\\+[nrt"]|\xc2\xa0|\xe2\x80[\x93\x94]|\xef\xbc\x9a)"""
_FILLER = r"""(?i:numbers?|num|no|nr|is|was|are|me|us|at|on|,[ \\]*"value)"""
LABEL_GAP = rf"s?{_PUNCTUATION}*({_FILLER}{_PUNCTUATION}*){{0,3}}"
FEW_WORDS = r"( [A-Za-z']+){0,4}"

_DIGITS = re.compile(rb"\d+")
_NUMBERS_AROUND = re.compile(rb"\d  \d")
_ID_LABEL = re.compile(
    rb"(?:order|invoice|tracking|shipment|serial|part|sku|isbn|imei|ticket|transaction|trace|product|item)"
    rb"""s?[ _-]?(?:id|number|num|no|code)?s?(?: is)?[ :=#.'"\\\[]*$"""
)


def label(*words: str) -> str:
    """A pattern for any of `words`, as prose or as part of a name in snake_case or camelCase."""
    capitalised = "|".join(f"{word[0].upper()}(?i:{word[1:]})" for word in words)
    return rf"({WORD_START}(?i:{'|'.join(words)})|[a-z][a-z]({capitalised}))"


def text_before(data: bytes, start: int, size: int = 32) -> bytes:
    return data[max(0, start - size) : start]


def digit_groups(data: bytes, start: int, end: int) -> list[bytes]:
    return _DIGITS.findall(data, start, end)


def leading_digits(data: bytes, start: int, end: int) -> list[tuple[bytes, int]]:
    """The digits up to the end of each group, and where it ends, longest first: other numbers may follow."""
    digits = b""
    prefixes = []
    for group in _DIGITS.finditer(data, start, end):
        digits += group[0]
        prefixes.append((digits, group.end()))
    return prefixes[::-1]


def is_named_as_id(data: bytes, start: int) -> bool:
    """Whether the words before a number call it an order id or the like."""
    return _ID_LABEL.search(text_before(data, start).lower()) is not None


def is_among_numbers(data: bytes, start: int, end: int) -> bool:
    """Whether a number written with spaces is only a stretch of a longer row of numbers."""
    if b" " not in data[start:end]:
        return False
    return _NUMBERS_AROUND.fullmatch(text_before(data, start, 2) + data[end : end + 2]) is not None
