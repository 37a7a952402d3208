"""The strings, keys and numbers of an encoded payload."""

import re
from collections.abc import Iterable, Iterator
from operator import itemgetter

import msgspec

from tealtiger.detect.rule import Piece

_LITERAL = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|-?\d[\d.e+-]*')


def leaves_of(encoded: bytes) -> Iterator[bytes]:
    """The text of each distinct leaf, as UTF-8."""
    return (
        _text(literal[1:-1] if literal[0] == ord('"') else literal)
        for literal in set(_LITERAL.findall(encoded))
    )


def by_leaf(encoded: bytes, findings: Iterable[Piece]) -> Iterator[tuple[bytes, list[Piece]]]:
    """Each leaf that holds findings, with their offsets moved from the JSON into its own text."""
    pending = sorted(findings, key=itemgetter(1), reverse=True)
    inside: list[Piece] = []
    for literal in _LITERAL.finditer(encoded):
        if not pending and not inside:
            return
        is_text = encoded.startswith(b'"', literal.start())
        start, end = literal.start() + is_text, literal.end() - is_text
        while pending and pending[-1][1] < end:
            inside.append(pending.pop())
        # A private key split into a list of lines is one finding over several leaves.
        is_key = encoded.startswith(b":", literal.end())
        clipped = [
            (
                name,
                low - start if low > start and is_text else 0,
                (high if high < end and is_text else end) - start,
            )
            for name, low, high in inside
            if high > start < end and (low >= start or not is_key)
        ]
        if clipped:
            yield _text(encoded[start:end]), in_text(encoded[start:end], clipped)
        inside = [found for found in inside if found[2] > end]


def in_text(content: bytes, findings: list[Piece]) -> list[Piece]:
    """Moves findings from the inside of a JSON string into the text that it stands for."""
    if b"\\" not in content:
        return findings
    moved = text_offsets(content, [edge for _, start, end in findings for edge in (start, end)])
    return [(name, moved[start], moved[end]) for name, start, end in findings]


def text_offsets(content: bytes, offsets: Iterable[int]) -> dict[int, int]:
    """Where offsets into JSON fall once its escapes are undone. The encoder escapes only single bytes."""
    # Each byte that undoing an escape takes away becomes a backslash, and no other does.
    marked = content.replace(b"\\\\", b"\\_")
    marked = re.sub(rb"\\u00.", rb"\\" * 5, marked) if b"\\u00" in marked else marked
    moved, previous, saved = {}, 0, 0
    for offset in sorted(set(offsets)):
        saved += marked.count(b"\\", previous, offset)
        moved[offset], previous = offset - saved, offset
    return moved


def _text(content: bytes) -> bytes:
    return msgspec.json.decode(b'"%s"' % content, type=str).encode() if b"\\" in content else content
