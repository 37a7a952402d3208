"""Undoes what hides a value from a pattern: invisible characters, look-alikes and escapes."""

import re
import unicodedata
from bisect import bisect_right
from functools import lru_cache

from tealtiger.detect.rule import Finding
from tealtiger.detect.syntax import ODD_DASH, ODD_SPACE

_INVISIBLE = (
    r"\xc2\xad|\xcd\x8f|\xe1\xa0\x8e|\xe2\x80[\x8b-\x8f\xaa-\xae]"
    r"|\xe2\x81[\xa0-\xa9]|\xef\xb8[\x80-\x8f]|\xef\xbb\xbf"
)
_OTHER_DIGIT = (
    r"\xd9[\xa0-\xa9]|\xdb[\xb0-\xb9]|\xe0\xa5[\xa6-\xaf]|\xef\xbc[\x90-\x99]|\xf0\x9d\x9f[\x8e-\xbf]"
)
_FULL_WIDTH = r"\xef\xbc[\x81-\xbf]|\xef\xbd[\x80-\x9e]|\xe3\x80\x80"
_ESCAPED = r"u(?i:00[2-7][0-9a-f]|00a[0d]|200[0-9a-f]|201[0-5]|202[a-f]|206[0-9]|2212|feff|ff[0-5][0-9a-f])"

# Folding costs a second pass, so only these bring it on. Odd dashes and spaces in numbers are common,
# and the rules read them as they are.
DISGUISE = (
    rf"[\w@.-]({_INVISIBLE})+([\x00-~]|$)|({_INVISIBLE})\d|\d({_INVISIBLE})+(\xc2|\xe2\x80)"
    rf"|({_OTHER_DIGIT}){{2}}|\d({_OTHER_DIGIT})|({_OTHER_DIGIT})\d|\xef\xbc\xa0|\xef\xbd[\x81-\x9a]"
    r"|\d(\xef\xbc[\x8d\x8e]|\xe3\x80\x80)\d"
    rf"|(\bsk|xox.|glpat|@\w+)({ODD_DASH})|({ODD_DASH})[\w.]{{1,32}}@"
    rf"|\\{_ESCAPED}|:\\+/"
).encode()

# Each branch starts with a plain byte, which lets `re` skip ahead quickly.
_FOLDABLE = re.compile(
    rf"\\\\{{0,15}}(?:{_ESCAPED}|[nrt/])|{_INVISIBLE}|{_OTHER_DIGIT}|{_FULL_WIDTH}|{ODD_DASH}|{ODD_SPACE}".encode()
)
_SHORT_ESCAPES = {"n": b"\n", "r": b"\r", "t": b"\t", "/": b"/"}


def fold(data: bytes) -> bytes:
    """`data` as a reader would take it, in ASCII where there is an ASCII twin."""
    return _FOLDABLE.sub(lambda match: _plain(match[0]), data)


def unfold(findings: list[Finding], data: bytes) -> list[Finding]:
    """Move findings in `fold(data)` to their places in `data`."""
    if not findings:
        return findings
    positions, shifts = [0], [0]
    for match in _FOLDABLE.finditer(data):
        shifts.append(shifts[-1] + len(match[0]) - len(_plain(match[0])))
        positions.append(match.end() - shifts[-1])

    def original(position: int) -> int:
        return position + shifts[bisect_right(positions, position) - 1]

    return [Finding(category, original(start), original(end)) for category, start, end in findings]


@lru_cache(maxsize=1024)
def _plain(written: bytes) -> bytes:
    character = written.decode()
    if character.startswith("\\"):
        escape = character.lstrip("\\")
        if escape in _SHORT_ESCAPES:
            return _SHORT_ESCAPES[escape]
        character = chr(int(escape[1:], 16))
    if character.isdecimal():
        return b"%d" % int(character)
    if re.fullmatch(ODD_DASH.encode(), character.encode()):
        return b"-"
    return unicodedata.normalize("NFKC", character).encode("ascii", errors="ignore")
