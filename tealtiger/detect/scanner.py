"""The scanner: built-in categories and a user's patterns, over text or over any value."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from tealtiger.detect.catalog import PII_CATEGORIES, SECRET_CATEGORIES
from tealtiger.detect.custom import CustomPatterns
from tealtiger.detect.leaves import by_leaf, leaves_of
from tealtiger.detect.matcher import matcher_for
from tealtiger.detect.redaction import substitute
from tealtiger.detect.replacing import Replace, redacted, replaced
from tealtiger.detect.rule import Finding
from tealtiger.forks import no_fork
from tealtiger.payload import encode

_BUILT_IN = (*PII_CATEGORIES, *SECRET_CATEGORIES)
_PLAIN_NAME = re.compile(r"[A-Za-z_ *-]{0,16}\d{0,2}")  # Too short, and with too few digits, for any rule.


class Scanner:
    """Finds the given built-in categories, and `patterns`: RE2 expressions by category name."""

    def __init__(
        self, categories: Iterable[str] = _BUILT_IN, patterns: Mapping[str, str] | None = None
    ) -> None:
        self._built_in = _known(categories, _BUILT_IN)
        self._names = frozenset(patterns or ())
        if taken := sorted(self._names.intersection(_BUILT_IN)):
            raise ValueError(f"Pattern {taken[0]!r} has the name of a built-in category")
        self._custom = CustomPatterns(patterns or {}, _BUILT_IN)
        self._matcher = matcher_for(self._built_in)

    def scan(self, text: str) -> list[Finding]:
        """The findings in `text`, in order. Those of different categories may overlap."""
        data = text.encode(errors="replace")
        with no_fork.lock:
            findings = self._matcher.find(data)
            if self._names:
                findings += self._custom.find(data, self._names)
        return _in_characters(_merged(findings), data) if findings else findings

    def categories_in(self, encoded: bytes) -> tuple[str, ...]:
        """The categories found in what `payload.encode` made of a value, sorted."""
        found = self._matcher.categories_in(encoded)
        if self._names:
            for leaf in leaves_of(encoded):
                found |= self._custom.names_in(leaf, self._names - found)
        return tuple(sorted(found)) if found else ()

    def redact(self, value: Any, categories: Iterable[str] | None = None, replace: Replace = redacted) -> Any:
        """A copy of `value`, of the same shape, with what `replace` gives for each finding."""
        wanted = self._built_in | self._names
        if categories is not None:
            wanted = _known(categories, (*_BUILT_IN, *self._names))
        with no_fork.lock:
            leaves = self._findings_by_leaf(encode(value), wanted)
        texts = {leaf: replaced(leaf, found, replace) for leaf, found in leaves.items()}
        changes = {old: new for leaf, new in texts.items() if (old := leaf.decode()) != new}
        if not changes:
            return value
        result = substitute(value, changes)
        if type(value) is str:
            return result
        # A model's computed field or serializer can bring a value back. Plain data cannot.
        encoded = encode(result)
        if any(leaf.decode() in changes for leaf in leaves_of(encoded)):
            return substitute(msgspec.json.decode(encoded), changes)
        return result

    def _findings_by_leaf(self, encoded: bytes, wanted: frozenset[str]) -> dict[bytes, list[Finding]]:
        leaves: dict[bytes, list[Finding]] = defaultdict(list)
        for leaf, findings in by_leaf(encoded, matcher_for(wanted - self._names).find_all(encoded)):
            leaves[leaf] += findings
        if names := wanted & self._names:
            for leaf in leaves_of(encoded):
                leaves[leaf] += self._custom.find(leaf, names)
        return {leaf: findings for leaf, findings in leaves.items() if findings}


def _known(categories: Iterable[str], known: tuple[str, ...]) -> frozenset[str]:
    if isinstance(categories, str):
        raise ValueError(f"Categories are a list of names, such as [{categories!r}]")
    names = frozenset(name if name in known else name.lower() for name in categories)
    if unknown := sorted(names.difference(known)):
        raise ValueError(f"Unknown category {unknown[0]!r}. Choose from: {', '.join(known)}")
    return names


def _merged(findings: list[Finding]) -> list[Finding]:
    """One finding for each value, where several rules of its category saw it."""
    merged: list[Finding] = []
    for finding in sorted(findings):
        if merged and merged[-1].category == finding.category and finding.start < merged[-1].end:
            merged[-1] = Finding(finding.category, merged[-1].start, max(merged[-1].end, finding.end))
        else:
            merged.append(finding)
    return sorted(merged, key=lambda finding: finding.start)


def _in_characters(findings: list[Finding], data: bytes) -> list[Finding]:
    if data.isascii():
        return findings
    offsets = {}
    previous = characters = 0
    for offset in sorted({edge for found in findings for edge in (found.start, found.end)}):
        characters += len(data[previous:offset].decode(errors="ignore"))
        offsets[offset], previous = characters, offset
    return [Finding(category, offsets[start], offsets[end]) for category, start, end in findings]


_DEFAULT = Scanner()


def scan(text: str) -> list[Finding]:
    """The personal data and secrets in `text`, in order."""
    return _DEFAULT.scan(text)


def scrub(text: str) -> str:
    """`text` with a placeholder for any personal data or secret in it."""
    return text if _PLAIN_NAME.fullmatch(text) else str(_DEFAULT.redact(text))
