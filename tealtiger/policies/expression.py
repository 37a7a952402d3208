"""A CEL expression over `agent`, `tool`, `args` and `labels`, checked when it is compiled."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from decimal import Decimal, InvalidOperation
from functools import cache, cached_property, partial
from importlib.resources import files
from itertools import pairwise
from typing import Any

from cel_expr_python import cel

from tealtiger.actions import Action
from tealtiger.payload import text_of
from tealtiger.policies.arguments import unwrap
from tealtiger.policies.errors import advise
from tealtiger.policies.numbers import WHOLE_FLOATS, as_float, exact
from tealtiger.policies.tools import ANY_TYPE, CONTAINERS, NUMBERS, TEXT, ArgumentUse

if sys.platform == "win32":  # It has no time zone files of its own.
    os.environ.setdefault("TZDIR", str(files("tzdata") / "zoneinfo"))

VARIABLES = ("agent", "tool", "args", "labels")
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

MISSING = "It reads an argument or a label that is missing."
WRONG_TYPE = "It meets a value of the wrong type."
INEXACT = "It meets a number that it cannot hold exactly."
CAUSES = {
    "NOT_FOUND:": MISSING,
    "UNKNOWN: Index": MISSING,
    "UNKNOWN: No matching overloads": WRONG_TYPE,
    f"UNKNOWN: {INEXACT}": INEXACT,
    "OUT_OF_RANGE:": "It meets a number or a time that is too large.",
    "INTERNAL: Iteration budget": "It meets a list that is too large. Its loops may take 10,000 steps.",
}
"""By how the runtime's error starts. The rest of that may quote the data."""

_INTEGERS = range(-(2**63), 2**64 - 1024)
"""What CEL's int and uint hold, short of those that it would take for the double 2**64."""
_LOOPS = ("all", "exists", "exists_one", "map", "filter")
_TEXT_METHODS = ("startsWith", "endsWith", "matches", "contains")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_BOUNDARIES = ("", "(", ")", "&&", "||", ",", "?", ":")
_ARITHMETIC = frozenset("+-*/%")

_RAW_TEXT = r"""[bB]?[rR](?:(?P<raw>'{3}|"{3})(?s:.*?)(?P=raw)|'[^']*'|"[^"]*")"""
_TEXT = r"""[bB]?(?P<quote>'{3}|"{3}|'|")(?s:\\.|[^\\])*?(?P=quote)"""
_FRACTION = re.compile(r"\d*\.\d+(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+")
_TOKEN = re.compile(rf"//.*|{_RAW_TEXT}|{_TEXT}|{_FRACTION.pattern}|\w+|[=!<>]=|&&|\|\||\S")


class Undecided(Exception):
    """The expression has no answer for an action. The text says why, and quotes no data."""


class Expression:
    def __init__(self, source: str) -> None:
        tokens = [token[0] for token in _TOKEN.finditer(source) if not token[0].startswith("//")]
        self._tokens = ["exists_one" if token == "existsOne" else token for token in tokens]
        _check_syntax(source, tokens)
        _check_names(" ".join(self._tokens))
        self._program = self._compiled(floats=False)
        self._tells_floats_apart = bool({("type", "("), ("string", "(")} & {*pairwise(tokens)})
        self._variables = [name for name in VARIABLES if name in tokens]
        self.uses = tuple(dict.fromkeys(_uses(self._tokens)))
        # Handing a value to CEL costs time even if it is never read. "" marks a use of `args` as a whole.
        self.arguments_read = {use.path[0] if use.path and use.path[0] != "*" else "" for use in self.uses}

    def is_true(self, action: Action) -> bool:
        arguments = action.payload
        if "" not in self.arguments_read:
            arguments = {name: arguments[name] for name in self.arguments_read if name in arguments}
        actor = action.actor
        names = {"agent": actor.agent, "tool": action.tool, "args": arguments, "labels": dict(actor.labels)}
        names = {name: names[name] for name in self._variables}
        try:
            return _run(self._program, _plain(names, floats=False))
        except Undecided as error:
            if error.args != (WRONG_TYPE,) or self._tells_floats_apart:
                raise
            # CEL's arithmetic does not mix 2 with 2.5, and JSON lets a model send either.
            return _run(self._in_floats, _plain(names, floats=True))

    @cached_property
    def _in_floats(self) -> cel.Expression:
        return self._compiled(floats=True)

    def _compiled(self, floats: bool) -> cel.Expression:
        """Without the type checker, which refuses to compare a double with an int."""
        tokens = ["", *self._tokens, ""]
        source = " ".join(map(partial(_rewritten, floats=floats), tokens, tokens[1:], tokens[2:]))
        return _environment().compile(source, disable_check=True)


@cache
def _environment() -> cel.Env:
    kinds = (cel.Type.STRING, cel.Type.INT, cel.Type.UINT, cel.Type.DOUBLE)
    overloads = [
        cel.Overload(f"exact_{kind.name()}", cel.Type.DOUBLE, [kind], impl=_double) for kind in kinds
    ]
    return cel.NewEnv(
        variables=dict.fromkeys(VARIABLES, cel.Type.DYN), functions=[cel.FunctionDecl("_double", overloads)]
    )


def _run(program: cel.Expression, names: dict[str, Any]) -> bool:
    try:
        result = program.eval(data=names)
        value = result.value()
        has_failed = type(value) is str and result.type() == cel.Type.ERROR
    except RuntimeError as error:
        value, has_failed = str(error), True
    if has_failed:
        causes = (cause for start, cause in CAUSES.items() if value.startswith(start))
        raise Undecided(next(causes, "It meets a value that it cannot work with."))
    if not isinstance(value, bool):
        raise Undecided("Its result is not a boolean.")
    return value


def _plain(value: Any, floats: bool) -> Any:
    if type(value) is not dict and not (type(value) is str and value.isascii()):
        value = unwrap(value)
    if isinstance(value, str):
        if "\0" in value:  # The runtime would judge only the text before it.
            raise Undecided("It meets text that holds a NUL character.")
        return value
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, list):
        return [_plain(item, floats) for item in value]
    if isinstance(value, Mapping):
        return {
            _plain(key if type(key) is str else text_of(key), floats): _plain(item, floats)
            for key, item in value.items()
        }
    return _number(value, floats)


def _number(value: Any, floats: bool) -> int | float:
    """The runtime rounds an int to compare it with a double. So a number that large is always an int."""
    if (number := exact(value)) is None:
        raise Undecided("It meets a number that is not finite, or is too large.")
    is_large = not -WHOLE_FLOATS < number < WHOLE_FLOATS
    is_int = is_large or (isinstance(value, int) and not floats)
    if is_int and _INTEGERS.start <= number < _INTEGERS.stop and number == int(number):
        return int(number)
    if (nearest := as_float(number)) is None:
        raise Undecided(INEXACT)
    return nearest


def _double(value: str | int | float) -> float:
    """CEL's own would turn "100.00000000000000001" into 100, and let it pass for no more than that."""
    try:
        number = _number(Decimal(value) if isinstance(value, str) else value, floats=True)
    except InvalidOperation:
        raise Undecided("It is not a number.") from None
    if isinstance(number, int):
        raise Undecided(INEXACT)
    return number


def _rewritten(before: str, token: str, after: str, floats: bool) -> str:
    if token == "double" and after == "(":
        return "_double"
    if token.isdecimal() and floats and int(token) < WHOLE_FLOATS and (before, after) != ("[", "]"):
        return f"{token}.0"
    if not _FRACTION.fullmatch(token):
        return token
    nearest = float(token)
    if len(token) > 40 or Decimal(token) not in (Decimal(repr(nearest)), exact(nearest)):
        raise ValueError(f"A condition cannot hold {token:.40} exactly. Use min or max in arg_validation.")
    if WHOLE_FLOATS <= nearest < _INTEGERS.stop and not _ARITHMETIC & {before, after}:  # as in `_number`
        return f"{int(Decimal(token))}{'u' * (nearest >= 2**63)}"
    return token


def _uses(tokens: list[str]) -> Iterator[ArgumentUse]:
    """Each path from `args`, or from the variable of a loop over one, as far as it is spelt out."""
    tokens = ["", *tokens, *[""] * 5]
    starts: dict[str, tuple[str, ...]] = {"args": ()}
    paths_by_end: dict[int, tuple[str, ...]] = {}
    for at, token in enumerate(tokens):
        if token in _LOOPS and tokens[at - 1] == "." and tokens[at + 1] == "(" and tokens[at + 2] != "args":
            starts.pop(tokens[at + 2], None)
            if at - 1 in paths_by_end:
                starts[tokens[at + 2]] = (*paths_by_end[at - 1], "*")
        elif token in starts and tokens[at - 1] != ".":
            steps, end = _steps(tokens, at + 1)
            path = paths_by_end[end] = (*starts[token], *steps)
            if steps or token == "args":  # A bare variable may be the key of a mapping.
                yield ArgumentUse(path, _types_needed(tokens[at - 1], *tokens[end : end + 3]))


def _steps(tokens: list[str], at: int) -> tuple[list[str], int]:
    steps: list[str] = []
    while True:
        mark, step, following = tokens[at : at + 3]
        if mark == "." and following != "(" and step.isidentifier():
            at += 2
        elif mark == "[" and following == "]" and re.fullmatch(r"""\d+|'[^\\'*]+'|"[^\\"*]+\"""", step):
            at += 3
        else:
            return steps, at
        steps.append(step[1:-1] if step[0] in "'\"" else step)


def _types_needed(before: str, operator: str, operand: str, after: str) -> frozenset[str]:
    if operator == ".":
        return TEXT if operand in _TEXT_METHODS else CONTAINERS if operand in _LOOPS else ANY_TYPE
    if operator in _COMPARISONS and before in _BOUNDARIES and after in _BOUNDARIES:
        return NUMBERS if operand[0].isdecimal() else TEXT if operand[0] in "'\"" else ANY_TYPE
    return ANY_TYPE


def _check_syntax(source: str, tokens: list[str]) -> None:
    try:
        _environment().compile(source, disable_check=True)
    except RuntimeError as error:
        place = re.search(r"<input>:(\d+):(\d+)", str(error))
        line, column = map(int, place.groups()) if place else (1, 1)
        rest = source.split("\n")[line - 1][column - 1 :]
        where = f"at {rest!r:.40}" if rest.strip() else "at its end"
        hint = _python_hint(tokens)
        raise ValueError(f"This is not a CEL expression: it breaks {where}. {hint}".strip()) from None


def _python_hint(words: list[str]) -> str:
    return " ".join(f"For {word}, write {FROM_PYTHON[word]}." for word in FROM_PYTHON if word in words)


def _check_names(source: str) -> None:
    try:
        _environment().compile(source)
    except RuntimeError as error:
        for name in re.findall(r"ERROR: <input>:\d+:\d+: undeclared reference to '(\w+)", str(error)):
            if name in FUNCTIONS and f"{name} (" in source:
                raise ValueError(f"CEL has no {name} that is called in this way.") from None
            if f"{name} (" in source:
                advice = _python_hint([name]) or advise(name, FUNCTIONS)
                raise ValueError(f"Unknown function {name!r:.60}. {advice}") from None
            advice = _python_hint([name]) or f"{advise(name, VARIABLES)} An argument is written args.NAME."
            raise ValueError(f"Unknown variable {name!r:.60}. {advice}") from None
