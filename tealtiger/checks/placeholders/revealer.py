"""Puts values back in the place of their placeholders."""

import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import Any

from tealtiger.checks.placeholders.hider import Edit, edited, rewritten
from tealtiger.checks.placeholders.records import Hidden, HiddenValues, context_of
from tealtiger.checks.placeholders.recurring import words_around
from tealtiger.detect import SECRET_CATEGORIES
from tealtiger.detect.placeholders import ANY_HIDDEN, ANY_PLACEHOLDER, BARE_PLACEHOLDER

_MOST_COMPARED = 100
_IN_A_URL = rf"(?<=[/:@]){BARE_PLACEHOLDER}(?![A-Za-z0-9])"


class Revealer:
    """Forgives a model that changes the letter case, or drops or escapes the brackets. It never guesses."""

    def __init__(self, values: HiddenValues, may_reveal: Callable[[Hidden], bool] = lambda _: True) -> None:
        self._values, self._may_reveal = values, may_reveal
        labels = "|".join(sorted(values.names)).replace("_", r"\\?_") or "(?!)"
        core = rf"(?:{labels})\\?[_:-]?([a-z0-9]{{4,8}})(?![a-z0-9])"
        spaced = rf"\[ ?(?:{labels})[\\_: -]{{1,2}}([a-z0-9]{{4,8}}) ?\]"
        self._written = re.compile(
            rf"{ANY_PLACEHOLDER}|{_IN_A_URL}|(?i:\\\[{core}\\\]|%5B{core}%5D|{spaced}|{core})"
        )
        self._compared: set[str] = set()
        self.kinds: set[str] = set()
        """The categories and fields of what has been revealed."""
        self.withheld: list[Hidden] = []
        """The values whose placeholders were left, since they may not be revealed."""
        self.joined: dict[str, tuple[str, ...]] = {}
        """The longer words that values have become part of, as in `[NAME_kqzmtb]s`, with their kinds."""
        self.met_unknown = False
        """Something looks like a placeholder, and stands for nothing in this conversation."""

    def reveal(self, payload: Any, preceding: str = "") -> Any:
        """`preceding` is for a part of a stream: the text before it, as that was revealed."""
        return rewritten(payload, lambda text: self._revealed(text, preceding))

    def _revealed(self, text: str, preceding: str) -> str:
        edits = list(self._edits_in(text, preceding))
        real, shift, spans = edited(text, (edit for edit, _ in edits)), 0, []
        for (start, end, raw), hidden in edits:
            spans.append((start + shift, start + shift + len(raw), hidden.kinds))
            shift += len(raw) - (end - start)
        words = words_around(real, (edge for span in spans for edge in span[:2]))
        joined: list[tuple[int, int, tuple[str, ...]]] = []
        for start, end, kinds in (span for span in spans if span[0] in words or span[1] in words):
            low, high = words.get(start, (start, end))[0], words.get(end, (start, end))[1]
            if joined and low < joined[-1][1]:
                low, _, earlier = joined.pop()
                # A secret must not pass for the value that it is joined to.
                kinds = earlier if set(kinds).isdisjoint(SECRET_CATEGORIES) else kinds
            joined.append((low, high, kinds))
        self.joined |= {real[low:high]: kinds for low, high, kinds in joined}
        return real

    def _edits_in(self, text: str, preceding: str) -> Iterator[tuple[Edit, Hidden]]:
        before, position = context_of(preceding), 0
        for found in self._written.finditer(text):
            if (hidden := self._meant_by(found)) is None:
                continue
            start, end = found.span()
            before += text[position:start]
            spelling = hidden.spelling_after(context_of(before))
            # The quotes that were put round the placeholder go with it.
            if text.endswith(spelling.opening, position, start) and text.startswith(spelling.closing, end):
                start, end = start - len(spelling.opening), end + len(spelling.closing)
                before = before.removesuffix(spelling.opening)
            before, position = context_of(before + spelling.raw), end
            yield (start, end, spelling.raw), hidden

    def _meant_by(self, found: re.Match[str]) -> Hidden | None:
        name = (
            found[found.lastindex] if found.lastindex else found[0].rstrip("]").rpartition("_")[2]
        ).lower()
        hidden, is_bare = self._values.by_id.get(name), found[0][-1].isalnum() and found[0][0] != "%"
        text, start, end = found.string, *found.span()
        if hidden is None:
            is_identifier = is_bare and not found[0][:2].isupper()
            self.met_unknown |= not found.lastindex or (not is_identifier and self._is_slip(name))
        elif is_bare and (text.endswith("[", 0, start) or text.startswith("]", end)):
            self.met_unknown = True  # The one bracket may or may not belong to it.
        elif not self._may_reveal(hidden):
            self.withheld.append(hidden)
        else:
            # A value may hold what a tool's result passed off as a placeholder.
            self.met_unknown |= bool(re.search(ANY_HIDDEN, hidden.value))
            self.kinds.update(hidden.kinds)
            return hidden
        return None

    def _is_slip(self, name: str) -> bool:
        """Whether it is a known id with a letter or two wrong. Ids have no vowels, and words have."""
        if (
            name in self._compared
            or len(self._compared) >= _MOST_COMPARED
            or len(re.findall("[aeiou]", name)) > 1
        ):
            return False
        self._compared.add(name)
        return bool(get_close_matches(name, self._values.by_id, 1, 0.66))
