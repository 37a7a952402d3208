"""Reads the columns that a header names: in lines of text, in HTML, and in rows of brackets."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import count, groupby
from typing import NamedTuple

from tealtiger.detect.rule import LOOKBEHIND, Check, Piece, Span, compiled, end_of
from tealtiger.detect.rules.context import quoted_at, text_before
from tealtiger.detect.syntax import BLANK, QUOTE, in_line

_LONGEST_HEADER = 2 * LOOKBEHIND
_BLANKS = f"{BLANK}*+"
_BETWEEN_ROWS = f"{_BLANKS},?{_BLANKS}"

_LINE = r'(?:[^"\\]++|\\++[^nr\\])*+'
_DELIMITERS = (r"\|(?:\|(?= ))?", r"\xe2\x94[\x82\x83]", r"\\+t", ";", ",", "  +")
_RULED_LINE = r"(?:[-=+|: ]|\xe2[\x94\x95].)++(?=\\+[rn])"
_BARRED_NAMES = r'(?:(?:\\*+")?\w[\w ]*+(?:\\*+")?(?:\||\Z))++(?<!\|)'  # As sqlite3 and `psql -A` print them.
_HEADING = r"(?:[^ =(){}]*+ *+){0,8}(?:\([^()]*\) *)?(?<![?!])(?<![a-z]{4}\.)"

_NAMES = r"""[\[(](?:[\w ,.:{}'"`#/\x80-\xff-]++|(?<= )\([\w ]++\)(?=\\*["'`])|\\++[nrt"])*+"""
_NAME_IN_AN_OBJECT = rf"""(?i:name|field|title|label){QUOTE}: ?{QUOTE}(?P<name>[^"'\\]*+)"""
_COLUMNS_KEY = rf"(?i:columns|cols|headers?|fields|names){QUOTE}? ?[:=]{_BLANKS}"
_ROWS_KEY = rf"(?i:rows|data|values|records|results?){QUOTE}? ?[:=]{_BLANKS}\["
_IN_BRACKETS = r"""(?:[^,()\[\]{}"\\]++|\\++[nrt])*+"""
_LONGEST_NESTED = 16 * LOOKBEHIND

SQL_TYPE = " (?i:text|n?(var)?char|(big)?int|numeric|decimal|real|string)"
_CREATE_TABLE = r"(?is).*create table (?:if not exists )?(?P<name>[^ (]++) ?\("
_INSERT = r"(?i)insert into (?P<name>[^ (]++) values"

_TAG = r"(?i)<(/?)(t[dhr]|table)\b[^<>]*+>"

_ROWS_BEFORE_SKIPPING, _ROWS_BETWEEN_SKIPS, _LONGEST_SKIP = 256, 32, 32 * 1024
_NO_NUMBER = r"[\w.-]{0,5}|[A-Za-z*/_.-]*+"  # The shortest that a label's check accepts has six digits.
_NO_SECRET = r"[\w.-]{0,3}"


class _Layout(NamedTuple):
    delimiter: str
    unquoted: str
    quotes: tuple[bytes, ...]
    padding: str
    row_start: str
    row_end: str


_BRACKETS = _Layout(",", _IN_BRACKETS, (b'"', b"'", b"\\", b"`"), _BLANKS, rf"{_BETWEEN_ROWS}[\[(]", r"[\])]")


class Columns:
    """Finds one category in the columns whose heading `heads` accepts.

    A reader of numbers has `next_name`, the first place in a span where such a heading could be. Any other
    is strict: its values could be any text, so it takes only rows that plainly are data.
    """

    def __init__(
        self,
        category: str,
        heads: Callable[[bytes], bool],
        check: Check,
        next_name: Callable[[bytes, int, int], int] | None = None,
    ) -> None:
        self._category, self._heads, self._check, self._next_name = category, heads, check, next_name
        self._strict = next_name is None

    def read(self, data: bytes, position: int) -> Iterator[Piece]:
        """`position` is in a heading."""
        behind = text_before(data, position, LOOKBEHIND)
        origin = position - len(behind)
        if compiled(r"(?i)[^<\\]{0,32}(?:</\w+>){0,2}</t[dh]>").match(data, position):
            row = behind.lower().rfind(b"<tr")
            return self._html(data, origin + row if row >= 0 else position)
        is_defined = compiled(rf"[\w #./-]{{0,32}}?(?:{QUOTE}|`)?{SQL_TYPE}").match(data, position)
        if is_defined and (table := compiled(_CREATE_TABLE).match(behind)):
            return self._dumped(data, origin + table.end(), table["name"])
        bracket = origin + max(behind.rfind(b"["), behind.rfind(b"("))
        if (
            bracket >= origin
            and (end := end_of(_NAMES, data, bracket, bracket + _LONGEST_HEADER)) >= position
        ):
            if data.startswith((b"]", b")"), end):
                return self._bracketed(data, bracket, end + 1)
            return iter([("", end - 1, end), *self._lines(data, position, behind)])
        return self._lines(data, position, behind)

    def _lines(self, data: bytes, position: int, behind: bytes) -> Iterator[Piece]:
        end = end_of(_LINE, data, position, position + _LONGEST_HEADER)
        yield "", end, end
        newline = compiled(r"(?:\\{1,4}r)?(\\{1,4})n").match(data, end)
        if newline is None:
            return
        depth = len(newline[1])
        # Backwards to a line break, or to the quote that opens the string which holds the table.
        start = position - end_of(rf'(?:(?!n\\|"(?!\\{{{2 * depth - 1}}})).)*+', behind[::-1], 0)
        delimiter = next((mark for mark in _DELIMITERS if compiled(mark).search(data, start, end)), "  +")
        layout = _line_layout(delimiter, depth)
        header, _ = _cells(data, start, layout)
        columns = self._columns(data, header)
        if not columns or not all(compiled(_HEADING).fullmatch(data, *cell) for cell in header):
            return
        if self._strict and (len(header) < 2 or not _is_data(delimiter, data[start:end])):
            return
        rows = 0
        while (start := end_of(layout.row_start, data, end)) > end:
            if (end := end_of(_RULED_LINE, data, start)) > start:
                yield "", end, end
                continue
            cells, end = _cells(data, start, layout)
            yield "", start, end
            is_row = len(cells) > 1 if len(header) > 1 else compiled(r"\d").search(data, start, end)
            if not is_row or self._is_header(data, cells):
                return
            yield from self._row(data, cells, columns, len(header), end)
            end = self._past_idle_rows(data, end, rows := rows + 1, layout, columns, len(header))

    def _bracketed(self, data: bytes, start: int, end: int) -> Iterator[Piece]:
        """A list of lists, `{columns, rows}`, or an SQL insert."""
        header, _ = _cells(data, start + 1, _BRACKETS)
        columns = self._columns(data, header)
        yield "", end, end
        behind = text_before(data, start)
        if not columns:
            return
        if key := compiled(rf"{_COLUMNS_KEY}\Z").search(behind):
            yield from self._bracketed_rows(data, _rows_for(data, key[0], start, end), columns, len(header))
        elif (values := end_of(rf"{_BLANKS}(?i:values)", data, end)) > end:
            yield from self._bracketed_rows(data, values, columns, len(header))
        elif not self._strict or compiled(rf"\[{_BLANKS}\Z").search(behind):
            yield from self._bracketed_rows(data, end, columns, len(header))

    def _dumped(self, data: bytes, start: int, table: bytes) -> Iterator[Piece]:
        """A table's definition, and the inserts after it that list no columns."""
        header, end = _cells(data, start, _BRACKETS)
        columns = self._columns(data, [_defined_name(data, *cell) for cell in header])
        yield "", end, end
        while columns and (insert := compiled(_INSERT).search(data, end, end + LOOKBEHIND)):
            if insert["name"] != table:
                return
            for piece in self._bracketed_rows(data, insert.end(), columns, None):
                yield piece
                end = piece[2]
        if columns:
            yield "", end, end + LOOKBEHIND

    def _bracketed_rows(
        self, data: bytes, end: int, columns: list[int], width: int | None
    ) -> Iterator[Piece]:
        for rows in count(1):
            start = end_of(_BETWEEN_ROWS, data, end)
            yield "", start, start
            if not data.startswith((b"[", b"("), start):
                return
            cells, end = _cells(data, start + 1, _BRACKETS)
            yield "", start, end
            if self._is_header(data, cells):
                return
            yield from self._row(data, cells, columns, width or len(cells), end)
            if not data.startswith((b"]", b")"), end):
                return
            end = self._past_idle_rows(data, end + 1, rows, _BRACKETS, columns, width or len(cells))

    def _past_idle_rows(
        self, data: bytes, end: int, rows: int, layout: _Layout, columns: list[int], width: int
    ) -> int:
        """In a long table, passes over rows that hold no heading and nothing that a check could accept."""
        if rows < _ROWS_BEFORE_SKIPPING or rows % _ROWS_BETWEEN_SKIPS:
            return end
        limit = min(end + _LONGEST_SKIP, len(data))
        if self._next_name:
            limit = self._next_name(data, end, limit)
        idle = _idle_rows(layout, tuple(columns), width, _NO_SECRET if self._strict else _NO_NUMBER)
        return match.end() if (match := idle.match(data, end, limit)) else end

    def _html(self, data: bytes, position: int) -> Iterator[Piece]:
        columns: set[int] = set()
        rows, column, start = 0, 0, -1
        follows_heading = False  # A table may also have its headings down the side.
        while tag := compiled(_TAG).search(data, position, position + LOOKBEHIND):
            name = tag[2].lower()
            if start >= 0:
                if (column in columns or follows_heading) and (span := self._check(data, start, tag.start())):
                    yield self._category, *span
                is_heading = self._heads(compiled(r"<[^<>]*>|\\+[nrt]").sub(b"", data[start : tag.start()]))
                follows_heading = is_heading and not self._strict
                if is_heading and rows < 2:
                    columns.add(column)
                start, column = -1, column + 1
            position = tag.end()
            if name == b"tr":
                rows, column, follows_heading = rows + (not tag[1]), 0, False
            elif name == b"table":
                yield "", position, position
                return
            elif not tag[1]:
                start = position
        yield "", position, position
        yield "", position, position + LOOKBEHIND

    def _columns(self, data: bytes, header: list[Span]) -> list[int]:
        named = ((compiled(_NAME_IN_AN_OBJECT).search(data, *cell), cell) for cell in header)
        names = (match["name"] if match else data[start:end] for match, (start, end) in named)
        return [index for index, name in enumerate(names) if self._heads(name)]

    def _is_header(self, data: bytes, cells: list[Span]) -> bool:
        """Whether another table starts here. It is read from its own trigger."""
        if self._strict or compiled(r"\d\d").search(data, cells[0][0], cells[-1][1]):
            return False
        return bool(self._columns(data, cells))

    def _row(
        self, data: bytes, cells: list[Span], columns: list[int], width: int, end: int
    ) -> Iterator[Piece]:
        # A printed index shifts the columns, so they are also counted from the right.
        shifts = {0} if self._strict else {0, len(cells) - width}
        if len(cells) == width or not self._strict:
            for index in sorted({column + shift for column in columns for shift in shifts}):
                if 0 <= index < len(cells) and (span := self._check(data, *cells[index])):
                    yield self._category, *span
        yield "", end, end


def _rows_for(data: bytes, key: bytes, start: int, end: int) -> int:
    """Where the rows begin that belong to the list of columns at `data[start:end]`."""
    if key in (b'fields":', b'header":', b'headers":', b'names":'):
        # A payload's keys are sorted, which puts `data` before `fields` and `headers`.
        previous = data.rfind(key, 0, start - len(key))
        if (rows := data.rfind(b'"data":[[', previous + 1, start)) >= 0:
            return rows + len(b'"data":[')
    after = compiled(rf"(?P<rows>{_ROWS_KEY})|{_COLUMNS_KEY}\[").search(data, end)
    return len(data) if after is None else after.end() if after["rows"] else after.start()


def _defined_name(data: bytes, start: int, end: int) -> Span:
    """The name in a column's definition. A cell in quotes is that already."""
    return start, end if data[start - 1] in b"\"'`" else end_of(r"\w*+", data, start)


def _past_nested(data: bytes, position: int) -> int:
    """The end of the list, object or call's arguments that open at `position`."""
    depth, limit = 0, position + _LONGEST_NESTED
    while mark := compiled(r"""[()\[\]{}]|\\*+["']""").search(data, position, limit):
        text = quoted_at(data, mark.start())
        position = text.after if text else mark.end()
        depth += (mark[0] in b"([{") - (mark[0] in b")]}")
        if depth == 0:
            return position
    return min(limit, len(data))


def _is_data(delimiter: str, header: bytes) -> bool:
    """Unlike code, a table has no space after a comma, and only spaces or names beside a bar."""
    if delimiter in (",", ";"):
        return f"{delimiter} ".encode() not in header
    if delimiter != _DELIMITERS[0]:
        return delimiter != "  +"
    return (b" |" in header and b"||" not in header) or compiled(_BARRED_NAMES).fullmatch(header) is not None


@cache
def _line_layout(delimiter: str, depth: int) -> _Layout:
    quote = b"\\" * (2 * depth - 1) + b'"'
    unquoted = f"(?:(?!{delimiter}){in_line(depth)})*+"
    line_break = rf"(?:\\{{{depth}}}r)?\\{{{depth}}}n"
    return _Layout(delimiter, unquoted, (quote,), " *+", line_break, f"(?={line_break})")


@lru_cache(maxsize=64)
def _idle_rows(layout: _Layout, columns: tuple[int, ...], width: int, no_value: str) -> re.Pattern[bytes]:
    """Rows of `width` simple cells, with `no_value` in each of `columns`. `_cells` would cut them alike."""
    quotes = [re.escape(quote.decode()) for quote in layout.quotes]
    quote, unquoted, delimiter = quotes[0], f"(?!{'|'.join(quotes)})", f"(?>{layout.delimiter})"
    other = rf'{layout.padding}(?:{quote}[^"\\]*+{quote}(?!{quote})|{unquoted}){layout.unquoted}'
    watched = rf"{layout.padding}(?:{quote}(?:{no_value}){quote}|{no_value})(?:(?!{delimiter}) )*+"
    runs = groupby(watched if index in columns else other for index in range(width - 1))
    cells = "".join(f"(?:{cell}{delimiter}){{{len(list(run))}}}" for cell, run in runs)
    last = watched if width - 1 in columns else other
    has_digit = r'(?=[^"\\]*?\d)' if width == 1 else ""  # A line without one ends a table of one column.
    return re.compile(f"(?:{layout.row_start}{has_digit}{cells}{last}{layout.row_end})*+".encode())


def _cells(data: bytes, position: int, layout: _Layout) -> tuple[list[Span], int]:
    """The cells of the row at `position`, without their quotes, and where it ends."""
    cells = []
    while True:
        start = end_of(layout.padding, data, position)
        text = quoted_at(data, start) if data.startswith(layout.quotes, start) else None
        end = end_of(layout.unquoted, data, text.after if text else start)
        if layout is _BRACKETS and data.startswith((b"(", b"[", b"{"), end):
            end = end_of(layout.unquoted, data, _past_nested(data, end))
        cells.append((text.start, text.end) if text else (start, start + len(data[start:end].rstrip())))
        position = end_of(layout.delimiter, data, end)
        if position == end:
            return cells, end
