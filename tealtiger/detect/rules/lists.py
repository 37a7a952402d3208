"""The items of a list that is given to a name, in brackets or on YAML's dashed lines."""

from collections.abc import Iterator

from tealtiger.detect.rule import LONGEST_TRIGGER, compiled, end_of
from tealtiger.detect.rules.context import quoted_at
from tealtiger.detect.rules.credentials import Form
from tealtiger.detect.rules.values import Assignment, Value, rest_of_line, value_of
from tealtiger.detect.syntax import BLANK, NEWLINE

_COMMENT = r'#(?:[^"\\]|\\+["t])*'
TO_A_DASH = rf"(?: *(?:{_COMMENT})?{NEWLINE})+"

_GAP = rf"(?:{BLANK}|(?<= )(?>{_COMMENT}))"
_OPENING = rf"\[(?:\[|{_GAP})*+"
_TO_THE_NEXT_ITEM = rf"{_GAP}*+(?:,{_GAP}*+(?:{_OPENING})?|(?:\]{_GAP}*+)++,{_GAP}*+{_OPENING})"
_BARE_ITEM = r"""[^ ,\[\]{}()"'`\\]*+"""
_DASHES = rf'(?>{TO_A_DASH})(?P<indent> *+)(?:- ++)++(?![\w.-]++:[ \\"])'  # A mapping is no item.
_MANY_PASSWORDS = r"(?:pass|PASS|\wPass)\w+[sS]$"  # `Passwords:` by itself may head a list in prose.


def values_of(data: bytes, given: Assignment) -> Iterator[Value]:
    """The value, or each item if it is a list. An empty one only says how far the text was read."""
    if data.startswith(b"[", given.start) and given.operator in ("equals", "colon", "pair"):
        yield from _in_brackets(data, given)
        return
    value = value_of(data, given)
    yield value._replace(form="loose") if given.is_plural else value
    if given.operator == "colon" and data.startswith((b"\\", b"#"), given.start):
        yield from _after_dashes(data, given)


def _in_brackets(data: bytes, given: Assignment) -> Iterator[Value]:
    position = _past(_OPENING, data, given.start)
    is_list = given.is_plural or given.written.endswith((b'":', b"':"))
    while True:
        if item := _string(data, position, given):
            is_list = is_list or item.end > item.start
        else:
            end = _past(_BARE_ITEM, data, position)
            is_item = _past(rf"{_GAP}*+[,\]]", data, end) > end
            item = Value(position, end if is_item else position, end, "loose")
        yield item
        if (position := _past(_TO_THE_NEXT_ITEM, data, item.read_to)) == item.read_to:
            break
        is_list = is_list or data.startswith(b", ", item.read_to)
    yield Value(position, position, _past(rf"(?:[,\]]|{_GAP})*+", data, position), "loose")
    if not is_list:  # A password may start with a bracket.
        yield value_of(data, given)


def _after_dashes(data: bytes, given: Assignment) -> Iterator[Value]:
    if (indent := given.indent) is None:
        return
    least, position = indent + given.behind.startswith(b" -"), given.start
    while dash := compiled(_DASHES).match(data, position, position + LONGEST_TRIGGER):
        if len(dash["indent"]) < least:
            break
        item = _string(data, dash.end(), given) or rest_of_line(data, dash.end(), _form(given, "setting"))
        yield item
        position = item.read_to
    yield Value(position, position, _past(rf"(?:{BLANK}|{_COMMENT})*+", data, position), "loose")


def _past(pattern: str, data: bytes, position: int) -> int:
    """With a limit, since a comment can hold more names, and each would read on to its end."""
    return end_of(pattern, data, position, position + LONGEST_TRIGGER)


def _string(data: bytes, position: int, given: Assignment) -> Value | None:
    start = position + data.startswith((b"b", b"r", b"u"), position)
    # Unless the name is a key of the payload itself, a bare quote ends the text that holds the list.
    if data.startswith(b'"', start) and not given.written.startswith(b'"'):
        return None
    if (text := quoted_at(data, start)) is None:
        return None
    if text.after == text.end:  # The text was cut short.
        return Value(text.start, _past(_BARE_ITEM, data, text.start), text.end, "loose")
    return Value(*text, _form(given, "literal"))


def _form(given: Assignment, sure: Form) -> Form:
    """After `"password":` or `=>`, a list is as likely to hold a form's rules or error messages."""
    if given.is_plural:
        return sure if compiled(_MANY_PASSWORDS).search(given.name) else "loose"
    return sure if given.written.endswith(b"=") else "loose"
