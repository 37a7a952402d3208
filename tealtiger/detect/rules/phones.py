"""Phone numbers. Digits alone could be anything, so they need a telling format or a label."""

import re
from functools import cache

from tealtiger.detect.rule import Rule, Span
from tealtiger.detect.rules.context import (
    digit_groups,
    is_among_numbers,
    is_named_as_id,
    leading_digits,
    text_before,
)
from tealtiger.detect.syntax import (
    DASH,
    FEW_WORDS,
    LABEL_GAP,
    NUMBER_END,
    NUMBER_START,
    SEPARATOR,
    SPACE,
    WORD_START,
    label,
)

_END = rf"{NUMBER_END}|(?i:x|ext\.?) ?\d"
_BETWEEN_DIGITS = rf"({SEPARATOR}|{SPACE}?\(|\){SEPARATOR}?|/| - )?"
_ANY_FORMAT = rf"(\(?\+|\()?\d({_BETWEEN_DIGITS}\d){{6,15}}"
_INTERNATIONAL = rf"(\+|%2[Bb])[1-9]({_BETWEEN_DIGITS}\d){{7,15}}"
_NORTH_AMERICAN = (
    rf"((00)?1{SEPARATOR}?)?\(\d{{3}}\){SEPARATOR}?\d{{3}}{SEPARATOR}?\d{{4}}"
    rf"|((00)?1{DASH}|\d\d{DASH})?\d{{3}}({DASH}|/)\d{{3}}{DASH}\d{{4}}"
    rf"|(1\.)?\d{{3}}\.\d{{3}}\.\d{{4}}"
    rf"|(1{SPACE})?[2-9]\d\d{SPACE}([2-9]\d\d{SPACE}|\d{{3}}{DASH})\d{{4}}"
)
_NATIONAL = (
    rf"(0[1-9]\d{{0,3}}{SEPARATOR}|\(0[1-9]\d{{0,3}}\){SPACE}?)"
    rf"(\d{{6,8}}|\d{{3,4}}{SEPARATOR}\d{{3,4}}|\d{{2,3}}({SEPARATOR}\d\d){{2,3}})"
    rf"|(0\d{SPACE})?\([1-9]\d\){SPACE}?\d{{4,5}}{SEPARATOR}\d{{4}}"
)
_GROUPED = rf"\(?\d{{2,4}}\)?({SEPARATOR}\d{{2,7}}){{1,4}}"

_NOUN = label(
    "phone", "telephone", "cellphone", "tel", "mobile", "cell", "fax", "whatsapp", "msisdn", "telefono?"
)
_HINT = label(
    "call", "dial", "ring", "reach", "contact", "answering", "phone", "sms", "text (me|us)", "messages? to"
)
_HINT_BEFORE = rf"{_HINT}({FEW_WORDS} (is|at|on|to))?{LABEL_GAP}|{label('my')}{FEW_WORDS} number is "
_NOUN_AFTER = r"[ -]\(?(?i:office|fax|mobile|cell|home|work)($|[^A-Za-z0-9 ])"

_OTHER_NUMBER = re.compile(
    rb"""(?x)
      (?:19|20)\d\d ([-/.]) [01]?\d \1 [0-3]?\d (?!\d)      # a date, year first
    | [0-3]?\d ([-/.]) [0-3]?\d \2 (?:19|20)\d\d (?!\d)     # a date, year last
    | (?:19|20)\d\d \D+ (?:19|20)\d\d $                     # a range of years
    | \d+ \. \d+ (?:$|[ ])                                    # a decimal
    | \d{1,3} (?:\.\d{1,3}){3} $                            # an IP address
    | \d{1,3} (?:[ .]?000)+ $                               # a round amount
    | \d{3} - \d\d - \d{4} $                                # an SSN
    """
)
_GROUP_BEFORE = re.compile(rb"[A-Z0-9]{2}\d\d $")
_BYTE_BEFORE = re.compile(rb"\b(?:\d[0-9a-f]|[a-f]\d) $")
_BYTE_AFTER = re.compile(rb" (?:\d[0-9a-f]|[a-f]\d)\b")
_DIALLABLE = re.compile(rb"1?[2-9]\d\d[2-9]\d{6}|555\d{7}|0[1-9]\d{8,9}|1[3-9]\d{9}")


@cache
def _national_lengths(calling_code: int) -> frozenset[int]:
    from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, PhoneMetadata

    regions = COUNTRY_CODE_TO_REGION_CODE.get(calling_code, ())
    plan = regions and PhoneMetadata.metadata_for_region_or_calling_code(calling_code, regions[0])
    return frozenset(plan.general_desc.possible_length if plan and plan.general_desc else ())


def _fits_a_numbering_plan(digits: bytes, slack: int) -> bool:
    for size in (1, 2, 3):
        if lengths := _national_lengths(int(digits[:size])):
            national = len(digits[size:].removeprefix(b"0"))
            return min(lengths) - slack <= national <= max(lengths)
    return False


def _check_international(data: bytes, start: int, end: int) -> Span | None:
    first = start + (3 if data.startswith(b"%", start) else 1)
    prefixes = leading_digits(data, first, end)
    is_whois_style = len(prefixes[0][0]) >= 11 and len(prefixes[-1][0]) == 1
    if _OTHER_NUMBER.match(data[first:end]) and not is_whois_style:
        return None
    # Written in groups, a number is plainly a phone's even when it is a little short.
    slack = 2 if len(prefixes) > 2 and data[first : first + 1] != b"1" else 0
    for digits, stop in prefixes:
        if len(digits) >= (8 if len(prefixes) > 1 else 10) and _fits_a_numbering_plan(digits, slack):
            return start, stop
    return None


def _check_formatted(data: bytes, start: int, end: int) -> Span | None:
    return None if is_among_numbers(data, start, end) or is_named_as_id(data, start) else (start, end)


def _check_national(data: bytes, start: int, end: int) -> Span | None:
    number = data[start:end]
    groups = digit_groups(data, start, end)
    if sum(map(len, groups)) < 10 or _OTHER_NUMBER.match(number):
        return None
    if b" " in number and _GROUP_BEFORE.match(text_before(data, start, 5)):  # Part of a card or an IBAN.
        return None
    has_mixed_separators = b"(" not in number and len(set(re.findall(rb"\D+", number))) > 1
    is_in_hex_dump = len(groups) == 5 and (
        _BYTE_BEFORE.search(text_before(data, start, 4)) or _BYTE_AFTER.match(data, end)
    )
    return None if has_mixed_separators or is_in_hex_dump else _check_formatted(data, start, end)


def _check_labelled(data: bytes, start: int, end: int) -> Span | None:
    digits = b"".join(digit_groups(data, start, end))
    return (
        None if len(digits) < 7 or not int(digits) or _OTHER_NUMBER.match(data[start:end]) else (start, end)
    )


def _check_hinted(data: bytes, start: int, end: int) -> Span | None:
    """Words such as "call" also come before ids and amounts, so the number must look the part."""
    groups = digit_groups(data, start, end)
    is_grouped = len(groups) > 1 and max(map(len, groups)) > 2 and len(groups) < 6
    return _check_labelled(data, start, end) if is_grouped or _DIALLABLE.fullmatch(b"".join(groups)) else None


RULES = (
    Rule("phone", WORD_START, _INTERNATIONAL, _END, _check_international),
    Rule("phone", NUMBER_START, _NORTH_AMERICAN, _END, _check_formatted),
    Rule("phone", NUMBER_START, _NATIONAL, _END, _check_national),
    Rule("phone", _NOUN + LABEL_GAP, _ANY_FORMAT, _END, _check_labelled, listed=True),
    Rule("phone", _HINT_BEFORE, _ANY_FORMAT, _END, _check_hinted),
    Rule("phone", NUMBER_START, rf"{_GROUPED}|\d{{10}}", _NOUN_AFTER, _check_hinted),
)
