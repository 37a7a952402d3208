"""Splits text into terms, such as words, addresses, numbers and links, and finds the links in a text.

Two texts say the same if their terms are equal. A term is never split further, so a part of an address
equals nothing. Look-alike characters stay different.
"""

import html
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal

from tealtiger.payload import text_of

_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
"""Chinese and Japanese put no space between words, so each character is a term."""
_MARKS = r"<>\"`\u201c\u201d\u2018\u00ab\u00bb\u2014\u2026\u3001\uff01\uff08\uff09\uff0c\uff1a\uff1b\uff1f"
_QUOTES = r"\u300a-\u3011"
_CURRENCY = r"$\u00a3\u00a5\u20ac\u20b9"
_DOT = r"[.\u3002\uff0e\uff61]"
_LABEL = rf"(?:[^\W{_UNSPACED}]|[-\u00ad\u0300-\u036f\u200b-\u200f\u2060-\u2064\u24b6-\u24e9\ufeff])++"
_HOST = rf"{_LABEL}(?:{_DOT}{_LABEL})++"
_REST = rf"(?:[^\s(){_MARKS}{_QUOTES}\[\]\u3002]|\u3002(?=[a-z0-9])|\([^\s()]*+\)|\[[^\s\[\]]*+\](?!\())*+"
_AFTER_SCHEME = rf"(?:[^\s/]*@)?{_REST}"
_AFTER_HOST = rf"(?::\d++)?(?:[/?#]{_REST})?"
_SCHEME = r"[a-z][a-z0-9+-]{0,30}://"
_TRAILING = ".,;:!?*'\u2019"
_IBAN_START = r"[a-z]{2}\d\d"
_GROUP_END = r"(?![\w@/-]|[.,:]\w)"

_TERM = "|".join(
    [
        r"[a-z]++(?=\s)",  # Most terms are plain words, and need not be tried against the rest.
        rf"{_SCHEME}{_AFTER_SCHEME}",
        rf"{_LABEL}(?:\.{_LABEL})++(?::\d++)?[/?#]{_REST}",
        rf"[a-z-]{{1,12}}[:=](?=[\w.+-]{{1,64}}@|https?://|{_IBAN_START}[ \w]{{11}})",
        rf"(?P<iban>{_IBAN_START}(?: [a-z0-9]{{4}}){{2,7}}(?: [a-z0-9]{{1,3}})?){_GROUP_END}",
        rf"(?P<digits>(?:\+\d{{1,3}} ?)?(?:\(\d{{1,5}}\) ?)?\d{{1,5}}(?:[ -]\d{{2,8}}){{1,8}}){_GROUP_END}",
        rf"['*](?=[\w'*])|[{_CURRENCY}](?=\d)",
        rf"(?:[^\s(){{}}|,;\[\]\u3002{_MARKS}{_QUOTES}{_UNSPACED}]|(?<=\d),(?=\d{{3}}(?!\d)))++",
        r"\S",
    ]
)
_LINK_START = "|".join(
    [
        rf"(?P<scheme>{_SCHEME}|(?<=[(\"'=<])//|mailto:(?=\S)|javascript:(?=\S)|data:(?=\w+/))",
        rf"[\w.+-]{{1,64}}@{_HOST}(?!(?::\d+)?/)",  # An address is no link.
        rf"(?P<host>{_HOST})",
        _LABEL,
    ]
)
_FILE_ENDINGS = (
    "bmp|cfg|csv|docx?|exe|gif|html?|ics|ini|jpe?g|js|json|log|mp[34]|odt|pdf|png|pptx?|rtf|sql|svg|toml"
    "|tsv|txt|wav|xlsx?|xml|ya?ml"
)
"""Those that are also top-level domains, such as zip and md, do make a link."""


def terms_of(value: object) -> list[str]:
    """Of a text or a number. Each punctuation mark around a term is a term too."""
    text = f"{Decimal(str(value)):f}" if type(value) is float else text_of(value)
    return [term for found in re.finditer(_TERM, _lower(text)) for term in _terms_in(found)]


def is_mark(term: str) -> bool:
    return len(term) == 1 and unicodedata.category(term)[0] == "P"


def links_in(text: str) -> Iterator[str]:
    """All that a mail or chat program may turn into a link, with or without a scheme."""
    text = re.sub(r"&#?\w{1,32};", lambda entity: html.unescape(entity[0]), text)
    text = _lower(re.sub(r"\\([^\w\s])", r"\1", text))  # Markdown's escapes
    start, after_scheme, after_host = map(re.compile, (_LINK_START, _AFTER_SCHEME, _AFTER_HOST))
    position = 0
    while found := start.search(text, position):
        position = found.end()
        if found["scheme"] or (found["host"] and _is_host(found["host"], text[position : position + 1])):
            rest = (after_scheme if found["scheme"] else after_host).match(text, position)
            assert rest is not None
            position = rest.end()
            yield text[found.start() : position].rstrip(_TRAILING).removeprefix("mailto:")


def _is_host(name: str, following: str) -> bool:
    labels = re.split(_DOT, name)
    if len(labels) == 4 and all(map(str.isdecimal, labels)):
        return True
    is_file = re.fullmatch(_FILE_ENDINGS, labels[-1]) and following != "/" and labels[0] != "www"
    return not is_file and any(len(label) > 1 and not label[0].isdecimal() for label in labels[1:])


def _lower(text: str) -> str:
    # Unicode would turn the signs for kelvin, ohm and angstrom into the letters that they look like.
    text = re.sub("[\u212a\u2126\u212b]", "\ufffd", text.removeprefix("\ufeff"))
    return re.sub(r"[^\S\n]+", " ", unicodedata.normalize("NFC", text).lower())


def _terms_in(found: re.Match[str]) -> list[str]:
    text = found[0]
    if text.isalpha() or len(text) == 1:
        return [text]
    if found["iban"]:
        return _iban_and_rest(text.split())
    if found["digits"]:
        is_one_number = sum(map(str.isdecimal, text)) >= 7
        return [re.sub(r"[ ()-]", "", text)] if is_one_number else text.split()
    term = text.rstrip(_TRAILING)
    if re.fullmatch(rf"[^/]*[^\W\d]['\u2019]s|[\d.,]+[{_CURRENCY}]", term):
        term = term[:-1].rstrip(_TRAILING)
    return [*filter(None, [_plain(term)]), *text[len(term) :]]


def _iban_and_rest(groups: list[str]) -> list[str]:
    """The next word may look like one more group. The check digits tell where the number ends."""
    for count in range(len(groups), 2, -1):
        digits = "".join(str(int(each, 36)) for each in "".join([*groups[1:count], groups[0]]))
        if int(digits) % 97 == 1:
            break
    else:
        count = 1 + max(place for place, group in enumerate(groups) if not group.isalpha())
    return ["".join(groups[:count]), *groups[count:]]


def _plain(term: str) -> str:
    """One spelling of an amount, and of a link."""
    if re.fullmatch(r"-?(\d+|\d{1,3}(,\d{3})+)(\.\d{1,2})?", term):
        whole, _, fraction = term.replace(",", "").partition(".")
        return f"{whole}.{fraction}".rstrip("0").rstrip(".")
    link = re.fullmatch(rf"(?:https?://)?({_HOST}(?::\d+)?(?:[/?#].*)?)", term)
    return link[1].removesuffix("/") if link else term
