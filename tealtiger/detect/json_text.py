"""Fits findings to the JSON that a text may hold, so that it is still valid once they are replaced."""

from tealtiger.detect.rule import LOOKAHEAD, compiled, end_of

BEHIND = 256
"""How much of the text before a value decides how its replacement is written."""

_CONTENT = r'(?:[^"\\]++|\\.)*+'
# A quote that touches a word marks inches, and one after a backslash belongs to JSON inside a string.
_UP_TO_AN_OPEN_STRING = rf'(?:[^"]++|(?<=[\w\\])"|"{_CONTENT}")*+'
_NUMBER = r"-?\d++(?:\.\d++)?"
_BARE_NUMBER = rf"({_NUMBER})\s{{0,16}}(?:[,\]}})]|\\+[rn])"
_MARKS = r"(?:[\s,:\[\]{}]++|null|true|false)*+"
_BETWEEN_STRINGS = r"(?:[\s,:\[\]{}()\d.+-]++|null|true|false|None|\\+[nrt])*+"
_BEFORE_A_VALUE_REVERSED = r"(?:\s|[nrt]\\++)*+[:,\[(]"

Part = tuple[int, int, str]
"""A span to replace, and the quote that its replacement needs on each side."""


class JsonText:
    """Reads a text forwards, since nothing near a quote says whether it opens a string or closes one.

    No string of JSON spans lines, so a stray quote in other text misleads it only to the end of its line.
    """

    def __init__(self) -> None:
        self.position = 0
        """How far it has read."""
        self._is_in_string = False

    def read_to(self, data: bytes, place: int) -> None:
        if (line := data.rfind(b"\n", self.position, place)) >= 0:
            self.position, self._is_in_string = line + 1, False
        while self.position < place:
            pattern = _CONTENT if self._is_in_string else _UP_TO_AN_OPEN_STRING
            self.position = end_of(pattern, data, self.position, place)
            if not data.startswith(b'"', self.position, place):
                return
            self.position, self._is_in_string = self.position + 1, not self._is_in_string

    def parts_of(self, data: bytes, start: int, end: int) -> list[Part]:
        """What to replace of a finding. Ask in the text's order."""
        signed = start - data.startswith(b"-", start - 1, start)
        number = compiled(_BARE_NUMBER).match(data, signed)
        quote = _quote_after(data, signed) if number or data.startswith((b"[", b"{"), start) else ""
        if not quote and data.find(b'"', start, end) < 0:  # It lies within one string, or in none.
            return [(start, end, "")]
        self.read_to(data, start)
        if quote == '"' and not self._is_in_string:
            parts = _values_in(data, signed, end, is_in_string=False)
        elif number and quote and quote != '"':  # A Python literal, or JSON inside a string.
            parts = [(signed, max(end, number.end(1)), quote)]
        else:
            parts = _values_in(data, start, end, is_in_string=True) if self._is_in_string else []
        return parts or [(start, end, "")]


def _values_in(data: bytes, start: int, end: int, is_in_string: bool) -> list[Part]:
    """The strings and numbers of a finding, without the marks and keys. Empty if it is not JSON."""
    parts: list[Part] = []
    position, limit = start, end + LOOKAHEAD
    while position < end:
        if is_in_string:
            closing = end_of(_CONTENT, data, position, limit)
            is_key = position > start and compiled(r'"\s*+:').match(data, closing, limit)
            if closing > position and not is_key:
                parts.append((position, min(closing, end), ""))
            if closing < end and not compiled(r'"\s*+(?:[,:\]}]|\Z)').match(data, closing, limit):
                return []
            position, is_in_string = closing + 1, False
        elif (position := end_of(_MARKS, data, position, limit)) >= end:
            break
        elif number := compiled(_BARE_NUMBER).match(data, position, limit):
            parts.append((*number.span(1), '"'))
            position = number.end(1)
        elif data.startswith(b'"', position):
            position, is_in_string = position + 1, True
        else:
            return []
    return parts


def _quote_after(data: bytes, place: int) -> str:
    """The quote that strings have here, if a number at `place` is a bare value of JSON or the like."""
    preceding = data[max(0, place - BEHIND) : place]
    last = max(preceding.rfind(b'"'), preceding.rfind(b"'"))
    between = preceding[last + 1 :]
    if not compiled(_BEFORE_A_VALUE_REVERSED).match(between[::-1]):
        return ""
    if not compiled(_BETWEEN_STRINGS).fullmatch(between):
        return ""
    if last < 0:
        return '"' if b"[" in between or (len(between) == BEHIND and b"," in between[-24:]) else ""
    if not between.lstrip().startswith((b":", b",", b"]", b"}", b")")):  # That quote opened a string.
        return ""
    # A quote has 0, 1, 3 or 7 backslashes, by its depth. Any others end the string's own text.
    backslashes = last - len(preceding[:last].rstrip(b"\\"))
    return "\\" * (backslashes & ~(backslashes + 1)) + chr(preceding[last])
