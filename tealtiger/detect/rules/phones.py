"""Phone numbers. Digits alone could be anything, so they need a telling format or a label."""

from functools import cache

from tealtiger.detect.rule import Span, compiled, value_rule
from tealtiger.detect.rules.context import (
    OTHER_NUMBER,
    digit_groups,
    digits_of,
    is_among_numbers,
    is_named_as_id,
    leading_digits,
    text_before,
)
from tealtiger.detect.rules.labels import Label
from tealtiger.detect.syntax import (
    DASH,
    NUMBER_END,
    NUMBER_START,
    ODD_DASH,
    ODD_SPACE,
    SEPARATOR,
    SPACE,
    WORD_START,
)

_END = rf"{NUMBER_END}|(?i:x|ext\.?) ?\d"
_BETWEEN_DIGITS = rf"([ ./-]|%20|{ODD_SPACE}|{ODD_DASH}|( |\xc2\xa0)?\(|\)([ .-]|\xc2\xa0)?| - )?"
_ANY_FORMAT = rf"(\(?\+|%2[Bb]|\()?\d({_BETWEEN_DIGITS}\d){{6,15}}"
_NOT_A_FLOAT = r"(?<!\d{7}\.0)"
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

_HINT = (
    "(?i:(call|dial|ring|reach|contact|answering|phone|sms|text (me|us)|messages? to)s?"
    r"(( [a-z']+){0,4} (is|at|on|to)| me| us)?( number)?|my( [a-z']+){0,2} number is)"
    r"([ :=#*'>\[-]|\\*\x22|\\+[rn])+"
)
_NOUN_AFTER = r"[ -]\(?(?i:office|fax|mobile|cell|home|work)[^A-Za-z0-9 ]"

_OTHER_NUMBER = OTHER_NUMBER + r"| \d{3} - \d\d - \d{4} $"
_GROUP_BEFORE = r"[A-Z0-9]{2}\d\d $"
_BYTE_BEFORE = r"\b(?:\d[0-9a-f]|[a-f]\d) $"
_BYTE_AFTER = r" (?:\d[0-9a-f]|[a-f]\d)\b"
_DIALLABLE = r"1?[2-9]\d\d[2-9]\d{6}|555\d{7}|0[1-9]\d{8,9}|1[3-9]\d{9}"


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
    if compiled(_OTHER_NUMBER).match(data[first:end]) and not is_whois_style:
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
    if sum(map(len, groups)) < 10 or compiled(_OTHER_NUMBER).match(number):
        return None
    is_in_a_card_or_iban = b" " in number and compiled(_GROUP_BEFORE).match(text_before(data, start, 5))
    if is_in_a_card_or_iban:
        return None
    has_mixed_separators = b"(" not in number and len(set(compiled(r"\D+").findall(number))) > 1
    is_in_hex_dump = len(groups) == 5 and (
        compiled(_BYTE_BEFORE).search(text_before(data, start, 4)) or compiled(_BYTE_AFTER).match(data, end)
    )
    return None if has_mixed_separators or is_in_hex_dump else _check_formatted(data, start, end)


def _check_labelled(data: bytes, start: int, end: int) -> Span | None:
    digits = digits_of(data, start, end)
    return (
        None
        if len(digits) < 7 or not int(digits) or compiled(_OTHER_NUMBER).match(data[start:end])
        else (start, end)
    )


def _check_hinted(data: bytes, start: int, end: int) -> Span | None:
    """Words such as "call" also come before ids and amounts, so the number must look the part."""
    if is_named_as_id(data, start):
        return None
    groups = digit_groups(data, start, end)
    is_grouped = len(groups) > 1 and max(map(len, groups)) > 2 and len(groups) < 6
    return (
        _check_labelled(data, start, end)
        if is_grouped or compiled(_DIALLABLE).fullmatch(b"".join(groups))
        else None
    )


_PHONE = Label(
    "phone",
    "phone, telephone, cellphone, tel, mobile, cell, fax, whatsapp, msisdn, contact number, contact no",
    "telefon, teléfono, téléphone, telefone, telefoon, tél, tlf, handy, mobil, móvil, celular, cellulare, "
    "portable, rufnummer, телефон, телефона, тел, 电话, 電話, 手机, 手機, 携帯, 전화, 휴대폰, هاتف, "
    "الهاتف, फ़ोन, फोन, मोबाइल",
    _ANY_FORMAT + _NOT_A_FLOAT,
    _check_labelled,
    reaches=False,
)

RULES = (
    value_rule("phone", WORD_START, _INTERNATIONAL, _END, _check_international),
    value_rule("phone", NUMBER_START, _NORTH_AMERICAN, _END, _check_formatted),
    value_rule("phone", NUMBER_START, _NATIONAL, _END, _check_national),
    value_rule("phone", WORD_START + _HINT, _ANY_FORMAT, _END, _check_hinted),
    value_rule("phone", NUMBER_START, rf"{_GROUPED}|\d{{10}}", _NOUN_AFTER, _check_hinted),
    *_PHONE.rules,
)
