"""US Social Security numbers, and the taxpayer numbers (ITINs) that stand in for them."""

import re

from tealtiger.detect.rule import Rule, Span
from tealtiger.detect.rules.context import digit_groups, is_among_numbers, is_named_as_id
from tealtiger.detect.syntax import (
    DASH,
    FEW_WORDS,
    LABEL_GAP,
    NUMBER_END,
    NUMBER_START,
    SEPARATOR,
    SPACE,
    label,
)

# Not stdnum's check, which passes over well-known numbers that are real people's all the same.
_POSSIBLE = re.compile(rb"(?!000|666|9)\d{3}(?!00)\d\d(?!0000)\d{4}")
_ITIN = re.compile(rb"9\d\d(5\d|6[0-5]|7\d|8[0-8]|9[0-24-9])\d{4}")
_LABEL = label("ssn", "ss#", "itin", "social[ _-]?security", "tax[ _-]?id") + FEW_WORDS + LABEL_GAP


def _check_formatted(data: bytes, start: int, end: int) -> Span | None:
    if is_among_numbers(data, start, end) or is_named_as_id(data, start):
        return None
    digits = b"".join(digit_groups(data, start, end))
    return (start, end) if _POSSIBLE.fullmatch(digits) or _ITIN.fullmatch(digits) else None


def _check_labelled(data: bytes, start: int, end: int) -> Span | None:
    """The label is evidence enough, unless the number is a blank form's."""
    digits = b"".join(digit_groups(data, start, end))
    return (start, end) if int(digits[:3]) and int(digits[3:5]) and int(digits[5:]) else None


RULES = (
    Rule("ssn", rf"{NUMBER_START}|\w_", rf"\d{{3}}{DASH}\d\d{DASH}\d{{4}}", NUMBER_END, _check_formatted),
    Rule(
        "ssn",
        NUMBER_START,
        rf"\d{{3}}({SPACE}\d\d{SPACE}|\.\d\d\.| - \d\d - )\d{{4}}",
        NUMBER_END,
        _check_formatted,
    ),
    Rule(
        "ssn",
        _LABEL,
        rf"\d{{3}}{SEPARATOR}?\d\d{SEPARATOR}?\d{{4}}",
        NUMBER_END,
        _check_labelled,
        listed=True,
    ),
)
