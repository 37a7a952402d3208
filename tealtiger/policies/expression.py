"""A CEL expression over `agent`, `tool` and `args`, checked when it is compiled."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import cel

from tealtiger.actions import Action
from tealtiger.payload import text_of
from tealtiger.policies.arguments import unwrap
from tealtiger.policies.errors import advise

MAX_ITEMS_TO_MAP = 1000
"""The CEL library's `map` and `filter` take quadratic time."""
MAX_EXACT_FLOAT = 2**53

VARIABLES = ("agent", "tool", "args")
TYPE_NAMES = ("bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint")
FUNCTIONS = (
    *("bytes", "double", "duration", "dyn", "int", "string", "timestamp", "type", "uint"),
    *("contains", "endsWith", "matches", "size", "startsWith"),
    *("getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear", "getFullYear", "getMonth"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
)
FROM_PYTHON = {
    "and": "&&",
    "or": "||",
    "not": "!(...)",
    "is": "==",
    "=": "==",
    "True": "true",
    "False": "false",
    "None": "null",
    "len": "size",
    "lower": "matches('(?i)...')",
}

_TEXT = r"""[rR]'[^']*'|[rR]"[^"]*"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_TOKEN = re.compile(rf"{_TEXT}|[)\]](?:\[\d+\])+|[\w.]+(?:(?<=\d[eE])[-+]\d+)?(?:\[\d+\])*|[=!<>]+")
"""Quoted text, a name or number with its indexes, or a comparison."""
_LOOP = re.compile(r"\.\s*(all|exists|exists_one|existsOne|map|filter)\s*\(\s*(\w+)\s*,")
_ARGS = re.compile(r"\bargs\b(?:\.(\w+)\b(?!\s*\())?")


class Expression:
    def __init__(self, source: str) -> None:
        self._source = source
        self._program = _compile(source)
        loops = _LOOP.findall(source)
        _check_variables(self._program.variables(), [name for _, name in loops])
        _check_functions(self._program.functions())
        self._max_items = MAX_ITEMS_TO_MAP if any(macro in ("map", "filter") for macro, _ in loops) else None
        # Handing a value to CEL costs time even if it is never read. "" marks a use of `args` as a whole.
        self.arguments_read = set(_ARGS.findall(source))

    def evaluate(self, action: Action) -> object:
        arguments = action.payload
        if "" not in self.arguments_read:
            arguments = {name: arguments[name] for name in self.arguments_read if name in arguments}
        names = {"agent": action.actor.agent, "tool": action.tool}
        try:
            return self._program.execute({**names, "args": self._plain(arguments, floats=False)})
        except TypeError:
            if {"type", "string"} & {*self._program.functions()}:  # these would tell 2 from 2.0
                raise
            # CEL's arithmetic does not mix 2 with 2.5, and JSON lets a model send either.
            return self._in_floats.execute({**names, "args": self._plain(arguments, floats=True)})

    @cached_property
    def _in_floats(self) -> cel.Program:
        return cel.compile(_TOKEN.sub(lambda token: _as_float(token[0]), self._source))

    def _plain(self, value: Any, floats: bool) -> Any:
        value = unwrap(value)
        if not isinstance(value, Mapping | list):
            return float(value) if floats and type(value) is int and abs(value) < MAX_EXACT_FLOAT else value
        if self._max_items and len(value) > self._max_items:
            raise OverflowError
        if isinstance(value, Mapping):
            return {text_of(key): self._plain(item, floats) for key, item in value.items()}
        return [self._plain(item, floats) for item in value]


def _as_float(token: str) -> str:
    return f"{token}.0" if token.isdecimal() and int(token) < MAX_EXACT_FLOAT else token


def _compile(source: str) -> cel.Program:
    try:
        return cel.compile(source)
    except ValueError as error:
        place = re.search(r"<input>:(\d+):(\d+)", str(error))
        line, column = map(int, place.groups()) if place else (1, 1)
        rest = source.split("\n")[line - 1][column - 1 :]
        where = f"at {rest!r:.40}" if rest.strip() else "at its end"
        hint = _python_hint(_TOKEN.findall(source))
        raise ValueError(f"This is not a CEL expression: it breaks {where}. {hint}".strip()) from None


def _python_hint(words: list[str]) -> str:
    return " ".join(f"For {word}, write {FROM_PYTHON[word]}." for word in FROM_PYTHON if word in words)


def _check_variables(used: list[str], bound_by_loops: list[str]) -> None:
    for name in used:
        if name not in (*VARIABLES, *TYPE_NAMES, *bound_by_loops):
            advice = f"{advise(name, VARIABLES)} An argument is written args.NAME."
            raise ValueError(f"Unknown variable {name!r:.60}. {_python_hint([name]) or advice}")


def _check_functions(used: list[str]) -> None:
    for name in used:
        if name[0].isalpha() and name not in FUNCTIONS:
            raise ValueError(
                f"Unknown function {name!r:.60}. {_python_hint([name]) or advise(name, FUNCTIONS)}"
            )
