"""Secrets that are known by their frame: a key's armour, a URL, a header or a command."""

from collections.abc import Iterator
from functools import partial

from tealtiger.detect.rule import LONGEST_TRIGGER, Piece, Rule, Span, compiled, end_of, value_rule
from tealtiger.detect.rules.context import quoted_at, text_before
from tealtiger.detect.rules.credentials import JUDGED, is_dummy_token, is_random, is_stand_in
from tealtiger.detect.syntax import BLANK, QUOTE, WORD_END, WORD_START

_BASE64 = "[A-Za-z0-9+/=]"
_JWT = r"[\w-]+\.[\w-]{2,}\.[\w-]*(\.[\w-]+){0,2}"

_KEY_HEADER = r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY( BLOCK)?-----|Private-Lines: \d\d?"
_KEY_LINES = r"""(?x)
    (?: (?:\s|\\+[nr])*+ (?: [A-Za-z0-9+/=]{16,} | (?:Proc-Type|DEK-Info|Version|Comment): [^\\"]* ) )*+
    (?: (?:\\+[nr])++ [A-Za-z0-9+/=]++ (?![ ]) )?
"""
_LONGEST_KEY = 32 * 1024
_USER = r"""[^\x00-\x20:/"\\\[]"""
_URL_PASSWORD = r"""[^\x00-\x20/"\\]+"""

# A flag that takes a password, and the programs for which it does.
_FLAGS = {
    " -p": r"mysql\w*|mariadb\S*",
    " -p ": r"sshpass|(?:docker|podman|az|oc|cf|helm registry) login|mongo\w*|(?i:psexec)|twine",
    " -P ": "sqlcmd|bcp|mosquitto_[ps]ub|ipmitool",
    " -a ": "redis-cli|valkey-cli",
    " -w ": "ldap[a-z]+",
}
_QUOTED_NAME = rf"""{QUOTE}[^"'\\]{{1,48}}{QUOTE}"""
_BEFORE_A_PASSWORD = (
    rf"IDENTIFIED (WITH \w+ )?BY |' identified by |(?i:ConvertTo-SecureString (-String )?)"
    rf"|(Credentials?|BasicAuth|DigestAuth|PasswordAuthentication|\.login|auth ?= ?)\({_QUOTED_NAME}, ?"
)
_CONTINUED = r"\\{3}(?:r\\+)?n"  # A backslash at the end of a line.
_ARGUMENT = r"""[^ "'`\\]*+"""


def _check_token(data: bytes, start: int, end: int) -> Span | None:
    token = data[start:end].rstrip(b".")
    return None if is_dummy_token(token) else (start, start + len(token))


def _check_random(data: bytes, start: int, end: int) -> Span | None:
    token = data[start : min(end, start + 128)]
    return _check_token(data, start, end) if is_random(token) and not is_stand_in(token) else None


def _check_vault_token(data: bytes, start: int, end: int) -> Span | None:
    """Vault's older tokens look like a long attribute of a short variable."""
    return _check_random(data, start, end) if compiled(r"\d\D+\d").search(data, start, end) else None


def _check_key_id(data: bytes, start: int, end: int) -> Span | None:
    return (
        None
        if data.startswith((b"+", b"/"), end) and data[start - 1] in b"+/"
        else _check_token(data, start, end)
    )


def _check_jwt(data: bytes, start: int, end: int) -> Span | None:
    token = compiled(_JWT).match(data, start, end)
    return token.span() if token else None


def _check_password(data: bytes, start: int, end: int) -> Span | None:
    password = data[start : min(end, start + JUDGED)]
    is_port_or_code = compiled(r"\d+[?#,]|[a-z_.]+[(\[]|[a-z_]+_key$").match(password)
    return None if is_port_or_code or is_stand_in(password) else (start, end)


def _read_private_key(data: bytes, start: int) -> Iterator[Piece]:
    """From a key's header to its footer or, if the key was cut short, over the lines that are there."""
    body = end_of(_KEY_HEADER, data, start)
    dashes = data.find(b"-----", body, body + _LONGEST_KEY)
    yield "", start, body + _LONGEST_KEY if dashes < 0 else dashes
    end = end_of("-----END [A-Z0-9 ]{1,40}-----", data, dashes) if dashes >= 0 else dashes
    if end == dashes:
        end = end_of(_KEY_LINES, data, body)
    # Code that reads or writes keys holds the header alone, and a manual has `<key>` after it.
    is_header_alone = compiled(r"""'|\\+"|(?:\\+[rn]){0,2}<""").match(data, body)
    if not is_header_alone or compiled(f"{_BASE64}{{16}}").search(data, body, end):
        yield "private_key", start, end


def _read_argument(before: str, programs: str, data: bytes, position: int) -> Iterator[Piece]:
    command = compiled(_CONTINUED).sub(b" ", text_before(data, position, 256)).rpartition(b"\\n")[2]
    if programs and not compiled(rf"\b(?:{programs})(?: [^|;&]*)?$").search(command):
        return
    start = end_of(before, data, position)
    text = quoted_at(data, start) if not data.startswith(b'"', start) else None
    start, end = text[:2] if text else (start, end_of(_ARGUMENT, data, start, start + LONGEST_TRIGGER))
    yield "", position, end
    is_closed = text is None or text.after > end
    if (
        is_closed
        and end - start >= 3
        and not data.startswith(b"-", start)
        and _check_password(data, start, end)
    ):
        yield "password", start, end


def _argument(before: str, programs: str, first: str) -> Rule:
    return Rule("password", "", before, first, (partial(_read_argument, before, programs),))


RULES = (
    value_rule("openai_key", WORD_START, r"sk-[\w-]{20}", "", _check_random, tail=r"[\w-]*"),
    value_rule("cloud_token", WORD_START, r"[sbr]\.[A-Za-z0-9]{24}", r"[^\w(.]", _check_vault_token),
    value_rule("aws_key", WORD_START, "A(KIA|SIA|BIA|CCA|3T[A-Z0-9])[A-Z0-9]{16}", WORD_END, _check_key_id),
    value_rule(
        "aws_key",
        rf"A[KS]IA[A-Z0-9]{{16}}({QUOTE}|[,:]|{BLANK})+",
        f"{_BASE64}{{40}}",
        WORD_END,
        _check_token,
    ),
    Rule("private_key", "", _KEY_HEADER, "", (_read_private_key,)),
    value_rule(
        "private_key",
        WORD_START,
        "LS0tLS1CRUdJTiB(SU0EgUFJJ|FQyBQUklW|QUklWQVRF|PUEVOU1NI)",
        "",
        _check_token,
        tail=f"{_BASE64}*",
    ),
    value_rule("jwt", WORD_START, r"eyJ[\w-]{12}", "", _check_jwt, tail=r"[\w.-]*"),
    value_rule("url_password", f"://{_USER}*:", _URL_PASSWORD, r"@[\w\[$<{]", _check_password),
    value_rule("url_password", rf"jdbc:oracle:\w+:{_USER}+/", _URL_PASSWORD, "@", _check_password),
    value_rule("url_password", r"\w:", r"""[^\x00-\x20/:"\\]+""", r"@(tcp|unix)\(", _check_password),
    value_rule("url_password", "://", r"[\w-]{20,100}", ":?@", _check_random),
    # A line of .pgpass, and a password's hash.
    value_rule(
        "password", r":[56]43\d:[\w*-]+:[\w*-]+:", r'[^ "\\]{4}', "", _check_password, tail=r'[^ "\\]*'
    ),
    value_rule(
        "password",
        "",
        r"\$(2[aby]\$\d\d|argon2id?|apr1|[15689y]|krb5[a-z]+)\$[\w./=,$+]{20}",
        "",
        _check_token,
        tail=r"[\w./=,$+]*",
    ),
    *(_argument(flag, programs, "[^ ]") for flag, programs in _FLAGS.items()),
    _argument(_BEFORE_A_PASSWORD, "", QUOTE),
    _argument(rf" (-u ?|--user[ =]){QUOTE}?{_USER}+:", "curl", "[^ ]"),
    value_rule(
        "generic_secret",
        rf"(?i:authorization){QUOTE}?[:=,] ?{QUOTE}?Basic ",
        f"{_BASE64}{{8}}",
        "",
        _check_token,
        tail=f"{_BASE64}*",
    ),
    value_rule(
        "generic_secret",
        "(?i:bearer) |[?&;](sig|X-Amz-Signature)=|_gitlab_session=",
        r"[\w+/%-][\w+/.~%-]{15}",
        "",
        _check_random,
        tail=r"[\w+/.~=%|-]*",
    ),
)
