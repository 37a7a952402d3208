"""Runs the built-in rules: one RE2 pass finds candidates, and each is checked where it stands."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache

from tealtiger.detect.catalog import RULES
from tealtiger.detect.folding import DISGUISE, fold, unfold
from tealtiger.detect.regex import Search, SetMatch, compile_search, compile_set
from tealtiger.detect.rule import Finding, Rule, Span

_LONGEST_CANDIDATE = 1024
_SHORT = 1024  # Below this, the overhead of `search` matters more than a second pass after a hit.
_REPEATS_BEFORE_NARROWING = 50
_STRETCH = 2048
_BYTES_FOR_EACH_STRETCH = 64 * 1024


class _Disguised(Exception):
    """The data must be folded before the rules can read it."""


class Matcher:
    """The rules of some categories. Offsets are in bytes.

    Each place where any rule can start is visited, and each rule is tried there by itself. So what one
    category finds never depends on which others are in the set.
    """

    def __init__(self, categories: frozenset[str]) -> None:
        self._categories = categories
        self._rules = [rule for rule in RULES if rule.category in categories]
        self._any_trigger = b"|".join([*_shared_triggers(self._rules), DISGUISE])

    def find(self, data: bytes) -> list[Finding]:
        """Every finding, in no order. They may overlap."""
        try:
            return list(self._findings(data, is_folded=False))
        except _Disguised:
            return unfold(list(self._findings(fold(data), is_folded=True)), data)

    def find_all(self, data: bytes) -> list[Finding]:
        """Also the findings that removing the others would uncover."""
        findings: list[Finding] = []
        masked = bytearray(data)
        for _ in range(3):
            if not (found := self.find(bytes(masked))):
                break
            findings += found
            for _, start, end in found:
                masked[start:end] = b"[%s]" % (b"*" * (end - start - 2))
        return findings

    def categories_in(self, data: bytes) -> set[str]:
        if len(data) < _SHORT and not self._has_candidate(data):
            return set()
        try:
            return self._categories_in(data, is_folded=False)
        except _Disguised:
            return self._categories_in(fold(data), is_folded=True)

    def _findings(self, data: bytes, is_folded: bool) -> Iterator[Finding]:
        for rule, start, end in self._candidates(data, is_folded):
            if span := rule.check(data, start, end):
                yield Finding(rule.category, *span)

    def _categories_in(self, data: bytes, is_folded: bool) -> set[str]:
        found: set[str] = set()
        repeats = 0
        for rule, start, end in self._candidates(data, is_folded):
            if rule.category not in found:
                if rule.check(data, start, end):
                    found.add(rule.category)
            elif (repeats := repeats + 1) > _REPEATS_BEFORE_NARROWING:
                # A new pass without the settled categories is cheaper than visiting the rest of them.
                return found | matcher_for(self._categories - found)._categories_in(data, is_folded)
        return found

    def _candidates(self, data: bytes, is_folded: bool) -> Iterator[tuple[Rule, int, int]]:
        read_up_to: dict[int, int] = {}
        position, stretches_left = 0, len(data) // _BYTES_FOR_EACH_STRETCH
        while match := self._search(data, position):
            start = match.start()
            position = start + 1
            for index in self._triggered(data[start : start + _LONGEST_CANDIDATE]):
                if start < read_up_to.get(index, 0):
                    continue
                if index < len(self._rules):
                    rule = self._rules[index]
                    for value_start, value_end in _values(rule, data, start):
                        if rule.tail:
                            read_up_to[index] = value_end
                        yield rule, value_start, value_end
                elif not is_folded:
                    if not (stretches_left and self._hides_nothing(data, start)):
                        raise _Disguised
                    read_up_to[index], stretches_left = start + _STRETCH, stretches_left - 1

    def _hides_nothing(self, data: bytes, start: int) -> bool:
        """Folds only a stretch from `start` and its margins, so a stray escape costs a long text little."""
        low, end = max(0, start - _STRETCH), start + _STRETCH
        around = data[low : end + _STRETCH]
        folded = fold(around)
        # Padding, or a very long token, could carry part of a value past the margins.
        is_padded = len(around) - len(folded) > _STRETCH // 4
        starts_inside = low == 0 or b" " in data[low:start]
        ends_inside = end >= len(data) or b" " in data[end : end + _STRETCH]
        return starts_inside and ends_inside and not is_padded and not any(self._findings(folded, True))

    @cached_property
    def _search(self) -> Search:
        return compile_search(self._any_trigger)

    @cached_property
    def _has_candidate(self) -> SetMatch:
        return compile_set([self._any_trigger], anchored=False)

    @cached_property
    def _triggered(self) -> SetMatch:
        return compile_set([*(rule.trigger for rule in self._rules), DISGUISE], anchored=True)


@lru_cache(maxsize=32)
def matcher_for(categories: frozenset[str]) -> Matcher:
    return Matcher(categories)


def _shared_triggers(rules: list[Rule]) -> list[bytes]:
    """The rules' triggers with each `before` written once, which makes the DFA's states quicker to build."""
    endings = defaultdict(list)
    for rule in rules:
        endings[rule.before].append(f"({rule.value})({rule.after})")
    return [f"({before})({'|'.join(rest)})".encode() for before, rest in endings.items()]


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
