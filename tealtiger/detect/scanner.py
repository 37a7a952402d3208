"""The scanner: built-in categories and a user's own, over text or over any value."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from tealtiger.detect.catalog import BUILT_IN_CATEGORIES
from tealtiger.detect.custom import CustomCategories
from tealtiger.detect.leaves import by_leaf, in_text, leaves_of
from tealtiger.detect.matcher import ROUNDS, matcher_for
from tealtiger.detect.redaction import substitute
from tealtiger.detect.replacing import Replace, redacted, replaced
from tealtiger.detect.rule import Finding, Piece
from tealtiger.forks import no_fork
from tealtiger.payload import encode, is_json

_PLAIN_NAME = re.compile(r"[A-Za-z_*-]{0,16}\d{0,2}")  # Too short, and with too few digits, for any rule.


class Scanner:
    """Finds built-in `categories`, `patterns` (RE2, by category name) and registered `detectors`."""

    def __init__(
        self,
        categories: Iterable[str] = BUILT_IN_CATEGORIES,
        patterns: Mapping[str, str] | None = None,
        detectors: Iterable[str] = (),
    ) -> None:
        built_in = _known(categories, BUILT_IN_CATEGORIES)
        self.custom = CustomCategories(patterns or {}, detectors)
        """Internal: the user's patterns and detectors."""
        self.categories = built_in | self.custom.names
        """The names of all that it looks for, with your own."""
        self._matcher = matcher_for(built_in)

    def scan(self, text: str) -> list[Finding]:
        """The findings in `text`, in order. Those of different categories may overlap."""
        try:
            encoded = msgspec.json.encode(str.__str__(text))
        except UnicodeEncodeError:
            return self.scan(text.encode(errors="replace").decode())
        with no_fork.lock:
            findings = self._matcher.find(encoded)
            if findings:
                findings = [(name, start - 1, end - 1) for name, start, end in in_text(encoded, findings)]
            if self.custom.names:
                findings += self.custom.find(text.encode(), self.custom.names)
        return _in_characters(_merged(findings), text) if findings else []

    def categories_in(self, encoded: bytes) -> tuple[str, ...]:
        """Internal: the categories found in what `payload.encode` made of a value, sorted."""
        found = self._matcher.categories_in(_framed(encoded))
        if names := self.custom.names:
            for leaf in leaves_of(encoded):
                found |= self.custom.names_in(leaf, names - found)
        return tuple(sorted(found)) if found else ()

    def redact(self, value: Any, categories: Iterable[str] | None = None, replace: Replace = redacted) -> Any:
        """Copy a text or any other value, with each finding of the `categories` (by default, all) replaced.

        The replacement is `[REDACTED:category]`. To write something else, pass a `replace` function, which
        gets an `Occurrence` and returns the text, or None to leave the value.
        """
        wanted = self.select(categories)
        with no_fork.lock:
            leaves = self._findings_by_leaf(_framed(encode(value)), wanted)
        texts = {leaf: replaced(leaf, found, replace) for leaf, found in leaves.items()}
        changes = {old: new for leaf, new in texts.items() if (old := leaf.decode()) != new}
        if not changes:
            return value
        result = substitute(value, changes)
        if is_json(value):
            return result
        # A model's computed field or serializer can bring a value back. Plain data cannot.
        encoded = encode(result)
        if any(leaf.decode() in changes for leaf in leaves_of(encoded)):
            return substitute(msgspec.json.decode(encoded), changes)
        return result

    def select(self, categories: Iterable[str] | None) -> frozenset[str]:
        """Internal: the named categories, checked. None means all of this scanner's."""
        if categories is None:
            return self.categories
        return _known(categories, (*BUILT_IN_CATEGORIES, *self.custom.names))

    def _findings_by_leaf(self, encoded: bytes, wanted: frozenset[str]) -> dict[bytes, list[Piece]]:
        leaves: dict[bytes, list[Piece]] = defaultdict(list)
        for leaf, findings in by_leaf(encoded, matcher_for(wanted - self.custom.names).find(encoded, ROUNDS)):
            leaves[leaf] += findings
        if names := wanted & self.custom.names:
            for leaf in leaves_of(encoded):
                leaves[leaf] += self.custom.find(leaf, names)
        return {leaf: findings for leaf, findings in leaves.items() if findings}


def _framed(encoded: bytes) -> bytes:
    """Rules expect something on each side of a value, which a number by itself lacks."""
    return b"[%s]" % encoded if encoded[-1:].isdigit() else encoded


def _known(categories: Iterable[str], known: tuple[str, ...]) -> frozenset[str]:
    if isinstance(categories, str):
        raise ValueError(f"Categories are a list of names, such as [{categories!r}]")
    names = frozenset(name if name in known else name.lower() for name in categories)
    if unknown := sorted(names.difference(known)):
        raise ValueError(f"Unknown category {unknown[0]!r}. Choose from: {', '.join(known)}")
    return names


def _merged(findings: list[Piece]) -> list[Finding]:
    """One finding for each value, where several rules of its category saw it."""
    merged: list[Finding] = []
    for name, start, end in sorted(findings):
        if merged and merged[-1].category == name and start < merged[-1].end:
            merged[-1] = Finding(name, merged[-1].start, max(merged[-1].end, end))
        else:
            merged.append(Finding(name, start, end))
    return sorted(merged, key=lambda finding: finding.start)


def _in_characters(findings: list[Finding], text: str) -> list[Finding]:
    if text.isascii():
        return findings
    data, offsets = text.encode(), {}
    previous = characters = 0
    for offset in sorted({edge for found in findings for edge in (found.start, found.end)}):
        characters += len(data[previous:offset].decode(errors="ignore"))
        offsets[offset], previous = characters, offset
    return [Finding(category, offsets[start], offsets[end]) for category, start, end in findings]


_DEFAULT = Scanner()


def scan(text: str, detectors: Iterable[str] = ()) -> list[Finding]:
    """The personal data and secrets in `text`, and what the named detectors find, in order."""
    return (Scanner(detectors=detectors) if detectors else _DEFAULT).scan(text)


def scrub(text: str) -> str:
    """`text` with `[REDACTED:category]` in place of any personal data or secret."""
    return text if _PLAIN_NAME.fullmatch(text) else str(_DEFAULT.redact(text))
