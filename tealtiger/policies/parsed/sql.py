"""`sql: read_only`: whether a text is one query that changes nothing, on whichever database runs it.

The database is not known. So the text is first split by rules that all dialects share, and is refused where
they would disagree on what is code. sqlglot must then parse it as a query in some dialect.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import sqlglot
from sqlglot import exp

from tealtiger.policies.parsed import Refused, check_size, sql_words

MAX_LENGTH = 20_000
MAX_DEPTH = 20

_DIALECTS = ("postgres", "mysql", "sqlite", "tsql", "duckdb", "bigquery", "snowflake", "oracle")
_TOKEN = r"""
    (?P<space> [ \t\r\n]+ | (?:%s)[^\n]* | /\*(?!\+|\w?!)(?:(?!/\*|\*/).)*+\*/ )
  | (?P<text> (?<!\b[qQ])(?<!\b[nN][qQ]) '(?:[^'\\]|\\[^']|'')*+' )
  | (?P<quoted> "(?:[^"\\]|\\[^"]|"")*+" | `\w+` | \[\w+\] )
  | (?P<number> (?>0x[0-9a-fA-F]+ | \$?[0-9]+\.?[0-9]*(?:[eE][-+]?[0-9]+)?) (?![\w$]) )
  | (?P<word> [^\W\d]\w*+(?:\$\w++)? )
  | (?P<sign> (?!/\*|//|:=|\]\]) [-+*/%%<>=!~^&|?@:\#.,;()\[\]`] )
"""
_READINGS = [re.compile(_TOKEN % start, re.VERBOSE | re.DOTALL) for start in ("--", r"--(?=[ \t\r\n])|\#")]
"""MySQL has its own rule for where a comment starts."""
_EXPLAIN = re.compile(
    r"\s*explain\b(\s*\((?!\s*select)[\w\s,]*\)|\s+(analyze|verbose|query\s+plan|format\s*=\s*\w+)\b)*", re.I
)
_CHANGES = (exp.DML, exp.DDL, exp.Command, exp.Into, exp.Lock, exp.NextValueFor)
_UNCLEAR = "it has quoting, a comment or a character that databases read in different ways"
_UNKNOWN_FUNCTION = "it calls a function that is not known to be read-only"
_WRITES = "it may write or take a lock"


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def check(query: str, functions: Sequence[str]) -> None:
    check_size(query, MAX_LENGTH)
    has_long_quotes = query.count("'''") > 1 or query.count('"""') > 1
    if has_long_quotes or re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029]|\r(?!\n)", query):
        raise Refused(_UNCLEAR)
    readings = [_statement(query, pattern) for pattern in _READINGS]
    for tokens in readings:
        _check_words(tokens)
    known = {name.lower() for name in functions}
    unknown = {start for tokens in readings for start in _unknown_calls(tokens, known)}
    if unknown - _parse(query, readings[0]):
        raise Refused(_UNKNOWN_FUNCTION)


def _statement(query: str, pattern: re.Pattern[str]) -> list[_Token]:
    tokens, position = [], 0
    closers: set[str] = set()  # Brackets and backticks quote a name in some dialects, and not in others.
    while position < len(query):
        found = pattern.match(query, position)
        if not found or (len(found[0]) > 1 and any(closer in found[0] for closer in closers)):
            raise Refused(_UNCLEAR)
        text = found[0].lower()
        if text == "`":
            closers ^= {"`"}
        elif text in ("[", "]"):
            closers = closers | {"]"} if text == "[" else closers - {"]"}
        if closers == {"`", "]"} or (text[0] == "[" and query.startswith("]", found.end()) and text != "["):
            raise Refused(_UNCLEAR)
        if found.lastgroup != "space":
            tokens.append(_Token(found.lastgroup or "", text, position))
        position = found.end()
    while tokens and tokens[-1].text == ";":
        tokens.pop()
    if any(token.text == ";" for token in tokens):
        raise Refused("it has several statements")
    if (
        max(accumulate((t.text in ("(", "[")) - (t.text in (")", "]")) for t in tokens), default=0)
        > MAX_DEPTH
    ):
        raise Refused(f"it is nested more than {MAX_DEPTH} levels deep")
    return tokens


def _check_words(tokens: Sequence[_Token]) -> None:
    if [token.text for token in tokens[:3]] in (["show", "create", "table"], ["show", "create", "view"]):
        tokens = tokens[3:]
    before = ""
    for _, text, _ in tokens:
        if (
            text.strip('"`[]') in sql_words.EFFECTS
            or (text in sql_words.WRITING and before != ".")
            or (text in sql_words.STATEMENTS and before not in sql_words.BEFORE_A_NAME)
        ):
            raise Refused(_WRITES)
        before = text


def _unknown_calls(tokens: Sequence[_Token], known: set[str]) -> Iterator[int]:
    """Where each unknown name before a bracket starts, if it may yet be an alias with its columns."""
    brackets = [index for index, token in enumerate(tokens) if token.text in ("(", ")")]
    for index, following in pairwise(brackets):
        last = tokens[index - 1]
        if tokens[index].text == ")" or not (last.kind in ("word", "quoted") or last.text in ("`", "]")):
            continue
        first = max(index - 1, 0)
        while first >= 2 and tokens[first - 1].text == ".":
            first -= 2
        name = "".join(token.text for token in tokens[first:index]).removeprefix("pg_catalog.")
        if name and not (name in sql_words.FUNCTIONS or name in sql_words.BEFORE_A_BRACKET or name in known):
            if "." in name or tokens[following].text == "(":  # sqlglot is slow on some of these.
                raise Refused(_UNKNOWN_FUNCTION)
            yield last.start


def _parse(query: str, tokens: Sequence[_Token]) -> set[int]:
    """Refuses all but a query. Returns where its aliases start, since `t(a, b)` looks like a call."""
    if tokens and tokens[0].text in ("show", "describe", "desc") and _only_names(tokens):
        return set()
    explain = _EXPLAIN.match(query, tokens[0].start) if tokens else None
    tokens = [token for token in tokens if not explain or token.start >= explain.end()]
    if not tokens or tokens[0].text not in ("select", "with", "values", "("):
        raise Refused("it is not a query")
    start, end = tokens[0].start, tokens[-1].start + len(tokens[-1].text)
    tree = _tree(query[start:end], len(tokens))
    for node in tree.walk():
        is_field = isinstance(node, exp.Dot) or (isinstance(node, exp.Column) and node.table)
        if isinstance(node, _CHANGES) or (is_field and sql_words.ADMINISTRATION.match(node.name)):
            raise Refused(_WRITES)
    names = [alias.this for alias in tree.find_all(exp.TableAlias) if alias.this and alias.columns]
    return {start + name.meta["start"] for name in names if "start" in name.meta}


def _only_names(tokens: Sequence[_Token]) -> bool:
    return all(token.kind in ("word", "quoted", "text") or token.text == "." for token in tokens)


def _tree(query: str, size: int) -> exp.Query | exp.Values:
    for dialect in _DIALECTS:
        # sqlglot backtracks, so its work is bounded. It would also log the query, so it may quote none.
        try:
            (tree,) = sqlglot.parse(query, read=dialect, max_nodes=1000 + 5 * size, error_message_context=0)
        except Exception as error:
            # NOT, CASE and JOIN nest without brackets. Some releases of sqlglot wrap the error.
            if isinstance(error.__cause__ or error, RecursionError):
                raise Refused("it is nested too deeply to be parsed") from None
            continue
        if isinstance(tree, exp.Query | exp.Values):
            return tree
    raise Refused("it cannot be parsed as a query")
