"""Replaces findings in one text, and keeps the JSON, YAML or URL around them valid."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

import msgspec

from tealtiger.detect.json_text import BEHIND, JsonText
from tealtiger.detect.placeholders import ANY_HIDDEN
from tealtiger.detect.rule import LOOKAHEAD, Piece, compiled

_START = itemgetter(1)
_VAGUE = ("generic_secret", "password", "national_id")  # Another name for the same value says more.
_YAML_KEY = r"(?:- )?(?:[a-z_][\w.-]*+|[A-Z\d_]++):"
_YAML_LINE = rf"(?:\xef\xbb\xbf)?(?P<indent> *+){_YAML_KEY}"
_TO_THE_NEXT_KEY = r"[^\n]*+\n(?: *+(?:#[^\n]*+|- [^\n]*+|\r)?\n)*"  # Past comments, items and blank lines.
_YAML_END = r" {0,16}(?:[\r\n#]|\Z)"
_IN_URL = r"(?:://|[?&][\w.\[\]-]+=)[^\s\"'<>]*+\Z"
_IN_AUTHORITY = r"://[^\s\"'<>/?#,\\]*+\Z"  # A URL's login or host, where brackets mean IPv6.
_IN_MARKUP = r"<\w[^<]*+\Z"


class Occurrence(NamedTuple):
    """A value that is about to be replaced.

    `opening + replacement + closing` takes the place of `raw`, so the reverse restores the text exactly.
    """

    category: str
    """The kind of value, such as `email`."""
    raw: str
    """The text as it is written."""
    preceding: bytes = b""
    """The end of the text before it."""
    opening: str = ""
    """Written before the replacement, such as the quote that a number in JSON text needs."""
    closing: str = ""
    """Written after the replacement."""

    @property
    def value(self) -> str:
        """The value itself, without its JSON, HTML or URL escaping."""
        import html
        from urllib.parse import unquote

        text, before = self.raw, self.preceding
        if self.category in ("ip_address", "private_ip"):
            text = text.strip("[]")
        if not re.search(r"[%&\\]", text):
            return text.removesuffix(".0") if text[:-2].isdigit() else text
        # A password may hold these characters for their own sake, so its surroundings must call for decoding.
        is_plain = not self.category.endswith(("password", "secret"))
        if is_plain or b'"' in before.rpartition(b"\n")[2]:
            with suppress(msgspec.DecodeError):
                text = msgspec.json.decode(f'"{text}"')
        if is_plain or compiled(_IN_MARKUP).search(before):
            text = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)
        if is_plain or compiled(_IN_URL).search(before):
            text = unquote(text.replace("%2540", "%40"))
        return text


Replace = Callable[[Occurrence], str | None]
"""Gives the text that stands for a value, or None to leave the value where it is."""


@lru_cache(maxsize=256)
def placeholder(category: str) -> str:
    return f"[REDACTED:{category}]"


def redacted(occurrence: Occurrence) -> str:
    return placeholder(occurrence.category)


def replaced(
    data: bytes,
    findings: Iterable[Piece],
    replace: Replace,
    low: int = 0,
    high: int = -1,
    json_text: JsonText | None = None,
) -> str:
    """`data[low:high]` with its findings replaced. Findings that overlap count as the first of them.

    A stream passes its own `json_text`, which has read the text that is no longer in `data`.
    """
    pieces: list[bytes] = []
    position, has_url, parts_of = low, data.find(b"://") >= 0, (json_text or JsonText()).parts_of
    parts = ((name, *part) for name, start, end in _joined(findings) for part in parts_of(data, start, end))
    for category, start, end, quote in parts:
        if end <= position:  # The rest of a number went with its start.
            continue
        preceding = data[start - BEHIND if start > BEHIND else 0 : start]
        opening = closing = quote
        is_in_authority = has_url and compiled(_IN_AUTHORITY).search(preceding)
        if is_in_authority:
            if start > position and preceding.endswith((b"/[", b"@[")) and data.startswith(b"]", end):
                # The brackets of an IPv6 host go with it.
                start, end, preceding = start - 1, end + 1, preceding[:-1]
        elif not quote and preceding[-2:] == b": " and _is_in_yaml(preceding, data, end):
            # A bracket would open a list. A backslash keeps the rest of the line a plain scalar.
            opening, closing = ('"', '"') if compiled(_YAML_END).match(data, end) else ("\\", "")
        if replace is redacted:  # It needs only the category, and an Occurrence is a third of the work.
            text: str | None = placeholder(category)
        else:
            raw = data[start:end].decode(errors="replace")
            text = replace(Occurrence(category, raw, preceding, opening, closing))
        if is_in_authority and text and text.startswith("[") and re.fullmatch(ANY_HIDDEN, text):
            text = text[1:-1].replace(":", "-")
        if text is not None:
            pieces += (data[position:start], f"{opening}{text}{closing}".encode())
            position = end
    pieces.append(data[position : len(data) if high < 0 else high])
    return b"".join(pieces).decode("utf-8", "replace")


def _joined(findings: Iterable[Piece]) -> list[Piece]:
    """Of those that start together, the longest gives the name."""
    joined: list[Piece] = []
    for found in sorted(findings, key=_START):
        if not joined or found[1] >= joined[-1][2]:
            joined.append(found)
        elif found[1] == joined[-1][1]:
            joined[-1] = min(found, joined[-1], key=lambda each: (-each[2], each[0] in _VAGUE, each[0]))
        elif found[2] > joined[-1][2]:
            joined[-1] = (*joined[-1][:2], found[2])
    return joined


def _is_in_yaml(preceding: bytes, data: bytes, end: int) -> bool:
    """One `key: value` line could be prose. An indent or a second key makes it YAML."""
    line = preceding.rfind(b"\n") + 1
    key = compiled(f"{_YAML_LINE} ++").fullmatch(preceding, line)
    return key is not None and bool(
        key["indent"]
        or compiled(rf"(?m)^{_YAML_LINE}{_TO_THE_NEXT_KEY}\Z").search(preceding, 0, line)
        or compiled(rf"{_TO_THE_NEXT_KEY}{_YAML_LINE}\s").match(data, end, end + LOOKAHEAD)
    )
