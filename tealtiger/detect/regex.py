"""RE2, set up for patterns that are written over bytes."""

from collections.abc import Callable, Iterable
from typing import Any

import re2

Search = Callable[[bytes, int], Any]
SetMatch = Callable[[bytes], list[int]]


def compile_search(pattern: bytes) -> Search:
    """A function that gives the first match from a position, or None."""
    search: Search = re2.compile(pattern, _options()).search
    return search


def compile_set(patterns: Iterable[bytes], *, anchored: bool) -> SetMatch:
    """A function that gives the index of each pattern that matches, in one pass."""
    regexes = re2.Set.MatchSet(_options()) if anchored else re2.Set.SearchSet(_options())
    for pattern in patterns:
        regexes.Add(pattern)
    regexes.Compile()
    match: SetMatch = regexes._set.Match  # The wrapper around it adds a quarter to a short scan.
    return match


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = True
    options.log_errors = False
    options.max_mem = 64 << 20  # A ceiling for the cache of DFA states, which grows on use.
    return options
