"""Finds known values in a text, in one pass however many there are."""

import html
import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from urllib.parse import quote

from tealtiger.detect.placeholders import ANY_HIDDEN
from tealtiger.detect.rule import LOOKAHEAD

# Scripts that put no space between words are left out, so each of their characters can start a value.
_LETTER = "[0-9A-Za-z\u00c0-\u024f\u0370-\u052f]"
_PIECE = re.compile(rf"{ANY_HIDDEN}|\\[nrt]|%[0-9A-F]{{2}}|{_LETTER}+|\S")
_UNFINISHED_PIECE = re.compile(rf"(?:\[[\w:]{{0,73}}|\\|%[0-9A-F]?|{_LETTER}+)\Z")
_INSIDE_A_WORD = re.compile(rf"(?<={_LETTER}){_LETTER}")


class Recurring:
    """A value counts as whole words, also with the escapes of JSON, Python, HTML or a URL."""

    def __init__(self, values: Mapping[str, str], earlier: "Recurring | None" = None) -> None:
        """`values` are by the ways in which they have been written. It also finds what `earlier` does."""
        self._values: dict[str, str] = earlier._values.copy() if earlier else {}
        """By each way to write them. Those of several words are also there in lower case."""
        self._lengths: dict[str, list[int]] = earlier._lengths.copy() if earlier else {}
        """Of those ways, by their first piece. The longest comes first."""
        lengths: dict[str, set[int]] = {}
        for written, value in values.items():
            # Shorter ones are everywhere, and mostly mean something else.
            for form in _forms(written) if len(value.strip()) >= (4 if value.isdigit() else 2) else ():
                self._values[form] = value
                if " " in value:
                    self._values.setdefault(form.lower(), value)
                if first := _PIECE.match(form):
                    lengths.setdefault(first[0].lower(), set()).add(len(form))
        for start, found in lengths.items():
            self._lengths[start] = sorted(found.union(self._lengths.get(start, ())), reverse=True)

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The start and end of each, and the value. The longest wins."""
        reached = 0
        for piece in _PIECE.finditer(text) if self._lengths else ():
            for length in self._lengths.get(piece[0].lower(), ()):
                start, end = piece.start(), piece.start() + length
                is_whole = start >= reached and end <= len(text) and not _INSIDE_A_WORD.match(text, end)
                if is_whole and (value := self._written_as(text[start:end])):
                    yield start, (reached := end), value

    def settled(self, text: str) -> int:
        """For the start of a longer text: the place before which more cannot change what is found."""
        starts = (piece.start() for piece in _PIECE.finditer(text))
        cut = next((start for start in starts if self._may_go_on(text, start)), len(text))
        # A replacement depends on the text just after its value.
        unsettled = (start for start, end, _ in self.find(text) if end > min(cut, len(text) - LOOKAHEAD))
        return min(cut, next(unsettled, cut))

    def _may_go_on(self, text: str, start: int) -> bool:
        if _UNFINISHED_PIECE.match(text, start):
            return True
        forms, longest = self._lowered
        if len(text) - start > longest:
            return False
        place = bisect_left(forms, rest := text[start:].casefold())
        return place < len(forms) and forms[place].startswith(rest)

    @cached_property
    def _lowered(self) -> tuple[list[str], int]:
        return sorted(form.casefold() for form in self._values), max(map(len, self._values), default=0)

    def _written_as(self, text: str) -> str | None:
        value = self._values.get(text) or self._values.get(text.lower())
        return value if value and (text in self._values or " " in value) else None


def words_around(text: str, places: Iterable[int]) -> dict[int, tuple[int, int]]:
    """For each place at which `Recurring` would see no value start or end: the word that it lies in."""
    pending, words = sorted(places, reverse=True), {}
    for piece in _PIECE.finditer(text) if pending else ():
        while pending and pending[-1] < piece.end():
            if (place := pending.pop()) > piece.start():
                words[place] = piece.span()
    return words


def _forms(value: str) -> set[str]:
    value = value.strip()
    if value.isascii() and value.isalnum():
        return {value}
    in_json, in_url, in_html = json.dumps(value)[1:-1], quote(value, safe=""), html.escape(value)
    return {
        *(value, in_json, json.dumps(in_json)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]),
        *(repr(value + '"')[1:-2], in_url, in_url.replace("%2F", "/"), in_url.replace("%20", "+")),
        *(in_html, html.escape(value, quote=False), in_html.replace("&#x27;", "&#39;")),
    }
