"""Where the value that is given to a name ends, in settings files, code, URLs and commands."""

from typing import NamedTuple

from tealtiger.detect.rule import compiled, end_of
from tealtiger.detect.rules.context import quoted_at
from tealtiger.detect.rules.credentials import JUDGED, Form, is_code, is_sentence
from tealtiger.detect.syntax import BLANK, NEWLINE, in_line

LONGEST_UNQUOTED = 2048
BLOCK = rf"[|>][-+]?{NEWLINE}"
WRAPPER = rf"((\[\]byte\(|Secret(Str|Bytes)?\(|Some\(|String::from\(|[(\[])?({NEWLINE} *)?(r?f|[bru@N])?)"
SCHEME = r"(?i:bearer|basic|token|bot|ssws|api-?key|key)(?: |%20)"

_LINE_START_REVERSED = r"""(?x)
    (?: [ ]++ (?: tropxe | VNE | GRA | tes | TES | - | \# ) )?      # export, ENV, ARG, set, a list, a comment
    (?P<indent> (?:[ ]|t\\++)*+ )
    (?: [+-]? (?: n\\ | "(?!\\) | "\\++[ ]?[:\[] )                  # a line of a diff, or a string's first
      | :\d++ | (?<=t\\)\d | \x92\x86\xe2 )                         # after a line number
"""
# What follows a string's closing quote in JSON, up to the next string or the end of the line.
_MORE_JSON = r'[,\]}](?:[ ,\[\]{}\d.-]++|null|true|false)*+(?<=[ ,\[\]{}])(?:\\++[rn]|\\*+(?:"|$))'
_LINE = rf"""(?x) (?:
      [^"\\]++ | \\[^nr"\\]
    | \\\\(?:\\r)?\\n                                               # a line that a backslash continues
    | \\++" (?! {_MORE_JSON}                                        # a quote that does not end inner JSON
              | (?:\\++[nr]){{1,2}} (?:[ ]|\\++t){{0,24}}+ [}}\]] )
    | \\\\ (?! (?:\\\\)*+ (?:\\" | r\\++n | n[-A-Za-z_ \#\[\\]) )   # nor a line break in it
)*+"""
_WORD = r"""(?x) (?:
      [^ "'`\\<;&]++ | '(?=\w) | <(?![/a-z]) | \\\\(?![nrt\\"])
    | [;&] (?! [\w .-]{1,32}= | amp; | [ "'\\&] | $ )               # unless the next parameter follows
)*+"""
_JSON_SCALAR = r"(?:null|true|false|-?\d[\d.]{0,40}+)(?=[,}\]])"
_CELL = r"""[^ ,"'`\\<]*+"""
_COMMAND_FOLLOWS = r"""(?x) [ ]++ (?: --?[a-zA-Z] | [\w.]+= | && | \|\|?[ ] | [.~]?/\w | \\\\
    | (?: psql|pg_\w+|mysql\w*|docker|python\d?|node|npm|npx|yarn|java|make|bash|sh|curl|git|gh|aws|sudo|uv
        | pytest|bundle|cargo|terraform|kubectl|helm ) \b )"""
_AFTER_A_STRING = r"""[ ]++[+%.]|[ ,;)}\]]*+(?:\\+[rn"]|["'])|[,)] |\)[;.]|\+[a-z_]++[ ().+;,]|\.\$|%\("""
_AFTER_A_STRING += f"|{_MORE_JSON}"
_NAME_BEFORE_A_SPACE = r"^--?[a-z]|requirepass$|^[A-Z_]+_[A-Z_]+$"
_SECTION_REVERSED = r'n\\++(?:r\\++)?\][\w "\\.:/-]++\[(?:n\\|")'
_VARIABLE_FOLLOWS_REVERSED = r"""('|"\\++)?(?: e-| vne--| gra-dliub--|=tnemnorivnE| tes--)"""
_PARAMETERS_REVERSED = r"""[?&]|(?:"\\|') -| [\w.-]++=(?:resu|tsoh|emanbd|trop)\b"""
_NETRC_REVERSED = r"(?:[ ]|[nrt]\\++)++[^ ]++ (?:nigol|enihcam)"


class Value(NamedTuple):
    start: int
    end: int
    read_to: int
    form: Form


class Assignment(NamedTuple):
    """A name that is given a value, which starts at `start`."""

    name: bytes
    operator: str
    written: bytes
    """The operator as it is written."""
    behind: bytes
    """The text before the name, backwards."""
    start: int
    is_plural: bool

    @property
    def indent(self) -> int | None:
        """None unless the name starts its line."""
        line_start = compiled(_LINE_START_REVERSED).match(self.behind)
        return len(line_start["indent"]) if line_start else None


def value_of(data: bytes, given: Assignment) -> Value:
    """An empty value means that there is none."""
    start = given.start
    if value := _quoted(data, given):
        return value
    if given.operator == "element":
        end = end_of(r'[^<"\\]*+', data, start, start + LONGEST_UNQUOTED)
        closing = end_of(f"{BLANK}*+", data, end, end + JUDGED)
        return Value(start, end if data.startswith(b"</", closing) else start, closing, "literal")
    if (token := end_of(SCHEME, data, start)) > start and given.name.lower().endswith(b"authorization"):
        return _word(data, token, "loose")
    indent = given.indent
    if given.operator == "space":
        return _after_a_space(data, given, indent is not None)
    if given.operator in ("equals", "colon", "pair"):
        return _assigned(data, given, indent)
    if given.operator == "verb":
        return _word(data, start, "loose")
    is_in_a_row = data.startswith(b",", start - 1)
    return _word(data, start, "mention") if is_in_a_row else Value(start, start, start, "loose")


def _quoted(data: bytes, given: Assignment) -> Value | None:
    start = end_of(rf"""{WRAPPER}(?=\\*["'`])""", data, given.start)
    text = quoted_at(data, start)
    if text is None:
        return None
    is_triple = data.count(data[text.start - 1], start, text.start) == 3
    # After a name with no quotes of its own, this may be the end of the string that holds the name.
    is_closing = data.startswith(b'"', start) or (
        not is_triple and compiled(_AFTER_A_STRING).match(data, text.start)
    )
    if is_closing and not compiled("[\"']").search(given.written):
        return Value(start, start, text.after, "loose")
    if text.after == text.end or given.operator == "element":
        return Value(text.start, end_of(_LINE, data, text.start, text.end), text.end, "loose")
    first = end_of(f"{BLANK}*+", data, text.start, text.end) if is_triple else text.start
    # A list, or a string on the next line, may belong to something else.
    is_apart = data[given.start : start].startswith((b"[", b"\\")) and given.operator == "colon"
    return Value(first, text.end, text.after, "loose" if is_apart else "literal")


def _after_a_space(data: bytes, given: Assignment, starts_line: bool) -> Value:
    name, start = given.name, given.start
    is_in_netrc = name == b"password" and compiled(_NETRC_REVERSED).match(given.behind)
    if is_in_netrc or name.startswith(b"-") or given.behind.startswith((b" VNE", b" vnetes")):
        return _word(data, start, "literal")
    if compiled(_NAME_BEFORE_A_SPACE).search(name) or (
        starts_line and (name.islower() or name == b"Password")
    ):
        return _word(data, start, "loose")
    return _word(data, start, "mention")


def _assigned(data: bytes, given: Assignment, indent: int | None) -> Value:
    name, start = given.name, given.start
    is_tight = given.operator == "equals" and not data.startswith(b" ", start - 1)
    is_variable = is_tight and name.isupper()
    if block := compiled(r"[|>][-+]?(?:\\+r)?(?P<escape>\\+)n(?P<indent> ++)").match(data, start):
        return _block(data, block.end(), len(block["indent"]), indent, len(block["escape"]))
    is_json_member = indent is None and given.written.endswith(b'":')
    if is_json_member and (end := end_of(_JSON_SCALAR, data, start)) > start:
        return Value(start, end, end, "loose")
    if given.operator == "pair" or (indent is not None and not name.startswith(b"-")):
        return rest_of_line(data, start, "literal" if is_variable else _form_of_line(given, indent))
    if is_tight and (option := compiled(_VARIABLE_FOLLOWS_REVERSED).match(given.behind)):
        if not option[1]:
            return _word(data, start, "literal")
        end = end_of(r"""(?:[^"'\\]++|\\\\(?!\\++"))*+""", data, start, start + LONGEST_UNQUOTED)
        return Value(start, end, end, "literal")
    if is_tight and compiled(" ?;").match(given.behind):
        return _in_connection_string(data, start)
    is_parameter = is_tight and (name.startswith(b"-") or compiled(_PARAMETERS_REVERSED).match(given.behind))
    return _word(data, start, "literal" if is_parameter or is_variable else "loose")


def _form_of_line(given: Assignment, indent: int | None) -> Form:
    if given.name.isupper() or compiled(r"\w-|\.\w+\.").search(given.name):  # No parameter has such a name.
        return "setting" if indent and given.operator == "equals" else "entry"
    # Indented, `password = word` is far more often code than a setting, except in an INI file's section.
    is_statement = indent and given.operator == "equals" and not given.behind.startswith(b" -")
    return "loose" if is_statement and not compiled(_SECTION_REVERSED).search(given.behind) else "setting"


def _block(data: bytes, start: int, width: int, indent: int | None, depth: int) -> Value:
    """A YAML block: the lines that are indented as far as its first."""
    if indent is None or width <= indent:
        return Value(start, start, start, "loose")
    text, next_line = f"(?:{in_line(depth)})*+", compiled(rf"{NEWLINE}++(?P<indent> *+)")
    end = end_of(text, data, start)
    while (line := next_line.match(data, end)) and len(line["indent"]) >= width:
        end = end_of(text, data, line.end())
    return Value(start, end, line.end() if line else end, "literal")


def _in_connection_string(data: bytes, start: int) -> Value:
    limit = start + JUDGED
    read_to = end_of(r'[^"\\]*+', data, start, limit)
    if braced := compiled(r'\{(?![a-z_]+\})([^{}"]++)\}').match(data, start, limit):
        return Value(*braced.span(1), read_to, "literal")
    if (end := end_of(r"""[^;"'\\]*+(?=;)""", data, start, limit)) > start:
        return Value(start, end, read_to, "literal")
    word = _word(data, start, "literal")
    return word._replace(read_to=max(read_to, word.read_to))


def _word(data: bytes, start: int, form: Form) -> Value:
    end = end_of(_CELL if form == "mention" else _WORD, data, start, start + LONGEST_UNQUOTED)
    word = data[start:end].rstrip(b",.:)]}" if form != "literal" else b",)")
    return Value(start, start + len(word), end, form)


def rest_of_line(data: bytes, start: int, form: Form) -> Value:
    end = end_of(_LINE, data, start, start + LONGEST_UNQUOTED)
    comment = compiled(r" (?:#|; |// )|\\t#").search(data, start, end)
    line = data[start : comment.start() if comment else end].rstrip()
    word = _word(data, start, form)
    if compiled(r";[A-Za-z][A-Za-z ]{2,31}=\w.").search(line) and b" " not in data[start - 1 : start]:
        return _in_connection_string(data, start)._replace(read_to=end)
    if form == "loose" or (form != "literal" and line.endswith((b",", b";", b"{"))):
        is_prose = b" " in line and not compiled(r"\d").search(data, start, word.end)
        return Value(start, start if is_prose or is_code(line[:JUDGED]) else word.end, end, "loose")
    if compiled(_COMMAND_FOLLOWS).match(data, word.read_to):
        return word._replace(read_to=end)
    if form == "setting" and is_sentence(line[:JUDGED]):
        return _word(data, start, "loose")._replace(read_to=end)
    return Value(start, start + len(line), end, form)
