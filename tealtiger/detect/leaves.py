"""The strings, keys and numbers of an encoded payload."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from tealtiger.detect.rule import Finding

_LITERAL = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"|-?\d[\d.e+-]*')
_ESCAPE = re.compile(rb"\\(?:u....|.)")  # Each stands for one byte: the encoder escapes only ASCII.


def leaves_of(encoded: bytes) -> Iterator[bytes]:
    """The text of each distinct leaf, as UTF-8."""
    return (_text(_content(literal)) for literal in set(_LITERAL.findall(encoded)))


def by_leaf(encoded: bytes, findings: Iterable[Finding]) -> Iterator[tuple[bytes, list[Finding]]]:
    """Each leaf that holds findings, with their offsets moved from the JSON into its own text."""
    pending = sorted(findings, key=lambda finding: finding.start, reverse=True)
    inside: list[Finding] = []
    for literal in _LITERAL.finditer(encoded):
        if not pending and not inside:
            return
        quote = literal[0].startswith(b'"')
        start, end = literal.start() + quote, literal.end() - quote
        while pending and pending[-1].start < end:
            inside.append(pending.pop())
        # A private key split into a list of lines is one finding over several leaves.
        is_key = encoded.startswith(b":", literal.end())
        clipped = [
            Finding(found.category, max(found.start - start, 0), min(found.end, end) - start)
            for found in inside
            if min(found.end, end) > start and (found.start >= start or not is_key)
        ]
        if clipped:
            yield _in_text(encoded[start:end], clipped)
        inside = [found for found in inside if found.end > end]


def _text(content: bytes) -> bytes:
    return msgspec.json.decode(b'"%s"' % content, type=str).encode() if b"\\" in content else content


def _content(literal: bytes) -> bytes:
    return literal[1:-1] if literal.startswith(b'"') else literal


def _in_text(content: bytes, findings: list[Finding]) -> tuple[bytes, list[Finding]]:
    if b"\\" not in content:
        return content, findings
    moved = {}
    escapes = _ESCAPE.finditer(content)
    escape, saved = next(escapes, None), 0
    for offset in sorted({edge for found in findings for edge in (found.start, found.end)}):
        while escape and escape.end() <= offset:
            saved += len(escape[0]) - 1
            escape = next(escapes, None)
        moved[offset] = (min(offset, escape.start()) if escape else offset) - saved
    return _text(content), [Finding(name, moved[start], moved[end]) for name, start, end in findings]
