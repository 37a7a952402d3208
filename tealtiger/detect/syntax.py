"""The pieces of pattern that rules share.

Patterns run over UTF-8 bytes that are JSON, or JSON inside JSON, so they spell out escapes and
multi-byte characters. RE2 and `re` both read them, which rules out lookaround.
"""

import unicodedata

# Documents bring their own dashes and spaces: U+2010 to U+2015, the minus sign, no-break and thin spaces.
ODD_DASH = r"\xe2\x80[\x90-\x95]|\xe2\x88\x92"
ODD_SPACE = r"\xc2\xa0|\xe2\x80[\x80-\x8a\xaf]|\xe3\x80\x80"
NEWLINE = r"((\\+r)?\\+n)"
DASH = rf"(-({NEWLINE} *)?|{ODD_DASH}|%2[Dd])"  # A line may be wrapped after a hyphen.
SPACE = f"( |%20|{ODD_SPACE})"
SEPARATOR = rf"({SPACE}|{DASH}|\.)"
QUOTE = r"""(\\*["'])"""
BLANK = r"( |\\+[nrt])"

# JSON, URL and terminal colour.
_ESCAPE = r"\\[nrtbf]|\\u[0-9a-fA-F]{4}|%(25)?[0235-7][0-9A-Fa-f]|\[[0-9;]{1,5}m"
WORD_START = rf"([^A-Za-z0-9]|{_ESCAPE})"
WORD_END = r"[^A-Za-z0-9]"
# A number stands alone unless it continues a decimal, a version or an id such as ORD-1234.
NUMBER_START = rf"(([^\w.-]|{_ESCAPE})[-_.]{{0,3}}|[A-Za-z](\.|--))"
NUMBER_END = r"([^\w.-]|[-_.]\D)"
# A spreadsheet or a data frame may have turned the number into a float.
FLOAT_END = rf"(\.0)?{NUMBER_END}"

_ACCENTS = dict.fromkeys(range(0x300, 0x370))
_MARKS = {ord(" "): r"([ _.+-]|%20)?", ord("'"): "('|\u2019)?"}


def in_line(depth: int) -> str:
    """For `re`: one character of a line, where a line break is written with `depth` backslashes."""
    return rf'(?!\\{{{depth}}}[rn])(?:[^"\\]|\\{{{2 * depth - 1}}}"|\\{{{2 * depth}}}|\\++[^"\\])'


def any_of(phrases: str) -> str:
    """A pattern for a list such as "a b, c": in any case, with or without accents, as prose or as a name."""
    spellings = set(phrases.split(", "))
    plain = (unicodedata.normalize("NFD", phrase).translate(_ACCENTS) for phrase in spellings)
    spellings.update([phrase for phrase in plain if phrase.isascii()])
    # In this order a phrase comes before its own beginning, and RE2 shares what neighbours begin with.
    pattern = "|".join(sorted(spellings, reverse=True))
    cased = (letter for letter in set(pattern) if not letter.isascii() and letter.upper() != letter)
    pattern = pattern.translate(
        {**_MARKS, **{ord(letter): f"({letter}|{letter.upper()})" for letter in cased}}
    )
    return f"(?i:{pattern.encode().decode('ascii', errors='backslashreplace')})"
