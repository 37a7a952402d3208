"""Undoes what hides a value from a pattern: invisible characters, look-alikes and escapes."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property, lru_cache

from tealtiger.detect.rule import compiled
from tealtiger.detect.syntax import ODD_DASH, ODD_SPACE

_INVISIBLE = (
    r"\xc2\xad|\xcd\x8f|\xe1\xa0\x8e|\xe2\x80[\x8b-\x8f\xaa-\xae]"
    r"|\xe2\x81[\xa0-\xa9]|\xef\xb8[\x80-\x8f]|\xef\xbb\xbf"
)
_OTHER_DIGIT = r"\xd9[\xa0-\xa9]|\xdb[\xb0-\xb9]|\xe0\xa5[\xa6-\xaf]|\xf0\x9d\x9f[\x8e-\xbf]"
_FULL_WIDTH = r"\xef\xbc[\x8b\x8d\x8e\x90-\x99\xa0-\xba\xbf]|\xef\xbd[\x81-\x9a]"
_ENTITY = r"&(?:#\d{2,6}|#[xX][0-9a-fA-F]{2,5}|commat|period|plus|hyphen|ndash|nbsp|quot|apos|[a-zA-Z]acute);"
_ESCAPED = r"(?:/|u(?i:00[2-7a-f][0-9a-f]|0[1-9a-f][0-9a-f]{2}|[1-9a-cf][0-9a-f]{3}|d[0-7][0-9a-f]{2}))"
# Each branch starts with a plain byte, which lets `re` skip ahead quickly.
_CHARACTERS = rf"{_INVISIBLE}|{_OTHER_DIGIT}|{_FULL_WIDTH}|{_ENTITY}|\xe2\x80[\x90\x91]"
_IN_JSON = rf"{_CHARACTERS}|\\\\(?:\\\\){{0,7}}{_ESCAPED}"

DISGUISE = rf"{_IN_JSON}|[a-z]\xe2\x80\x93"
"""What `undisguised` changes. Odd dashes and spaces in numbers are common, so rules read them as they are."""
_DISGUISE = rf"{_IN_JSON}|\xe2\x80\x93(?<=[a-z]...)"
_ANY_SPELLING = (
    rf"{_CHARACTERS}|\\\\{{0,15}}(?:{_ESCAPED}|[nrt])|{ODD_DASH}|{ODD_SPACE}"
    r"|\xef\xbc[\x81-\xbf]|\xef\xbd[\x80-\x9e]"
)
UNFINISHED_SPELLING = r"(?:\\{1,16}(?:u[0-9a-fA-F]{0,3})?|&#?\w{0,7})\Z"
_SHORT_ESCAPES = {"n": b"\n", "r": b"\r", "t": b"\t", "/": b"/"}


class Rewritten:
    """Some data with each match of a pattern rewritten, and the way between their offsets."""

    def __init__(self, data: bytes, pattern: str, rewrite: Callable[[bytes], bytes]) -> None:
        self._data, self._pattern, self._rewrite = data, compiled(pattern), rewrite

    @cached_property
    def text(self) -> bytes:
        return self._pattern.sub(lambda match: self._rewrite(match[0]), self._data)

    def original(self, position: int) -> int:
        old, new = self._ends
        index = bisect_right(new, position) - 1
        return old[index] + position - new[index]

    def rewritten(self, position: int) -> int:
        """A position inside a match counts as the match's start, or as a place in what it became."""
        old, new = self._ends
        index = bisect_right(old, position) - 1
        moved = new[index] + position - old[index]
        return min(moved, max(new[index + 1] - 1, new[index])) if index + 1 < len(new) else moved

    @cached_property
    def _ends(self) -> tuple[list[int], list[int]]:
        old, new = [0], [0]
        for match in () if self.text is self._data else self._pattern.finditer(self._data):
            new.append(new[-1] + match.start() - old[-1] + len(self._rewrite(match[0])))
            old.append(match.end())
        return old, new


def undisguised(encoded: bytes) -> Rewritten:
    """JSON as a reader would take it. It stays JSON: no quote or backslash is added."""
    return Rewritten(encoded, _DISGUISE, _plain_in_json)


def folded(text: bytes) -> Rewritten:
    """Plain text with its escapes undone, and in ASCII where there is an ASCII twin."""
    return Rewritten(text, _ANY_SPELLING, _plain)


@lru_cache(maxsize=4096)
def _plain_in_json(written: bytes) -> bytes:
    return re.sub(rb"[\x00-\x1f\\]", b" ", _plain(written).replace(b'"', b"'"))


@lru_cache(maxsize=4096)
def _plain(written: bytes) -> bytes:
    character = written.decode()
    if written.startswith(b"&"):
        import html

        character = html.unescape(character)
    if written.startswith(b"\\"):
        escape = character.lstrip("\\")
        if escape in _SHORT_ESCAPES:
            return _SHORT_ESCAPES[escape]
        character = chr(int(escape[1:], 16))
    if character.isdecimal():
        return b"%d" % int(character)
    if compiled(ODD_DASH).fullmatch(character.encode()):
        return b"-"
    if compiled(_INVISIBLE).fullmatch(character.encode()):
        return b""
    twin = unicodedata.normalize("NFKC", character)
    return (twin if twin.isascii() and len(twin) == 1 else character).encode()
