"""RE2, set up for patterns that are written over bytes."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import re2

Search = Callable[[bytes, int, int], list[tuple[int, int]]]
"""Gives the spans of the first match between two positions and of its named groups, or spans of -1."""
SetMatch = Callable[[bytes], list[int]]
Unfinished = Callable[[bytes, int], int]
"""Gives the first place, from a position, where more text could make or change a match."""

_TOKEN = r"""(?xs)
    (?P<syntax> \(\?[a-zA-Z-]*[:)] | \(\?P?<\w+> | [()|*+?] | \{\d+(?:,\d*)?\} )
  | \\Q (?P<literal>.*?) (?:\\E|\Z)
  | \[\^?\]? (?: \[:\^?\w+:\] | \\. | [^\]] )* \]
  | \\[pPx]\{[^}]*\} | \\[pP]. | \\x.. | \\[0-7]{1,3} | \\?.
"""


def compile_search(
    pattern: str, *, anchored: bool = False, longest: bool = False, utf8: bool = False
) -> Search:
    options = _options(utf8)
    options.longest_match = longest
    anchor = re2._Anchor.ANCHOR_START if anchored else re2._Anchor.UNANCHORED
    # The wrapper around this method takes several times as long as a short search.
    return partial(re2.compile(pattern.encode(), options)._regexp.Match, anchor)


def compile_set(patterns: Iterable[str], *, anchored: bool) -> SetMatch:
    """A function that gives the index of each pattern that matches, in one pass."""
    regexes = re2.Set.MatchSet(_options()) if anchored else re2.Set.SearchSet(_options())
    for pattern in patterns:
        regexes.Add(pattern.encode())
    regexes.Compile()
    match: SetMatch = regexes._set.Match  # The wrapper around it adds a quarter to a short scan.
    return match


def compile_unfinished(pattern: str, *, utf8: bool = False, longest: int = 0) -> Unfinished:
    """Pass `longest`, the length past which a match does not count, for a pattern of many branches.

    RE2 reads back from the end in one pass, but all the branches are then alive at once and its states are
    huge. With `longest`, each place is tried forwards instead.
    """
    search = compile_search(rf"(?:{re.sub(_TOKEN, _or_the_end, pattern)})\z", anchored=longest > 0, utf8=utf8)

    def unfinished(data: bytes, position: int) -> int:
        size = len(data)
        for place in range(max(position, size - longest), size) if longest else [min(position, size)]:
            if (start := search(data, place, size)[0][0]) >= 0:
                return start
        return size

    return unfinished


def _or_the_end(token: re.Match[str]) -> str:
    """Lets the text run out in place of any one character, so a pattern matches each of its beginnings."""
    if token["literal"] is not None:
        return "".join(rf"(?:\x{{{ord(character):x}}}|\z)" for character in token["literal"])
    return token["syntax"] or rf"(?:{token[0]}|\z)"


def _options(utf8: bool = False) -> Any:
    options = re2.Options()
    if not utf8:
        options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = True
    options.log_errors = False
    options.max_mem = 64 << 20  # A ceiling for the cache of DFA states, which grows on use.
    return options
