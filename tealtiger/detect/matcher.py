"""Runs the built-in rules over JSON: one RE2 pass finds triggers, and each is read where it stands."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from tealtiger.detect.catalog import rules_of
from tealtiger.detect.folding import DISGUISE, undisguised
from tealtiger.detect.regex import (
    Search,
    SetMatch,
    Unfinished,
    compile_search,
    compile_set,
    compile_unfinished,
)
from tealtiger.detect.rule import LONGEST_TRIGGER, LOOKAHEAD, LOOKBEHIND, Piece, Reader, Rule, Span
from tealtiger.payload import PayloadRefused

ROUNDS = 5
"""Removing one value can uncover another that touched it, so redaction looks this many times."""
MAX_IDLE_STEPS = 100_000
"""How far reading that finds nothing may run ahead of the text, each byte of which pays for one step.

So a text made of labels is refused within seconds, and no text is refused for its length.
"""
_STEPS_FOR_A_TRIGGER, _STEPS_TO_READ, _STEPS_FOR_A_FINDING = 5, 3, 8
_BYTES_IN_A_STEP = 128  # Of text that a reader has covered and may cover again.
_SHORT = 1024  # Below this, setting up to read costs more than a second pass after a hit.
_REPEATS_BEFORE_NARROWING = 50
_FIRST_WINDOW = 12 * LONGEST_TRIGGER
_LONG_ENDING = 500
_NOTHING = r"[^\x00-\xff]"
_STRETCH = 2048
_BYTES_FOR_EACH_STRETCH = 32 * 1024


class _Disguised(Exception):
    """The data must be undisguised before the rules can read it."""


class _Pass:
    """One reading of some data: how far each reader has come, and how much work has been in vain."""

    def __init__(self, data: bytes, is_limited: bool, first_only: bool, keeps_idle: bool) -> None:
        self._data, self._first_only, self._keeps_idle = data, first_only, keeps_idle
        self._resume: dict[Reader, int] = defaultdict(int)
        self._allowance = MAX_IDLE_STEPS if is_limited else sys.maxsize
        self._charged = -1  # The last trigger that was charged for.
        self._paid_at = 0  # The place in the data that pays for all the steps so far.

    def read(self, rule: Rule, start: int, pieces: list[Piece]) -> None:
        """Adds the findings to `pieces`, and each reader's last piece, which says how far it came."""
        resumes = self._resume
        for reader in rule.readers:
            if start < (resume := resumes[reader]):
                continue
            name, high, has_found = "", -1, False
            for piece in reader(self._data, start):
                name, low, high = piece
                if name:
                    pieces.append(piece)
                    if self._first_only:
                        return
                    has_found = True
                elif self._keeps_idle:
                    pieces.append(piece)
                if high > resume and (name or low == high):
                    resume = high
            resumes[reader] = resume
            if not name and high >= 0 and not self._keeps_idle:
                pieces.append(piece)
            if has_found:
                self._paid_at -= _STEPS_FOR_A_FINDING
            else:
                self._charge(start, high, resume)

    def _charge(self, start: int, reached: int, resume: int) -> None:
        """A table's rows are free, since its reader resumes after them."""
        steps = _STEPS_FOR_A_TRIGGER if start > self._charged else 0
        if reached >= 0:
            again = max(0, reached - max(start, resume))
            steps += _STEPS_TO_READ + min(again, LOOKBEHIND) // _BYTES_IN_A_STEP
        self._charged = start
        self._paid_at = max(self._paid_at, start) + steps
        if self._paid_at - start > self._allowance:
            reason = "The payload is crowded with labels or names that lead to no finding"
            raise PayloadRefused("PAYLOAD_TOO_LARGE", reason)


class Matcher:
    """The rules of some categories. Offsets are in bytes.

    Each place where any rule can start is visited, and each rule is tried there by itself. So what one
    category finds never depends on which others are in the set.
    """

    def __init__(self, categories: frozenset[str]) -> None:
        self._categories, self._names = categories, sorted(categories)

    def find(self, data: bytes, rounds: int = 1) -> list[Piece]:
        """Every finding, in no order. They may overlap."""
        if len(data) < _SHORT and not self._triggered_categories(data):
            return []
        try:
            return self._find(data, rounds, is_plain=False)
        except _Disguised:
            plain = undisguised(data)
            found = self._find(plain.text, rounds, is_plain=True)
            return [(name, plain.original(start), plain.original(end)) for name, start, end in found]

    def categories_in(self, data: bytes) -> set[str]:
        if len(data) < _SHORT and not self._triggered_categories(data):
            return set()
        try:
            return self._categories_in(data, is_plain=False)
        except _Disguised:
            return self._categories_in(undisguised(data).text, is_plain=True)

    def settle(
        self, plain: bytes, start: int, released: int, known: int, rounds: int
    ) -> tuple[list[Piece], int, list[Span]]:
        """Reads undisguised data from `start`, when what follows `known` is yet to come.

        Gives the findings, the place before which they are final, and the span that each reader covered.
        What precedes `released` is known to be final.
        """
        findings: list[Piece] = []
        covered: list[Span] = []
        read: list[Piece] = []
        is_changed = True
        for _ in range(rounds):
            if is_changed:
                read = []
                for trigger, pieces in self._readings(
                    plain, True, start, None, not findings, keeps_idle=True
                ):
                    read += [("", *trigger), *pieces]
                    covered.append((trigger[0], max((piece[2] for piece in pieces), default=0)))
                found = [piece for piece in read if piece[0]]
                findings += found
                plain, is_changed = _masked(plain, found), bool(found)
            open_starts = [low for _, low, high in read if high + LOOKAHEAD > known]
            known = max(0, min([self._unfinished(plain[:known], released), *open_starts]))
        return findings, known, covered

    def _find(self, data: bytes, rounds: int, is_plain: bool) -> list[Piece]:
        findings: list[Piece] = []
        for left in reversed(range(rounds)):
            # A label whose value has been masked leads to nothing, so only the first round is limited.
            readings = self._readings(data, is_plain, is_limited=not findings)
            found = [piece for _, pieces in readings for piece in pieces if piece[0]]
            findings += found
            if not found or not left:
                break
            data = _masked(data, found)
        return findings

    def _categories_in(self, data: bytes, is_plain: bool) -> set[str]:
        found: set[str] = set()
        repeats = 0
        for _, pieces in self._readings(data, is_plain, settled=found):
            if names := [name for name, _, _ in pieces if name]:
                found.update(names)
            elif not pieces and found and (repeats := repeats + 1) > _REPEATS_BEFORE_NARROWING:
                # A new pass without the settled categories is cheaper than visiting the rest of them.
                return found | matcher_for(self._categories - found)._categories_in(data, is_plain)
        return found

    def _readings(
        self,
        data: bytes,
        is_plain: bool,
        position: int = 0,
        settled: set[str] | None = None,
        is_limited: bool = True,
        keeps_idle: bool = False,
    ) -> Iterator[tuple[Span, list[Piece]]]:
        """Each place where a trigger matches, and what the readers of its rules make of it.

        Of a category in `settled` nothing is wanted, and of any other then only the first finding.
        """
        if len(data) < _SHORT and len(self._names) > 1:
            # Most texts are short and concern few categories, so the others need never be compiled.
            indexes = self._triggered_categories(data)
            if len(self._names) not in indexes:
                for index in indexes:
                    alone = matcher_for(frozenset([self._names[index]]))
                    yield from alone._readings(data, is_plain, position, settled, is_limited, keeps_idle)
                return
        triggered, rules, disguise = self._triggered, self._rules, len(self._rules)
        read = _Pass(data, is_limited, settled is not None, keeps_idle).read
        read_to = plain_to = 0
        stretches_left = len(data) // _BYTES_FOR_EACH_STRETCH
        for trigger in self._triggers(data, position):
            start, end = trigger
            pieces: list[Piece] = []
            # No trigger looks past its own match, and this is the longest.
            for index in triggered(
                data[start : end if end - start < LONGEST_TRIGGER else start + LONGEST_TRIGGER]
            ):
                if index == disguise:
                    if not is_plain and start >= plain_to:
                        if not stretches_left or read_to > start or self._hides_something(data, start):
                            raise _Disguised
                        plain_to, stretches_left = start + _STRETCH, stretches_left - 1
                elif not (settled and rules[index].category in settled):
                    read(rules[index], start, pieces)
            if pieces and pieces[-1][2] > read_to:
                read_to = pieces[-1][2]
            yield trigger, pieces

    def _triggers(self, data: bytes, position: int) -> Iterator[Span]:
        """Searches a window at a time, or each of many triggers could make RE2 read on to the end."""
        search, size, reach = self._search, len(data), _FIRST_WINDOW
        while True:
            limit = position + reach if position + reach < size else size
            span = search(data, position, limit)[0]
            if span[0] >= 0 and (limit == size or span[0] + LONGEST_TRIGGER <= limit):
                yield span
                position, reach = span[0] + 1, _FIRST_WINDOW
            elif limit == size:
                return
            else:
                position, reach = limit - LONGEST_TRIGGER, reach * 16

    def _hides_something(self, data: bytes, start: int) -> bool:
        """Undisguises only the stretch around `start`, so a stray escape costs a long text little."""
        around = data[max(0, start - _STRETCH) : start + 2 * _STRETCH]
        plain = undisguised(around).text
        # Padding, or a very long token, could carry part of a value past the margins.
        if (
            len(around) - len(plain) > _STRETCH // 4
            or b" " not in around[:_STRETCH]
            or b" " not in plain[-_STRETCH:]
        ):
            return True
        readings = (self._readings(text, True, keeps_idle=True) for text in (plain, around))
        return any(
            name or end + LOOKAHEAD > len(plain)
            for each in readings
            for _, read in each
            for name, _, end in read
        )

    @cached_property
    def _rules(self) -> list[Rule]:
        return rules_of(self._categories)

    @cached_property
    def _any_trigger(self) -> str:
        return f"{_shared_triggers(self._rules)}|{DISGUISE}"

    @cached_property
    def _search(self) -> Search:
        return compile_search(self._any_trigger, longest=True)

    @cached_property
    def _triggered_categories(self) -> SetMatch:
        """The last index is for a label or a disguise, which can concern any category."""
        labels = [rule for rule in self._rules if rule.checks_after]
        others = [rule for rule in self._rules if not rule.checks_after]
        each = (_shared_triggers([rule for rule in others if rule.category == name]) for name in self._names)
        return compile_set([*each, f"{_shared_triggers(labels)}|{DISGUISE}"], anchored=False)

    @cached_property
    def _triggered(self) -> SetMatch:
        heads = (rule._replace(after="") if rule.checks_after else rule for rule in self._rules)
        return compile_set([*(rule.trigger for rule in heads), DISGUISE], anchored=True)

    @cached_property
    def _unfinished(self) -> Unfinished:
        reaching_back = (f"|({rule.behind}){rule.trigger}" for rule in self._rules if rule.behind)
        return compile_unfinished(self._any_trigger + "".join(reaching_back), longest=LONGEST_TRIGGER)


@lru_cache(maxsize=96)
def matcher_for(categories: frozenset[str]) -> Matcher:
    return Matcher(categories)


def _masked(data: bytes, findings: Iterable[Piece]) -> bytes:
    """The data with something like a placeholder, of the same length, over each finding."""
    masked = bytearray(data)
    masks: dict[int, bytes] = {}
    for _, start, end in findings:
        if (size := end - start) not in masks:
            masks[size] = b"[".ljust(size - 1, b"*") + b"]"[: size - 1]
        masked[start:end] = masks[size]
    return bytes(masked)


def _shared_triggers(rules: list[Rule]) -> str:
    """The triggers with what they share written once, which makes the DFA's states quicker to build."""
    middles: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for rule in rules:
        middles[rule.before, rule.after][rule.middle] = None
    by_before, by_after = defaultdict(list), defaultdict(list)
    for (before, after), group in middles.items():
        if len(after) > _LONG_ENDING:
            by_after[after].append(f"({before})({'|'.join(group)})")
        else:
            by_before[before].append(f"({'|'.join(group)})({after})")
    starts = (f"({before})({'|'.join(rest)})" for before, rest in by_before.items())
    ends = (f"({'|'.join(rest)})({after})" for after, rest in by_after.items())
    return "|".join((*starts, *ends)) or _NOTHING
