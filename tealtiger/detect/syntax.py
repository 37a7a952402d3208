"""The pieces of pattern that rules share.

Patterns run over UTF-8 bytes that may be JSON, or JSON inside JSON, so they spell out escapes and
multi-byte characters. RE2 and `re` both read them, which rules out lookaround.
"""

# Documents bring their own dashes and spaces: U+2010 to U+2015, the minus sign, no-break and thin spaces.
ODD_DASH = r"\xe2\x80[\x90-\x95]|\xe2\x88\x92"
ODD_SPACE = r"\xc2\xa0|\xe2\x80[\x80-\x8a\xaf]"
DASH = f"(-|{ODD_DASH})"
SPACE = f"( |{ODD_SPACE})"
SEPARATOR = rf"({SPACE}|{DASH}|\.)"
QUOTE = r"""(\\*["'])"""
BLANK = r"([ \t\r\n]|\\+[nrt])"

_ESCAPE = r"\\[nrtbf]|\\u[0-9a-fA-F]{4}|%(2[02Cc]|3[ADad])|\[[0-9;]{1,5}m"  # JSON, URL and terminal colour.
WORD_START = rf"(^|[^A-Za-z0-9]|{_ESCAPE})"
WORD_END = r"($|[^A-Za-z0-9])"
# A number stands alone unless it continues a decimal, a version or an id such as ORD-1234.
NUMBER_START = rf"((^|[^\w.-]|{_ESCAPE})[-_.]{{0,3}}|[A-Za-z](\.|--))"
NUMBER_END = r"($|[^\w.-]|[-_.]($|\D))"

_PUNCTUATION = r"""([ \t\r\n:=#.*'"_>\[-]|\\+[nrt"]|["']\]|\xc2\xa0|\xe2\x80[\x93\x94]|\xef\xbc\x9a)"""
_FILLER = r"""(?i:numbers?|num|no|nr|is|was|are|me|us|at|on|,[ \\]*"value)"""
LABEL_GAP = rf"s?{_PUNCTUATION}*({_FILLER}{_PUNCTUATION}*){{0,3}}"
FEW_WORDS = r"( [A-Za-z']+){0,4}"


def label(*words: str) -> str:
    """A pattern for any of `words`, as prose or as part of a name in snake_case or camelCase."""
    capitalised = "|".join(f"{word[0].upper()}(?i:{word[1:]})" for word in words)
    return rf"({WORD_START}(?i:{'|'.join(words)})|[a-z][a-z]({capitalised}))"
