"""Payment cards and IBANs."""

import re
from functools import cache

from tealtiger.detect.rule import (
    DASH,
    FEW_WORDS,
    LABEL_GAP,
    NUMBER_END,
    NUMBER_START,
    SEPARATOR,
    SPACE,
    WORD_START,
    Rule,
    Span,
    digit_groups,
    is_named_as_id,
    label,
    leading_digits,
    text_before,
)

_ISSUERS = {
    "Visa": r"4\d{12}(\d{3}){0,2}",
    "Mastercard": r"(5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}",
    "American Express": r"3[47]\d{13}",
    "Diners Club": r"3(0[0-59]|[689]\d)\d{11}(\d\d)?",
    "JCB": r"35\d{14}(\d{3})?|(2131|1800)\d{11}",
    "Discover, UnionPay, RuPay, Maestro": r"(6\d|5[06-8])\d{14}|(6011|62\d\d|65\d\d)\d{13,15}|81\d{14}",
    "Mir": r"220[0-4]\d{12}",
}
_ISSUED = re.compile("|".join(_ISSUERS.values()).encode())
_BARE_CARD = r"4\d{12}|(3\d|[45]\d|6\d|2[1-7]|81)\d{12,17}|1800\d{11}"
_GROUPED_CARD = (
    rf"[2-68]\d{{3}}(({SEPARATOR}\d{{4}}){{3}}({SEPARATOR}\d{{3}})?|{SEPARATOR}\d{{6}}{SEPARATOR}\d{{4,5}})"
)
_CARD_LABEL = label("card", "cc", "ccn", "pan", "visa", "mastercard", "amex", "maestro", "creditcard")
_ROW_BEFORE = re.compile(rb"(?:\d{4} ){3,4}$|[A-Z]{2}\d\d (?:\w{4} )*$")
_ROW_AFTER = re.compile(rb"(?: \d{4}){3,4}")

# Countries that use IBANs without being in the registry that stdnum ships, by length.
_UNREGISTERED_IBANS = {
    25: "AO CV GW MZ",
    26: "DZ IR",
    27: "CF CG CM GA GQ KM MG TD",
    28: "BF BJ CI MA ML NE SN TG",
}
_IBAN_GAP = rf"({SPACE}|{DASH})?"
_UPPER_IBAN = rf"[A-Z]{{2}}{SPACE}?\d\d({_IBAN_GAP}[A-Z0-9]{{4}}){{2}}"
# Most pairs of a to f are left out, or one hash in twenty would be a candidate.
_LOWER_IBAN = rf"([g-z][a-z]|[a-f][g-z]|[abde]e|ad|ba)\d\d({_IBAN_GAP}[a-z0-9]{{4}}){{2}}"
_IBAN_CHARACTER = re.compile(rf"{_IBAN_GAP}(?P<character>[A-Za-z0-9])".encode())


def _passes_luhn(digits: bytes) -> bool:
    from stdnum import luhn

    return bool(luhn.checksum(digits.decode()) == 0)


def _is_card(digits: bytes) -> bool:
    return _ISSUED.fullmatch(digits) is not None and _passes_luhn(digits)


def _check_bare_card(data: bytes, start: int, end: int) -> Span | None:
    return (start, end) if _is_card(data[start:end]) and not is_named_as_id(data, start) else None


def _check_grouped_card(data: bytes, start: int, end: int) -> Span | None:
    for digits, stop in leading_digits(data, start, end)[:2]:
        if _is_card(digits):
            return None if _is_in_a_row(data, start, stop) else (start, stop)
    return None


def _is_in_a_row(data: bytes, start: int, end: int) -> bool:
    """Whether the groups belong to an IBAN or a table, where one stretch in ten passes the checksum."""
    sides = (_ROW_BEFORE.search(text_before(data, start, 20)), _ROW_AFTER.match(data, end))
    neighbours = [b"".join(digit_groups(side.string, *side.span())) for side in sides if side]
    return bool(neighbours) and not any(map(_is_card, neighbours))


def _check_labelled_card(data: bytes, start: int, end: int) -> Span | None:
    """A number that is called a card needs no known issuer."""
    digits = b"".join(digit_groups(data, start, end))
    return (start, end) if int(digits) and _passes_luhn(digits) else None


@cache
def _iban_format(country: str) -> tuple[int, bool]:
    """The length of a country's IBANs (0 if it has none), and whether the registry knows their structure."""
    from stdnum import numdb

    if structure := numdb.get("iban").info(country)[0][1].get("bban"):
        return 4 + sum(map(int, re.findall(r"\d+", structure))), True
    return next((size for size, names in _UNREGISTERED_IBANS.items() if country in names), 0), False


def _check_iban(data: bytes, start: int, end: int) -> Span | None:
    from stdnum import iban
    from stdnum.iso7064 import mod_97_10

    length, is_registered = _iban_format(data[start : start + 2].decode().upper())
    number, end = "", start
    while len(number) < length and (match := _IBAN_CHARACTER.match(data, end)):
        number, end = number + match["character"].decode(), match.end()
    if len(number) != length or data[end : end + 1].isalnum() or not (number.isupper() or number.islower()):
        return None
    if is_registered:
        return (start, end) if iban.is_valid(number, check_country=False) else None
    return (start, end) if mod_97_10.is_valid(number[4:] + number[:4]) else None


RULES = (
    # A spreadsheet or a data frame may have turned the number into a float.
    Rule("credit_card", NUMBER_START, _BARE_CARD, rf"(\.0)?{NUMBER_END}", _check_bare_card),
    Rule("credit_card", NUMBER_START, _GROUPED_CARD, NUMBER_END, _check_grouped_card),
    Rule(
        "credit_card",
        _CARD_LABEL + FEW_WORDS + LABEL_GAP,
        rf"\d({SEPARATOR}?\d){{11,18}}",
        NUMBER_END,
        _check_labelled_card,
        listed=True,
    ),
    Rule("iban", WORD_START, f"{_UPPER_IBAN}|{_LOWER_IBAN}", "", _check_iban),
)
