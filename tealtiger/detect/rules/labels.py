"""Values that are known by a label: after it in a sentence, under it as a key, or below it in a table."""

from collections.abc import Iterator
from functools import cache, cached_property

from tealtiger.detect.regex import Search, compile_search
from tealtiger.detect.rule import (
    LONGEST_TRIGGER,
    Check,
    Piece,
    Rule,
    Span,
    compiled,
    compiled_by_name,
    end_of,
)
from tealtiger.detect.rules.context import is_named_as_id, quoted_at
from tealtiger.detect.rules.tables import SQL_TYPE, Columns
from tealtiger.detect.syntax import BLANK, FLOAT_END, NEWLINE, QUOTE, WORD_START, any_of

_NUMBER_WORDS = (
    "number, num, nbr, no, nr, nro, id, code, value, card, nummer, número, numéro, n°, nº, №, номер, numer, "
    "号码, 號碼, 字號, 号, 番号, 번호"
)
_LINKING_WORDS = "is, was, are, me, us, at, on, ist, lautet, es, est, é, è, 是, 为, 為, は, 는, 은"
_PLACE_WORDS = "home, work, primary, secondary"
_NAME_WORD = any_of(f"{_NUMBER_WORDS}, {_PLACE_WORDS}") + "s?|#|%23"
# As in `SSN/TIN`, `Tel. No.` and `Phone 1 - Value`.
_NAME_REST = rf"s?((/|%2F)[A-Za-z]+)?\.?(([ _+-]|%20)?({_NAME_WORD})\.?){{0,2}}([ _+]?\d([ +]-[ +]Value)?)?"
_REMARK = r"\([A-Za-z\d /]*[A-Za-z]\)"
_WORDS = r"(( |%20|\+)[A-Za-z'\x80-\xff]+){0,5}"
_PUNCTUATION = (
    r"""[ :=#.*'"`_>|+(\[-]|\\+[nrt"]|["']\]|\xc2\xa0|\xe2\x80[\x93\x94\x99\x9c]|\xef\xbc\x9a"""
    rf"|%(20|22|27|3[ADad])|{_REMARK}|</?(b|strong|em|i|span|label|code|p|div|dt|dd|br ?/?)( [^<>]*)?>"
)
_FILLER = rf"""{any_of(f"{_NUMBER_WORDS}, {_LINKING_WORDS}")}|,[ \\]*["']value"""
_FILLER += r'|(class|id|type|maxlength)=\\+"[\w -]*\\'  # Between a form field's name and its value.
_LAZY_GAP = rf"(?:(?:{_PUNCTUATION})*?(?:{_FILLER})){{0,3}}?(?:{_PUNCTUATION})*?"
_VALUE_START = r"([A-Z]{1,6}[ -]?|[a-z]{1,3}){0,2}(\(|%2[8Bb])?\d[\w .()/%-]{0,3}\d"
_CONTAINER = rf"{QUOTE}? ?[:=] ?[\[{{]"
_CELL_END = (
    rf"""( ?{_REMARK})?({QUOTE}|[*`])*"""
    rf"""( ?[,;|)]|{QUOTE}\]|  |\\+[nrt]|</| \xe2\x94|{SQL_TYPE})"""
)
_AFTER = (
    rf"{_NAME_REST}(\d{{6}}|{_CONTAINER}|{_CELL_END}"
    rf"|{_WORDS}(,|{_PUNCTUATION}|{_FILLER})+{_VALUE_START})"
)

_NEXT_ITEM = rf"(\.0)?{QUOTE}?([,;]| */| *\||  +|\\+t|,? and|,? or|{NEWLINE} *-){BLANK}{{0,16}}{QUOTE}?"
_INITIALS = "[A-Z]{3,5} "
_OWN_KEY = rf"\d+|{any_of(f'{_NUMBER_WORDS}, {_PLACE_WORDS}, mobile, cell')}"
_MARKUP = r"(?:[ *`']|\\+[nrt]|<[^<>]*>)*+"
_HEADING_REST = rf"{_NAME_REST}( ?{_REMARK})?{_MARKUP}"
_OPENS_A_CONTAINER, _ENDS_A_CELL = _NAME_REST + _CONTAINER, _NAME_REST + _CELL_END
_LONGEST_CELL = 256


@cache
def _follows() -> Search:
    return compile_search(_AFTER, anchored=True)


class Label:
    """The names of one kind of value. `english` ones are also found at the end of a name in camelCase.

    `shape` is a pattern for `re`. A label that `reaches` may have a few words between itself and the value.
    """

    def __init__(
        self, category: str, english: str, others: str, shape: str, check: Check, *, reaches: bool = True
    ) -> None:
        self._category, self._check = category, check
        gap = _NAME_REST + (f"{_WORDS}?,?" if reaches else "(?:,(?=[02-9]))?") + _LAZY_GAP
        value = f"(?P<value>{shape})(?={FLOAT_END}|(?i:x|ext))"
        # A name that ends in capitals may touch its digits, as in SSN536228147.
        self._first = rf"{gap}(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%..)|(?=\d)(?<!\d)){value}"
        self._next, self._next_unlabelled = _NEXT_ITEM + value, f"{_NEXT_ITEM}(?!{_INITIALS}){value}"
        self._cell = rf"{_MARKUP}(?P<value>{shape})(\.0)?{_MARKUP}"
        self._columns = Columns(category, self._heads, self._in_cell, self._next_name)
        capitalised = (f"{name[0].upper()}(?i:{name[1:]})" for name in sorted(english.split(", ")) if name)
        starts = {
            WORD_START: any_of(f"{english}, {others}".strip(", ")),
            "[a-z]": "|".join(capitalised).replace(" ", "").replace("'", ""),
        }
        readers = (self._read_values, self._read_column)
        self.rules = [
            Rule(category, before, names, _AFTER, readers, checks_after=True)
            for before, names in starts.items()
            if names
        ]

    @cached_property
    def _name(self) -> Search:
        return compile_search("|".join(f"{rule.before}({rule.middle})" for rule in self.rules), longest=True)

    def _next_name(self, data: bytes, start: int, end: int) -> int:
        found = self._name(data, start, end)[0][0]
        return end if found < 0 else found

    def _name_end(self, data: bytes, position: int) -> int:
        """Where the name that starts here ends, or -1 if no value or table can follow it."""
        end = self._name(data, position, min(position + _LONGEST_CELL, len(data)))[0][1]
        return end if _follows()(data, end, min(end + LONGEST_TRIGGER, len(data)))[0][0] >= 0 else -1

    def _read_values(self, data: bytes, position: int) -> Iterator[Piece]:
        if (end := self._name_end(data, position)) >= 0:
            opened = end_of(_OPENS_A_CONTAINER, data, end)
            yield from self._read_container(data, opened) if opened > end else self._read_beside(data, end)

    def _read_beside(self, data: bytes, position: int) -> Iterator[Piece]:
        pattern = self._first
        while match := compiled_by_name(pattern).match(data, position, position + LONGEST_TRIGGER):
            start, position = match.span("value")
            span = None if is_named_as_id(data, start) else self._check(data, start, position)
            yield "", start, position
            if not span:
                return
            yield self._category, *span
            # Initials such as SSN are the next value's own label, unless this one starts with some too.
            pattern = self._next if compiled(_INITIALS).match(data, start) else self._next_unlabelled

    def _read_container(self, data: bytes, position: int) -> Iterator[Piece]:
        """A list under the label, or an object whose keys are a data frame's index or words like `number`."""
        is_own = goes_on = True
        while goes_on:
            start = end_of(f"{BLANK}*+", data, position)
            text = quoted_at(data, start)
            low, high, after = text or (start, end := end_of(r"[\w.+-]*+", data, start), end)
            position = end_of(f"{BLANK}*+", data, after)
            yield "", start, position
            if data.startswith(b":", position):
                is_own = compiled(_OWN_KEY).fullmatch(data, low, high) is not None
            elif is_own and (span := self._in_cell(data, low, high)):
                yield self._category, *span
            goes_on = data.startswith((b",", b":"), position)
            position += 1

    def _read_column(self, data: bytes, position: int) -> Iterator[Piece]:
        name_end = self._name_end(data, position)
        if name_end >= 0 and compiled_by_name(_ENDS_A_CELL).match(data, name_end):
            yield from self._columns.read(data, name_end)

    def _heads(self, cell: bytes) -> bool:
        cell, start = b" " + cell[:_LONGEST_CELL], 0
        while (name := self._name(cell, start, len(cell))[0])[0] >= 0:
            if compiled(_HEADING_REST).fullmatch(cell, name[1]):
                return True
            start = name[0] + 1
        return False

    def _in_cell(self, data: bytes, start: int, end: int) -> Span | None:
        if end - start > _LONGEST_CELL:
            return None
        match = compiled_by_name(self._cell).fullmatch(data, start, end)
        return match and self._check(data, *match.span("value"))
