"""Runs the built-in rules: one RE2 pass finds candidates, and each is checked where it stands."""

from collections.abc import Iterator
from functools import cached_property, lru_cache

from tealtiger.detect.catalog import RULES
from tealtiger.detect.folding import DISGUISE, fold, unfold
from tealtiger.detect.regex import SetMatch, compile_any, compile_set
from tealtiger.detect.rule import Finding, Rule, Span

_LONGEST_CANDIDATE = 1024
_REPEATS_BEFORE_NARROWING = 200


class Matcher:
    """The rules of some categories. Offsets are in bytes.

    Each place where any rule can start is visited, and each rule is tried there by itself. So what one
    category finds never depends on which others are in the set.
    """

    def __init__(self, categories: frozenset[str]) -> None:
        self._categories = categories
        self._rules = [rule for rule in RULES if rule.category in categories]
        self._triggers = [*(rule.trigger for rule in self._rules), DISGUISE]
        self._search = compile_any(self._triggers).search

    def find(self, data: bytes) -> list[Finding]:
        """Every finding, in no order. They may overlap."""
        findings = []
        for finding in self._walk(data):
            if finding is None:
                return unfold([found for found in self._walk(fold(data)) if found], data)
            findings.append(finding)
        return findings

    def categories_in(self, data: bytes, *, is_folded: bool = False) -> set[str]:
        found: set[str] = set()
        repeats = 0
        for finding in self._walk(data):
            if finding is None:
                if is_folded:
                    continue
                return self.categories_in(fold(data), is_folded=True)
            repeats += finding.category in found
            found.add(finding.category)
            if repeats > _REPEATS_BEFORE_NARROWING:  # A new pass is cheaper than checking the rest of these.
                return found | matcher_for(self._categories - found).categories_in(data, is_folded=is_folded)
        return found

    def _walk(self, data: bytes) -> Iterator[Finding | None]:
        """Yields findings, and None wherever the data needs folding."""
        read_up_to: dict[int, int] = {}
        position = 0
        while candidate := self._search(data, position):
            start = candidate.start()
            position = start + 1
            for index in self._triggered(data[start : start + _LONGEST_CANDIDATE]) or ():
                if index == len(self._rules):
                    yield None
                elif start >= read_up_to.get(index, 0):
                    rule = self._rules[index]
                    for value in _values(rule, data, start):
                        if rule.tail:
                            read_up_to[index] = value[1]
                        if span := rule.check(data, *value):
                            yield Finding(rule.category, *span)

    @cached_property
    def _triggered(self) -> SetMatch:
        return compile_set(self._triggers, anchored=True)


@lru_cache(maxsize=32)
def matcher_for(categories: frozenset[str]) -> Matcher:
    return Matcher(categories)


def _values(rule: Rule, data: bytes, position: int) -> Iterator[Span]:
    """The value of the candidate at `position`, and those listed after it under the same label."""
    pattern = rule.head
    while match := pattern.match(data, position, position + _LONGEST_CANDIDATE):
        start, position = match.span("value")
        if rule.tail and (rest := rule.rest.match(data, position)):
            position = rest.end()
        yield start, position
        if not rule.listed:
            return
        pattern = rule.next_item
