"""Payment cards, IBANs and bank accounts."""

import re
from functools import cache

from tealtiger.detect.rule import Span, compiled, value_rule
from tealtiger.detect.rules.context import digits_of, is_named_as_id, leading_digits, text_before
from tealtiger.detect.rules.identity import IDENTIFIER, check_identifier
from tealtiger.detect.rules.labels import Label
from tealtiger.detect.syntax import DASH, FLOAT_END, NEWLINE, NUMBER_END, NUMBER_START, SEPARATOR, SPACE

_ISSUERS = {
    "Visa": r"4\d{12}(\d{3}){0,2}",
    "Mastercard": r"(5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}",
    "American Express": r"3[47]\d{13}",
    "Diners Club": r"3(0[0-59]|[689]\d)\d{11}(\d\d)?",
    "JCB": r"35\d{14}(\d{3})?|(2131|1800)\d{11}",
    "Discover, UnionPay, RuPay, Maestro": r"(6\d|5[06-8])\d{14}|(6011|62\d\d|65\d\d)\d{15}|81\d{14}",
    "Mir": r"220[0-4]\d{12}",
}
_BARE_CARD = "|".join(_ISSUERS.values())
_CARD_GAP = rf"({SEPARATOR}|\+| ?{NEWLINE})"
_GROUPED_CARD = (
    rf"[2-68]\d{{3}}(({_CARD_GAP}\d{{4}}){{3}}({SEPARATOR}\d{{3}})?|{_CARD_GAP}\d{{6}}{_CARD_GAP}\d{{4,5}})"
)
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_ROW_BEFORE = r"(?:\d{4} ){3,4}$|[A-Z]{2}\d\d (?:\w{4} )*$"
_ROW_AFTER = r"(?: \d{4}){3,4}"

# Countries that use IBANs without being in the registry that stdnum ships, by length.
_UNREGISTERED_IBANS = {
    25: "AO CV GW MZ",
    26: "DZ IR",
    27: "CF CG CM GA GQ KM MG TD",
    28: "BF BJ CI MA ML NE SN TG",
}
_IBAN_GAP = rf"({SPACE}|{DASH}| ?{NEWLINE})"
# Most pairs of a to f are left out, or one hash in twenty would be a candidate.
_IBAN_COUNTRY = "[A-Z]{2}|[g-z][a-z]|[a-f][g-z]|[abde]e|ad|ba"
_IBAN_START = (
    rf"({_IBAN_COUNTRY})\d\d({_IBAN_GAP}?[A-Za-z0-9]{{8}}|({_IBAN_GAP}[A-Za-z0-9]{{4}}){{2}})"
    rf"|[A-Z]{{2}}{SPACE}\d\d{SPACE}[A-Z0-9]{{4}}"
)
_CLOUD = r"(?:(?<![a-zA-Z])|(?<=\\[nrt]))(?i:aws|amazon)(?![a-z])"


def _passes_luhn(digits: bytes) -> bool:
    """Not stdnum's, which takes as long as all else that is done for a card."""
    return (sum(digits[-1::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - ord("0") * len(digits)) % 10 == 0


def _is_card(digits: bytes) -> bool:
    return compiled(_BARE_CARD).fullmatch(digits) is not None and _passes_luhn(digits)


def _check_bare_card(data: bytes, start: int, end: int) -> Span | None:
    return (start, end) if _passes_luhn(data[start:end]) and not is_named_as_id(data, start) else None


def _check_grouped_card(data: bytes, start: int, end: int) -> Span | None:
    for digits, stop in leading_digits(data, start, end)[:2]:
        if _is_card(digits):
            return None if _is_in_a_row(data, start, stop) else (start, stop)
    return None


def _is_in_a_row(data: bytes, start: int, end: int) -> bool:
    """Whether the groups belong to an IBAN or a table, where one stretch in ten passes the checksum."""
    if data.count(b"\\n", start, end) > 1:  # A column of numbers, and not one that was wrapped.
        return True
    sides = (
        compiled(_ROW_BEFORE).search(text_before(data, start, 20)),
        compiled(_ROW_AFTER).match(data, end),
    )
    neighbours = [digits_of(side.string, *side.span()) for side in sides if side]
    return bool(neighbours) and not any(map(_is_card, neighbours))


def _check_labelled_card(data: bytes, start: int, end: int) -> Span | None:
    """A number that is called a card needs no known issuer."""
    digits = digits_of(data, start, end)
    is_timestamp = len(digits) == 13 and digits.startswith(b"1")
    return (start, end) if int(digits) and not is_timestamp and _passes_luhn(digits) else None


@cache
def _iban_format(country: str) -> tuple[re.Pattern[bytes], bool] | None:
    """A pattern of the length of a country's IBANs, and whether the registry knows their structure."""
    from stdnum import numdb

    if structure := numdb.get("iban").info(country)[0][1].get("bban"):
        length = 4 + sum(map(int, re.findall(r"\d+", structure)))
    else:
        length = next((size for size, names in _UNREGISTERED_IBANS.items() if country in names), 0)
    pattern = f"({_IBAN_GAP}?[A-Za-z0-9]){{{length}}}(?![A-Za-z0-9])"
    return (re.compile(pattern.encode()), bool(structure)) if length else None


def _check_iban(data: bytes, start: int, end: int) -> Span | None:
    known = _iban_format(data[start : start + 2].decode().upper())
    if known is None:
        return None
    pattern, is_registered = known
    match = pattern.match(data, start)
    return (
        match.span()
        if match and _is_iban(compiled(_IBAN_GAP).sub(b"", match[0]).decode(), is_registered)
        else None
    )


def _is_iban(number: str, is_registered: bool) -> bool:
    from stdnum import iban
    from stdnum.iso7064 import mod_97_10

    is_one_case = number.isupper() or number.islower()
    if not is_one_case or not mod_97_10.is_valid(number[4:] + number[:4]):
        return False
    return not is_registered or bool(iban.is_valid(number, check_country=False))


def _check_account(data: bytes, start: int, end: int) -> Span | None:
    is_a_clouds = compiled(_CLOUD).search(text_before(data, start))
    return None if is_a_clouds else check_identifier(data, start, end)


_CARD = Label(
    "credit_card",
    "card, cc num, cc number, ccn, pan, visa, mastercard, amex, maestro, credit card, debit card",
    "karte, kreditkarte, karten, kreditkarten, tarjeta, carte, cartão, carta, kaart, karta, karty, карта, "
    "карты, 卡号, 信用卡, 银行卡, カード, 카드",
    rf"\d(?:{SEPARATOR}?\d){{11,18}}?(?={FLOAT_END})(?!{SEPARATOR}\d{{2,4}}\b(?!/))|\d{{12,19}}",
    _check_labelled_card,
)
_ACCOUNT = Label(
    "bank_account",
    "bank account, account number, account num, account no, account nr, acct, bank acc, checking account, "
    "savings account, routing number, aba routing, sort code, bban",
    "account #, a/c, kontonummer, konto nr, bankkonto, número de cuenta, cuenta bancaria, clabe, cbu, "
    "numéro de compte, compte bancaire, conta bancária, conta corrente, número da conta, conto corrente, "
    "numero di conto, rekeningnummer, numer konta, numer rachunku, номер счета, номер счёта, расчетный счет, "
    "银行账号, 银行账户, 口座番号, 계좌",
    IDENTIFIER,
    _check_account,
)

RULES = (
    value_rule("credit_card", NUMBER_START, _BARE_CARD, FLOAT_END, _check_bare_card),
    value_rule("credit_card", NUMBER_START, _GROUPED_CARD, NUMBER_END, _check_grouped_card),
    value_rule("iban", rf"{NUMBER_START}|\w_|(?i:iban)-?", _IBAN_START, "", _check_iban),
    *_CARD.rules,
    *_ACCOUNT.rules,
)
