"""The strings, keys and numbers of an encoded payload."""

import re
from collections.abc import Iterable, Iterator
from operator import itemgetter

import msgspec

from tealtiger.detect.rule import Piece

_LITERAL = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|-?\d[\d.e+-]*')
_QUOTE, _BACKSLASH = b'"\\'  # As numbers, which `in` finds several times as fast.


def leaves_of(encoded: bytes) -> Iterator[bytes]:
    """The text of each distinct leaf, as UTF-8."""
    return (
        _text(literal[1:-1] if literal[0] == _QUOTE else literal)
        for literal in set(_LITERAL.findall(encoded))
    )


def by_leaf(encoded: bytes, findings: Iterable[Piece]) -> Iterator[tuple[bytes, list[Piece]]]:
    """Each leaf that holds findings, with their offsets moved from the JSON into its own text."""
    pending = sorted(findings, key=itemgetter(1), reverse=True)
    inside: list[Piece] = []
    for start, end, is_text in _spans(encoded):
        while pending and pending[-1][1] < end:
            inside.append(pending.pop())
        if not inside:
            if not pending:
                return
            continue
        clipped, beyond, size = [], [], end - start
        for found in inside:
            name, low, high = found
            # A private key split into a list of lines is one finding over several leaves.
            if high > start < end and (low >= start or not encoded.startswith(b":", end + is_text)):
                low, high = low - start if low > start else 0, high - start if high < end else size
                clipped.append((name, low, high) if is_text else (name, 0, size))
            if found[2] > end:
                beyond.append(found)
        if clipped:
            content = encoded[start:end]
            yield _text(content), in_text(content, clipped)
        inside = beyond


def _spans(encoded: bytes) -> Iterator[tuple[int, int, bool]]:
    """Where each leaf is, without its quotes, and whether it has them."""
    for literal in _LITERAL.finditer(encoded):
        start, end = literal.span()
        yield (start + 1, end - 1, True) if encoded[start] == _QUOTE else (start, end, False)


def in_text(content: bytes, findings: list[Piece]) -> list[Piece]:
    """Moves findings from the inside of a JSON string into the text that it stands for."""
    if _BACKSLASH not in content:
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
    return msgspec.json.decode(b'"%s"' % content, type=str).encode() if _BACKSLASH in content else content
