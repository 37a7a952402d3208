"""Finds the parts of a result that a policy's `fields` name, in data and in JSON text."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from tealtiger.payload import MAX_DEPTH, text_of
from tealtiger.policies.arguments import steps_of

# Classic keeps a result as Python prints it, so single quotes count too.
# A string need not be closed, since a result may have been cut short.
_TOKEN = re.compile(r"""(?s)(?:"((?:[^"\\]|\\.)*+)"?|'((?:[^'\\\n]|\\.)*+)'?)(\s*+:)?|[{}]|-?\d[\d.eE+-]*+""")
_OBJECT = re.compile(r"""\{\s*+["']""")
_CHARACTER = re.compile(r"(?is)\\ud[89ab]..\\u....|\\u....|\\.|.")
_ESCAPE = re.compile(r"\\.|\"", re.DOTALL)


class FieldValue(NamedTuple):
    field: str
    value: str
    leaf: str
    """The string or number of the result that is the value, or that holds it as JSON text."""
    start: int
    end: int
    quote: str = ""
    """For a number in JSON text: what must stand on each side of the text that replaces it."""


class Fields:
    """A path matches at any depth and in any letter case, passes through lists, and covers all below it."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._patterns = {path: re.compile(_pattern(path)) for path in paths}
        self._naming = lru_cache(maxsize=256)(self._find_naming)

    def values_in(self, encoded: bytes) -> Iterator[FieldValue]:
        return self._in_data(msgspec.json.decode(encoded), "\0") if self._patterns else iter(())

    def _find_naming(self, keys: str) -> str | None:
        return next((path for path, pattern in self._patterns.items() if pattern.search(keys)), None)

    def _in_data(self, data: Any, keys: str) -> Iterator[FieldValue]:
        if isinstance(data, Mapping):
            for key, item in data.items():
                yield from self._in_data(item, f"{keys}{key[:256].casefold()}\0")
        elif isinstance(data, list):
            for item in data:
                yield from self._in_data(item, keys)
        elif data is not None and not isinstance(data, bool) and (text := text_of(data)).strip():
            if field := self._naming(keys):
                yield FieldValue(field, text, text, 0, len(text))
            else:
                yield from self._in_text(text, keys)

    def _in_text(self, text: str, outer: str) -> Iterator[FieldValue]:
        position = 0
        while opening := _OBJECT.search(text, position):
            levels: list[str] = []
            keys, position = outer, len(text)
            for token in _TOKEN.finditer(text, opening.start()):
                if token[0] == "{":
                    levels.append(keys)
                elif token[0] == "}":
                    keys = levels.pop()
                    if not levels:
                        position = token.end()
                        break
                elif token[3]:
                    within = levels[-1] if len(levels) < MAX_DEPTH else levels[MAX_DEPTH - 1]
                    keys = f"{within}{_decoded(token[1] or token[2] or '')[:256].casefold()}\0"
                else:
                    yield from self._in_token(token, keys)

    def _in_token(self, token: re.Match[str], keys: str) -> Iterator[FieldValue]:
        group = token.lastindex or 0
        leaf, (start, end), text = token.string, token.span(group), _decoded(token[group])
        if not text.strip():
            return
        if field := self._naming(keys):
            yield FieldValue(field, text, leaf, start, end, "" if group else '"')
        elif "{" in text:  # JSON text within JSON text
            written = (each.start() for each in _CHARACTER.finditer(leaf, start, end))
            places = [*(range(start, end) if len(text) == end - start else written), end]
            for found in self._in_text(text, keys):
                quote = json.dumps(found.quote)[1:-1] if group == 1 else found.quote
                yield FieldValue(
                    found.field, found.value, leaf, places[found.start], places[found.end], quote
                )


def _pattern(path: str) -> str:
    steps = (step.casefold() for step in steps_of(path) if not step.isdecimal())
    return "\0" + "".join("(?:[^\0]*\0)?" if step == "*" else f"{re.escape(step)}\0" for step in steps)


def _decoded(inside: str) -> str:
    if "\\" in inside:
        as_json = _ESCAPE.sub(lambda found: {"\\'": "'", '"': '\\"'}.get(found[0], found[0]), inside)
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(f'"{as_json}"', type=str)
    return inside
