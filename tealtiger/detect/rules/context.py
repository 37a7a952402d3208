"""What checks need to know of a candidate's digits and of the text around it."""

import re

_DIGITS = re.compile(rb"\d+")
_NUMBERS_AROUND = re.compile(rb"\d  \d")
_ID_LABEL = re.compile(
    rb"(?:order|invoice|tracking|shipment|serial|part|sku|isbn|imei|ticket|transaction|trace|product|item)"
    rb"""s?[ _-]?(?:id|number|num|no|code)?s?(?: is)?[ :=#.'"\\\[]*$"""
)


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
