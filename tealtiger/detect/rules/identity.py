"""Numbers that a state or a health service gives to a person."""

from functools import partial
from importlib import import_module

from tealtiger.detect.rule import Span, compiled, value_rule
from tealtiger.detect.rules.context import (
    OTHER_NUMBER,
    digits_of,
    is_among_numbers,
    is_named_as_id,
    text_before,
)
from tealtiger.detect.rules.labels import Label
from tealtiger.detect.syntax import DASH, NUMBER_END, NUMBER_START, SEPARATOR, SPACE

# Not stdnum's check, which passes over well-known numbers that are real people's all the same.
_POSSIBLE_SSN = r"(?!000|666|9)\d{3}(?!00)\d\d(?!0000)\d{4}|9\d\d(5\d|6[0-5]|7\d|8[0-8]|9[0-24-9])\d{4}"
_SSN = rf"\d{{3}}{SEPARATOR}?\d\d{SEPARATOR}?\d{{4}}"
_SSN_NAMES = "ssn, itin, social security, soc sec, social number, social num, tax id, taxpayer id"
_SSN_MARKS = "ss #, soc  sec"

_GROUP = r"(?=[A-Za-z]{0,6}\d)[A-Za-z\d]{1,34}+"
IDENTIFIER = (
    r"[A-Z]{2} \d\d ?\d\d ?\d\d [A-Z]\b|"  # A British National Insurance number ends in a word of one letter.
    rf"(?:[A-Z]{{1,5}}[ -]){{0,2}}{_GROUP}"
    rf"(?:(?:{DASH}|[./+])[A-Za-z\d]{{1,12}}+(?<![a-z]{{2}})"
    rf"|{SPACE}(?=[A-Z]{{0,3}}\d)[A-Z\d]{{1,10}}+(?![a-z]|[:/]\d)){{0,8}}"
    r"(?: ?\([\dA]\))?"
)

# A number after one of these is taken at its word: a mistyped id is personal data too.
_ID_NAMES = (
    "national id, national identity, national identification, national insurance, "
    "identity card, identity number, identity document, id card, government id, personal id, "
    "personal identification number, personal identity, personal code, citizen id, resident id, "
    "resident registration, social insurance, tax number, tax identification, tax file, emirates id, "
    "national number, national registration, individual number, citizen service number, identity code"
)
_ID_NAMES_BY_COUNTRY = {
    "Argentina, Colombia, Ecuador, Peru, Spain": "dni, cuil, cédula, documento de identidad, "
    "seguridad social",
    "Austria, Germany, Switzerland": "steuer id, steueridentifikationsnummer, steuernummer, idnr, "
    "identifikationsnummer, personalausweis, ausweisnummer, sozialversicherungsnummer, "
    "rentenversicherungsnummer, sv nr, sv nummer, ahv",
    "Belgium, Netherlands": "bsn, burgerservicenummer, rijksregisternummer, registre national, niss",
    "Brazil, Portugal": "cpf, cartão de cidadão, contribuinte",
    "Canada, France": "assurance sociale, sécurité sociale, sécu, insee, numéro fiscal, carte d'identité",
    "China, Hong Kong, Taiwan": "身份证, 身份證, 身分證, 公民身份, chinese id, hkid",
    "Czechia, Poland, Romania": "rodné číslo, pesel, dowód osobisty, cod numeric personal",
    "Hungary": "személyi szám, személyi azonosító, taj szám",
    "India": "aadhaar, aadhar, आधार, permanent account number, voter id",
    "Indonesia, Malaysia, Pakistan, Singapore": "ktp, nomor induk kependudukan, mykad, nric, cnic",
    "Ireland, United Kingdom": "ppsn, pps number, nino, ni number",
    "Israel": "israeli id, teudat zehut, תעודת זהות",
    "Italy": "codice fiscale, fiscal code, carta d'identità",
    "Japan": "マイナンバー, 個人番号",
    "Mexico": "curp, seguro social",
    "Nordic countries": "personnummer, fødselsnummer, henkilötunnus, hetu, cpr nummer, cpr nr, kennitala, "
    "isikukood",
    "Russia, Ukraine": "снилс, snils, инн, рнокпп, іпн",
    "Saudi Arabia": "iqama, رقم الهوية",
    "South Korea": "주민등록, 주민번호",
    "South Africa": "african id, sa id",
    "Thailand": "thai id, บัตรประชาชน, เลขประจำตัวประชาชน",
    "Türkiye": "kimlik, tckn",
}
# These names have other meanings, so the number must pass one of stdnum's checks for them.
_CHECKED_NAMES = {
    "sin, nas": "ca.sin",
    "tfn": "au.tfn",
    "ird": "nz.ird",
    "nif, nie": "es.nif pt.nif fr.nif",
    "nir": "fr.nir",
    "pan": "in_.pan",
    "rut": "cl.rut",
    "rfc": "mx.rfc",
    "cuit": "ar.cuit",
    "nik": "id.nik",
    "cpr": "dk.cpr",
    "cnp": "ro.cnp",
    "egn, егн": "bg.egn",
    "oib": "hr.oib",
    "amka": "gr.amka",
    "avs": "ch.ssn",
    "pps": "ie.pps",
    "inn": "ru.inn",
    "rrn": "kr.rrn",
    "nip": "pl.nip",
    "utr": "gb.utr",
    "my number": "jp.in_",
    "tin, id number, id no": "de.idnr za.idnr cn.ric il.idnr th.pin tr.tckimlik es.nif id.nik",
}
# Formats that need no label, because their shape and their checksum together are rare in anything else.
_UNMISTAKABLE = {
    "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
    "be.nn": r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d",
    "ch.ssn": r"756\.\d{4}\.\d{4}\.\d\d",
    "cl.rut": r"\d\d?\.\d{3}\.\d{3}-[\dkK]",
    "cn.ric": r"[1-6]\d{5}(19|20)\d\d[01]\d[0-3]\d{4}[\dX]",
    "es.nif": r"[XYZ\d]\d{7}-?[G-Z]",
    "fi.hetu": r"[0-3]\d[01]\d{3}[-A]\d{3}[A-Y]",
    "fr.nir": r"[12] \d\d [01]\d \d[\dAB] \d{3} \d{3} \d\d",
    "it.codicefiscale": r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",
    "kr.rrn": r"\d\d[01]\d[0-3]\d-[1-4]\d{6}",
    "mx.curp": r"[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d",
}


def _check_formatted_ssn(data: bytes, start: int, end: int) -> Span | None:
    if is_among_numbers(data, start, end) or is_named_as_id(data, start):
        return None
    return (start, end) if compiled(_POSSIBLE_SSN).fullmatch(digits_of(data, start, end)) else None


def _check_labelled_ssn(data: bytes, start: int, end: int) -> Span | None:
    """The label is evidence enough, unless the number is a blank form's."""
    digits = digits_of(data, start, end)
    return (start, end) if int(digits[:3]) and int(digits[3:5]) and int(digits[5:]) else None


def check_identifier(data: bytes, start: int, end: int) -> Span | None:
    """Whether what follows a label could be an id, and is not a date, an amount or a blank form's zeros."""
    value = data[start:end].removesuffix(b".0")
    digits = digits_of(value, 0, len(value))
    is_long_enough = len(digits) >= 6 or (len(digits) >= 3 and len(value) >= 8 and value.isupper())
    is_hash = len(value) >= 24 and compiled("[a-f]").search(value)
    if not is_long_enough or not int(digits) or is_hash or compiled(OTHER_NUMBER).match(value):
        return None
    return start, start + len(value)


def _check_foreign_ssn(data: bytes, start: int, end: int) -> Span | None:
    """Forms call many countries' numbers an SSN. One in the US format has its own category."""
    is_american = compiled(rf"{_SSN}(?:\.0|{SPACE}\d.*)?").fullmatch(data, start, end)
    return None if is_american else check_identifier(data, start, end)


def _is_valid(modules: str, value: bytes) -> bool:
    number = value.decode().removesuffix(".0")
    return any(import_module(f"stdnum.{name}").is_valid(number) for name in modules.split())


def _check_by_name(data: bytes, start: int, end: int) -> Span | None:
    """A column's heading is out of sight, so a value with no name before it may pass any of the checks."""
    before = text_before(data, start, 64).lower()
    named = [
        modules
        for names, modules in _CHECKED_NAMES.items()
        if any(name.encode() in before for name in names.split(", "))
    ]
    is_valid = _is_valid(" ".join(named or _CHECKED_NAMES.values()), data[start:end])
    return check_identifier(data, start, end) if is_valid else None


def _check_unmistakable(data: bytes, start: int, end: int) -> Span | None:
    value = data[start:end]
    modules = " ".join(name for name, shape in _UNMISTAKABLE.items() if compiled(shape).fullmatch(value))
    return (start, end) if _is_valid(modules, value) and not is_named_as_id(data, start) else None


_identifier = partial(Label, shape=IDENTIFIER, check=check_identifier)
_LABELS = (
    Label("ssn", _SSN_NAMES, _SSN_MARKS, _SSN, _check_labelled_ssn),
    Label("national_id", _SSN_NAMES, _SSN_MARKS, IDENTIFIER, _check_foreign_ssn),
    Label("national_id", "", ", ".join(_CHECKED_NAMES), IDENTIFIER, _check_by_name),
    _identifier("national_id", _ID_NAMES, ", ".join(_ID_NAMES_BY_COUNTRY.values())),
    _identifier(
        "passport",
        "passport",
        "reisepass, passnummer, pasaporte, passeport, passaporte, passaporto, paspoort, paszport, "
        "paszportu, pasaport, паспорт, паспорта, 护照, 護照, パスポート, 旅券, 여권, جواز السفر, पासपोर्ट",
    ),
    _identifier(
        "drivers_license",
        "driver's license, driver's licence, driver license, driver licence, driving licence, "
        "driving license, license number, licence number, dl number, dl no",
        "dl #, führerschein, fuehrerschein, permis de conduire, licencia de conducir, permiso de conducir, "
        "carnet de conducir, carta de condução, cnh, patente di guida, rijbewijs, prawo jazdy, körkort, "
        "водительское удостоверение, 驾驶证, 驾照, 免許証, 운전면허",
    ),
    _identifier(
        "health_id",
        "nhs, medicare, medicaid, medical record, mrn, health insurance, health card, health plan, "
        "health id, health number, patient id, patient number, insurance id, health plan beneficiary",
        "ohip, mbi, krankenversicherung, krankenversichertennummer, versichertennummer, carte vitale, "
        "tarjeta sanitaria, tessera sanitaria, cartão sus, полис омс, 医保, 保険証, 건강보험",
    ),
)

RULES = (
    value_rule(
        "ssn", rf"{NUMBER_START}|\w_", rf"\d{{3}}{DASH}\d\d{DASH}\d{{4}}", NUMBER_END, _check_formatted_ssn
    ),
    value_rule(
        "ssn",
        NUMBER_START,
        rf"\d{{3}}({SPACE}\d\d{SPACE}|\.\d\d\.| - \d\d - )\d{{4}}",
        NUMBER_END,
        _check_formatted_ssn,
    ),
    value_rule(
        "national_id", NUMBER_START, "|".join(_UNMISTAKABLE.values()), NUMBER_END, _check_unmistakable
    ),
    *(rule for label in _LABELS for rule in label.rules),
)
