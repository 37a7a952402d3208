"""What checks need to know of a candidate's digits and of the text around it."""

from functools import cache
from typing import NamedTuple

from tealtiger.detect.rule import compiled, end_of

_DIGITS = r"%(?:25)?[0-9A-Fa-f]{2}|(\d+)"
_NOT_DIGITS = bytes(range(256)).translate(None, b"0123456789")
_PERCENT, _SPACE = b"% "  # As numbers, which `in` finds several times as fast.
# Read backwards from a number. A key such as "invoices" names what holds the value, and not the value.
_THINGS = (
    "order invoice tracking shipment part ticket transaction trace product item confirmation booking case"
    " reference policy claim reservation receipt loyalty flight"
)
_PEOPLE = "member customer"  # "Customer:" may precede anything of theirs, so these need an id's word or a #.
_CODES = "serial sku isbn imei ean gtin"
_ID_WORDS = "id number num no code ref"
_ID_GAP = r"""[ :=#.'"\\\[]*+(?:si )?"""


def _backwards(words: str) -> str:
    return f"(?:{words[::-1].replace(' ', '|')})"


_AN_ID_OF = rf"{_backwards(_ID_WORDS)}[ _-]?s?{_backwards(f'{_THINGS} {_PEOPLE} {_CODES}')}"
_NAMED_AS_ID = (
    rf"(?i)(?={_ID_GAP}[a-z])"  # Without a word, none of the lists need be tried.
    rf"(?:{_ID_GAP}s?(?:{_AN_ID_OF}|{_backwards(_CODES)})|[ :#]++{_backwards(_THINGS)}"
    rf"|[ :]*+#[ :#]*+{_backwards(_PEOPLE)})"
)
OTHER_NUMBER = r"""(?x)
      (?:19|20)\d\d ([-/.]) [01]?\d \1 [0-3]?\d (?!\d)      # a date, year first
    | [0-3]?\d ([-/.]) [0-3]?\d \2 (?:19|20)\d\d (?!\d)     # a date, year last
    | (?:19|20)\d\d \D+ (?:19|20)\d\d $                     # a range of years
    | \d+ \. (?!0$) \d+ (?:$|[ ])                           # a decimal
    | \d{1,3} (?:\.\d{1,3}){3} $                            # an IP address
    | \d{1,3} (?:[ .]?000)+ $                               # a round amount
"""


class Quoted(NamedTuple):
    start: int
    end: int
    after: int
    """Past the closing quote. It equals `end` if there is none."""


def text_before(data: bytes, start: int, size: int = 32) -> bytes:
    return data[start - size if start > size else 0 : start]


def digit_groups(data: bytes, start: int, end: int) -> list[bytes]:
    return [group for group in compiled(_DIGITS).findall(data, start, end) if group]


def digits_of(data: bytes, start: int, end: int) -> bytes:
    text = data[start:end]
    return b"".join(digit_groups(data, start, end)) if _PERCENT in text else text.translate(None, _NOT_DIGITS)


def leading_digits(data: bytes, start: int, end: int) -> list[tuple[bytes, int]]:
    """The digits up to the end of each group, and where it ends, longest first: other numbers may follow."""
    digits = b""
    prefixes = []
    for group in compiled(_DIGITS).finditer(data, start, end):
        if group[1]:
            digits += group[1]
            prefixes.append((digits, group.end()))
    return prefixes[::-1]


def is_named_as_id(data: bytes, start: int) -> bool:
    """Whether the words before a number call it an order id or the like."""
    return compiled(_NAMED_AS_ID).match(text_before(data, start)[::-1]) is not None


def is_among_numbers(data: bytes, start: int, end: int) -> bool:
    """Whether a number written with spaces is only a stretch of a longer row of numbers."""
    if data[end : end + 1] != b" " or _SPACE not in data[start:end]:
        return False
    return compiled(r"\d  \d").fullmatch(text_before(data, start, 2) + data[end : end + 2]) is not None


def quoted_at(data: bytes, position: int) -> Quoted | None:
    """The string that opens at `position`, at whatever depth of JSON its backslashes show."""
    opening = compiled(r"""(?:\\{1,7})?"|['`]""").match(data, position)
    if opening is None:
        return None
    quote = opening[0]
    for marks in (quote * 3, quote):
        if data.startswith(marks, position):
            break
    start = position + len(marks)
    end = end_of(_inside(quote, len(marks) > len(quote)), data, start)
    return Quoted(start, end, end + len(marks) * data.startswith(marks, end))


@cache
def _inside(quote: bytes, is_triple: bool) -> str:
    depth = len(quote) - 1
    mark = rf'\\{{{depth}}}"' if quote.endswith(b'"') else quote.decode()
    inner = f"(?!(?:{mark}){{3}}){mark}" if is_triple else mark * 2  # CSV, SQL and YAML double a quote.
    if not quote.endswith(b'"'):
        return rf"""(?:[^{mark}"\\]++|{inner}|\\\\(?:\\\\|{mark}(?![\s,;)]))|\\.)*+"""
    backslash = rf"\\{{{depth + 1}}}"
    return rf'(?:[^"\\]++|{inner}|{backslash}(?:{backslash}|{mark})|\\++[^"\\])*+'
