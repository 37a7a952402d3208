"""Passwords and keys that are known by the name that they are given."""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial

from tealtiger.detect.rule import LONGEST_TRIGGER, Piece, Rule, Span, compiled, compiled_by_name, end_of
from tealtiger.detect.rules.context import text_before
from tealtiger.detect.rules.credentials import (
    JUDGED,
    Form,
    is_dummy_token,
    is_key,
    is_password,
    is_random,
    is_sentence,
)
from tealtiger.detect.rules.lists import TO_A_DASH, values_of
from tealtiger.detect.rules.tables import Columns
from tealtiger.detect.rules.values import (
    BLOCK,
    LONGEST_UNQUOTED,
    SCHEME,
    WRAPPER,
    Assignment,
    Value,
)
from tealtiger.detect.syntax import BLANK, NEWLINE, QUOTE, WORD_START, any_of

_Judge = Callable[[bytes, bytes, Form], bool]

_MOST_MISSES = 32
"""A list with this many other items in a row is not one of secrets. Stopping there keeps the time linear."""

_PASSWORD_WORDS = (
    "password, passwd, passphrase, passcode, passwort, пароль, 密码, 密碼, パスワード, "
    "비밀번호, 비번, 암호, 패스워드"
)
# Looking for these inside words too would slow the scan of all prose by an eighth.
_OTHER_WORDS = any_of(
    "requirepass, kennwort, contraseña, senha, mot de passe, wachtwoord, hasło, lösenord, şifre"
)
_PASSWORD = any_of(f"{_PASSWORD_WORDS}, pass, pwd, pw, psk")
_PASSWORD += "|Kennwort|Contrasena|Senha|MotDePasse|Wachtwoord|Haslo|Losenord|Sifre"
_FLAG = "-(store|key|root)?(pass|pwd?)"
_KEY = any_of("secret, key, token, auth, authorization, credential, credentials, creds, salt, 密钥")
_KEY += "|_(?i:pat|bearer|api)"
_SUFFIX = (
    r"( \d|[_.-]?(\d{1,3}|(?i:prod|production|dev|test|staging|live|base|value|data|str|string|hex|b64|base64"
    r"|hash|old|new|admin|root|confirm|confirmation))|(_[A-Z]+){1,2})?"
)
_NAME_REVERSED = r"(?:(?![nrt]\\)[\w.-]){0,64}+"
_NOT_A_SECRETS_NAME = r"""(?xi)
      (?: (?<![a-z]) | (?-i: (?<=[a-z])(?=[A-Z]) ) )
      (?: (?:next)?page|next|prev|previous|continuation|cursor|sync|pagination|idempotency|public|pub|cache
        | publishable|foreign|partition|sort|row|object|host|site|gpg|cancel|change|request|primary
        | client(?=-token|(?-i:Token))|resume|cart|checkout|order|[be]os|pad|unk|mask ) [_.-]? (?:key|token)
    | (?:first|second|last|next|one|single|multi|render|low|high|band|boarding|by|check|verdict|result)
      [_.-]? pass$
    | (?-i: (?<![a-z]) (?!(?:db|user|admin|root|smtp|mail|ftp|sql|mysql|pg|new|old|store|key|require)p)
        [a-z]+ (?:pass|pw|psk)$ )
    | (?:mon|tur|hot|don)key
    | _(?: file|path|dir|url|uri|name|id|length|len|size|type|field|header|prefix|suffix|env|var|regex|pattern
        | policy|ttl|timeout|expiry|expires|enabled|required|mode|method|label|error|message|min|max|endpoint
        | version|format|arn|host|port|user|username|algorithm|provider|backend|days|seconds|attempts|reset
        | prompt|param|categories ) (?:_[a-z]+)? (?<!pass)(?<!pwd)(?<!password)(?<!key)(?<!secret)(?<!token)$
"""
_SETTER_REVERSED = r"""(?i)['"]\\*+ ?\((?:enifed|tup|tes|ytreporptes|tluafedtes|vnetes|vneteg|teg\.norivne)"""

_TYPE = r"(: ?[A-Za-z&][\w.\[\]|<>?', ]{0,32}| string| ?\[\d*\])"
_TERRAFORM_DEFAULT = (
    rf"{QUOTE} \{{({NEWLINE} *(type|description|sensitive) *=([^\\]|\\\x22)*)*{BLANK}*default *="
)
_OPERATORS = {
    "equals": rf"({QUOTE}\]?|\]|\*\*)?({_TYPE})?( |\\+t)*(:{{0,3}}=>?|[?+.]=|%3[Dd]|<-|\|\||\?\?)",
    "colon": rf"({QUOTE}|\*\*)? *(:|\xef\xbc\x9a)(\*\*)?",
    "pair": rf"{QUOTE}?,?{BLANK}+{QUOTE}?(?i:value){QUOTE}? ?[:=]|{QUOTE},{QUOTE}value{QUOTE}:"
    rf"|{_TERRAFORM_DEFAULT}",
    "element": rf"({QUOTE}?>|</(name|key)>{BLANK}*<(value|string)>){BLANK}*",
    "argument": rf"{QUOTE}? ?,|\(",
    "verb": r"( (for|of)( [\w'@.\\\x22-]+){1,3})?"
    r" (is|was|to|ist|lautet|es|est|\xc3\xa9):? |\xe6\x98\xaf|\xe3\x81\xaf",
    "space": r" |\\+t",
}
_ANY_OPERATOR = "|".join(f"(?P<{name}>{pattern})" for name, pattern in _OPERATORS.items())
_PADDING = r"( |\\+t)*"


def _given(value: str, *operators: str) -> str:
    return f"({'|'.join(_OPERATORS[name] for name in operators)}){_PADDING}({value})"


def _a_list(in_brackets: str) -> str:
    return f"{_SUFFIX}({_given(in_brackets, 'equals', 'colon')}|:{TO_A_DASH} *- )"


# Names such as `key` are everywhere in code, so their trigger asks for the start of a likely value too.
_OPENING = rf"""({WRAPPER}(\\*"|['`]))"""
_CHARACTER = r'([^"\\]|\\.)'
_TEXT = rf"{_OPENING}{_CHARACTER}{{4}}|{QUOTE}{{3}}|{BLOCK}"
_TOKEN = (
    rf'{_OPENING}?({SCHEME})?[^ "\\(\[]*(\d[^ "\\]{{2}}|[a-z][A-Z]{{2}}|[A-Za-z]\d\d)|{BLOCK}|{QUOTE}{{3}}'
)
_ANY_VALUE = _SUFFIX + _given(rf'{_TEXT}|[^ "\\]{_CHARACTER}{{3}}', "equals", "colon", "pair", "element")
_AS_AN_ARGUMENT = _SUFFIX + _given(rf"{QUOTE}{_CHARACTER}{{4}}", "argument", "space")
_A_TOKEN = _SUFFIX + _given(_TOKEN, "equals", "colon", "pair", "element")
_A_LONG_TOKEN = rf"{_SUFFIX}({_given(_TOKEN, 'argument')}|( is:?)? {_OPENING}?[^ \x22\\]*\d[^ \x22\\]{{4}})"
_TOKENS = _a_list(r"\[[^\]]*([A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]{2})")
_IN_WORDS = _given(rf'{_TEXT}|[^ "\\]+[\d!@#$%]|\d{{4}}', "argument", "verb", "space")
_CELL_END = (
    rf'{QUOTE}?(([,;]|{NEWLINE})([^ \\]|\\+["tu])| ?\||\\+t|</t|\) (?i:values))'
    rf"|{QUOTE}(, {QUOTE}|\],)|, \w+[,)]"
)


def _read(category: str, names: str, judge: _Judge, data: bytes, position: int) -> Iterator[Piece]:
    given = _assignment(names, data, position)
    if given is None:
        return
    misses = 0
    for value in values_of(data, given):
        yield "", position, value.read_to
        if span := _secret_in(data, given, value, judge):
            yield category, *span
            misses = 0
        elif (misses := misses + 1) == _MOST_MISSES:
            return


def _secret_in(data: bytes, given: Assignment, value: Value, judge: _Judge) -> Span | None:
    start, end, read_to, form = value
    if judge is is_key:
        start = end_of(SCHEME, data, start, end)
    text = data[start : min(end, start + JUDGED)]
    # In prose, the word before `key` says what kind it is.
    words = given.behind[:12][::-1] if given.name in (b"key", b"Key", b"token", b"Token") else b""
    if form == "mention" or (given.operator == "argument" and not _is_setter(given)):
        # This may be prose, a list of names or a lookup, so only a long random value counts.
        is_secret = len(text) >= 20 and is_random(text) and not is_dummy_token(text)
        is_secret = is_secret and is_key(
            words + given.name, text, "mention" if form == "mention" else "loose"
        )
    else:
        is_secret = judge(words + given.name, text, form)
    if not is_secret:
        return None
    is_cut = read_to == end >= given.start + LONGEST_UNQUOTED
    return start, end_of(r'[^"\\]*+', data, end) if is_cut else end


def _assignment(names: str, data: bytes, position: int) -> Assignment | None:
    match = _naming(names).match(data, position, position + LONGEST_TRIGGER)
    if match is None:
        return None
    operator = next(filter(match.__getitem__, _OPERATORS))
    behind = text_before(data, position, 160)[::-1]
    lead = end_of(_NAME_REVERSED, behind, 0)
    name = data[position - lead : match.start(operator)]
    is_a_test_result = name == b"PASS" and operator != "equals"
    is_in_an_arn = name == b"secret" and compiled(r":\d{12}:").match(behind)
    is_a_type = operator == "colon" and behind.startswith(b"::", lead)
    if is_a_test_result or is_in_an_arn or is_a_type or _is_no_secrets_name(name):
        return None
    if name in (b"PWD", b"OLDPWD") and data.startswith(b"/", match.end()):
        return None
    return Assignment(name, operator, match[operator], behind[lead:], match.end(), bool(match["plural"]))


@cache
def _naming(names: str) -> re.Pattern[bytes]:
    return compiled_by_name(f"(?:{names})(?P<plural>[sS])??{_SUFFIX}(?:{_ANY_OPERATOR}){_PADDING}")


@lru_cache(maxsize=1024)
def _is_no_secrets_name(name: bytes) -> bool:
    return compiled(_NOT_A_SECRETS_NAME).search(name) is not None


def _read_other_word(data: bytes, position: int) -> Iterator[Piece]:
    start = end_of(f"{WORD_START}(?={_OTHER_WORDS})", data, position)
    return _read("password", _OTHER_WORDS, is_password, data, start)


def _is_setter(given: Assignment) -> bool:
    """Whether this is `setPassword("...")`, `define("PASSWORD", "...")` or `["--password", "..."]`."""
    if given.written == b"(":
        return compiled(r"(?i)(?:^|\.)(?:set|with)|\.password$").search(given.name) is not None
    return given.name.startswith(b"--") or compiled(_SETTER_REVERSED).match(given.behind) is not None


def _column_rule(category: str, heading: str, judge: _Judge, form: Form) -> Rule:
    def heads(cell: bytes) -> bool:
        return compiled(rf"[\w -]{{0,24}}?{heading}").fullmatch(cell) is not None

    def check(data: bytes, start: int, end: int) -> Span | None:
        text = data[start : min(end, start + JUDGED)].strip(b"`")
        is_parameter_or_note = compiled(r"[?:@%<]\w*+(?:$|[(> ])").match(text) or is_sentence(text)
        return (start, end) if not is_parameter_or_note and judge(b"secret", text, form) else None

    columns = Columns(category, heads, check)
    return Rule(category, "", heading, _CELL_END, (lambda data, position: columns.read(data, position + 1),))


_PASSWORDS = (partial(_read, "password", _PASSWORD, is_password),)
_KEYS = (partial(_read, "generic_secret", _KEY, is_key),)
RULES = (
    Rule("password", "", _PASSWORD, _ANY_VALUE, _PASSWORDS),
    Rule("password", "", any_of(_PASSWORD_WORDS), _IN_WORDS, _PASSWORDS),
    Rule(
        "password",
        "",
        "(?i:password)",
        r' [\w-]+(\\[nr]|"| (machine |account |login |--?[a-z]))',
        _PASSWORDS,
    ),
    Rule("password", WORD_START, _OTHER_WORDS, _ANY_VALUE, (_read_other_word,)),
    Rule("password", WORD_START, _OTHER_WORDS, _IN_WORDS, (_read_other_word,)),
    Rule("password", "", "PASS|PWD?|pw", _AS_AN_ARGUMENT, _PASSWORDS),
    Rule("password", "", "(?i:pass(word|wd|phrase|code)s?)", _a_list(r"\["), _PASSWORDS),
    Rule("password", "", "PASSWORDS", f"={_OPENING}?{_CHARACTER}{{4}}", _PASSWORDS),
    Rule("password", "", _FLAG, " [^ -]", (partial(_read, "password", _FLAG, is_password),)),
    _column_rule("password", "(?i:password|passwd)", is_password, "setting"),
    Rule("generic_secret", "", _KEY, _A_TOKEN, _KEYS),
    Rule("generic_secret", "", "(?i:secret|key|token)", _A_LONG_TOKEN, _KEYS),
    Rule("generic_secret", "", "(?i:(secret|key|token)s?|credentials|creds)", _TOKENS, _KEYS),
    Rule("generic_secret", "", "(SECRET|KEY|TOKEN)S", f"=({_TOKEN})", _KEYS),
    # A secret, unlike a key, may be made of words.
    Rule("generic_secret", "", "(?i:secret([_.-]?key)?)", _ANY_VALUE, _KEYS),
    Rule("generic_secret", "", "SECRET(_KEY)?", f"{_AS_AN_ARGUMENT}| [^ ]{{6}}", _KEYS),
    _column_rule("generic_secret", "(?i:(api|secret([ _]?access)?)[ _]?key|secret|token)", is_key, "loose"),
)
