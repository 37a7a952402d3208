"""Keys, tokens and passwords: known by their prefix, by their frame, or by a label and their randomness."""

import re

from tealtiger.detect.rule import Rule, Span
from tealtiger.detect.syntax import QUOTE, WORD_END, WORD_START

_ALNUM = "[A-Za-z0-9]"
_URL_SAFE = r"[\w-]"
_DOTTED = r"[\w.-]"
_BASE64 = "[A-Za-z0-9+/=]"

# Each format is its prefix, its alphabet, and how many characters must follow at least.
_PREFIXED = {
    "openai_key": [("sk-(proj|svcacct|admin|None)-", _URL_SAFE, 16), ("sk-", _ALNUM, 20)],
    "anthropic_key": [("sk-ant-", _URL_SAFE, 16)],
    "ai_service_key": [
        ("hf_|gsk_|xai-|pplx-|r8_|sk-or-v1-|csk-", _ALNUM, 30),
        ("nvapi-|tvly-|pcsk_|lsv2_(pt|sk)_|sk-lf-", _URL_SAFE, 30),
    ],
    "aws_key": [("AKIA", "[A-Z0-9]", 16), ("ABSK", _BASE64, 40)],
    "google_key": [("AIza", _URL_SAFE, 30), ("GOCSPX-", _URL_SAFE, 24), (r"ya29\.", _DOTTED, 24)],
    "cloud_token": [
        ("do[opr]_v1_|dapi|sbp_", "[a-f0-9]", 32),
        (r"hv[sb]\.|sb_secret_|glsa_|tskey-(auth|api|client)-|dp\.(pt|st)\.", _DOTTED, 24),
    ],
    "github_token": [("gh[pousr]_", _ALNUM, 30), ("github_pat_", r"\w", 22)],
    "gitlab_token": [("gl(pat|ptt|rt|dt)-", _DOTTED, 20)],
    "package_token": [("npm_|rubygems_", _ALNUM, 32), ("pypi-AgE|dckr_pat_", _URL_SAFE, 24)],
    "slack_token": [
        (r"xox[abeoprs]-\d|xapp-\d", _URL_SAFE, 9),
        (r"hooks\.slack\.com/(services|workflows|triggers)/", r"[\w/]", 30),
    ],
    "stripe_key": [("[sr]k_(live|test)_", _ALNUM, 16), ("whsec_", _BASE64, 24)],
    "service_token": [
        (r"SG\.[\w-]{16,32}\.", _URL_SAFE, 16),
        ("shp(at|ca|pa|ss)_|SK", "[a-f0-9]", 32),
        ("lin_api_|ntn_", _ALNUM, 32),
        ("ATATT3|sntry[su]_|figd_|PMAK-|sq0(atp|csp)-|xkeysib-", r"[\w=-]", 22),
        (r"(bot)?\d{8,10}:AA", _URL_SAFE, 32),
        (r"discord(app)?\.com/api/webhooks/\d{17,20}/", _URL_SAFE, 30),
    ],
    "private_key": [("AGE-SECRET-KEY-1", "[A-Z0-9]", 50)],
}

_PLACEHOLDER = re.compile(rb"(?i)placeholder|redacted|your[_-]|[_-]here$|x{8}|0{16}")
_NOT_A_PASSWORD = re.compile(
    rb"(?i)(my|your|db)?[_-]?(password|passwd|pass|pwd|token|changeme)$|[*x.]+$|<.*>$|\{.*\}$|\[.*\]$|\$[{(]|%[s(]"
    rb"|(?-i:\$[A-Za-z_]+$|[A-Z]+(_[A-Z]+)+$)|[a-z_.]+[(\[]"
)
_PORT_AND_QUERY = re.compile(rb"\d+[?#,]")
_WORD_OR_NUMBER = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+|\d+")
_JWT = re.compile(rb"[\w-]+\.[\w-]{2,}\.[\w-]*(\.[\w-]+){0,2}")

_KEY_HEADER = "-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY( BLOCK)?-----"
_KEY_FOOTER = re.compile(rb"-----END [A-Z0-9 ]{1,40}-----")
_KEY_LINES = re.compile(
    rb"""(?x)
    (?: (?:\s|\\+[nr])*+ (?: [A-Za-z0-9+/=]{16,} | (?:Proc-Type|DEK-Info|Version|Comment): [^\n\\"]* ) )*+
    (?: (?:\r?\n|\\+[nr])++ [A-Za-z0-9+/=]++ (?![ ]) )?
    """
)

_ASSIGNED = rf"({QUOTE}\]?)? ?(:|=|=>|:=) ?{QUOTE}?"
_SECRET_NAME = (
    "(?i:(api|access|account|private|subscription)[ _-]?key|secret([ _-]?key)?|passw(or)?d"
    "|(access|api|auth|bot|private|refresh|session)[ _-]?token)|_TOKEN"
)
_PASSWORD_SETTING = rf"(PASSWORD|PASSWD)={QUOTE}?|; ?(?i:password|pwd)="


def _check_token(data: bytes, start: int, end: int) -> Span | None:
    token = data[start:end].rstrip(b".")
    return None if _PLACEHOLDER.search(token) else (start, start + len(token))


def _check_random(data: bytes, start: int, end: int) -> Span | None:
    """Random text keeps switching between letters, cases and digits. `secureAccessToken12345` does not."""
    token = data[start : min(end, start + 128)]
    runs = _WORD_OR_NUMBER.findall(token)
    mean_run = sum(map(len, runs)) / max(len(runs), 1)
    limit = 5 if len(token) >= 32 and token.isalnum() else 3
    is_random = mean_run < limit and any(map(bytes.isdigit, runs))
    is_a_call = data.startswith(b"(", end)
    return _check_token(data, start, end) if is_random and not is_a_call else None


def _check_jwt(data: bytes, start: int, end: int) -> Span | None:
    token = _JWT.match(data, start, end)
    return token.span() if token else None


def _check_password(data: bytes, start: int, end: int) -> Span | None:
    password = data[start:end]
    if _NOT_A_PASSWORD.match(password) or _PORT_AND_QUERY.match(password):
        return None
    return None if _PLACEHOLDER.search(password) else (start, end)


def _whole_key(data: bytes, start: int, end: int) -> Span:
    """Extend a key's header to its footer or, if the key was cut short, over the lines that are there."""
    dashes = data.find(b"-----", end)
    rest = (dashes >= 0 and _KEY_FOOTER.match(data, dashes)) or _KEY_LINES.match(data, end)
    return start, rest.end() if rest else end


def _prefixed(category: str, prefix: str, alphabet: str, least: int) -> Rule:
    return Rule(category, WORD_START, f"({prefix}){alphabet}{{{least}}}", "", _check_token, f"{alphabet}*")


def _labelled(before: str) -> Rule:
    return Rule("generic_secret", before, r"[\w+/-][\w+/.~-]{19}", "", _check_random, r"[\w+/.~=-]*")


RULES = (
    *(_prefixed(category, *form) for category, forms in _PREFIXED.items() for form in forms),
    Rule("openai_key", WORD_START, r"sk-[\w-]{20}", "", _check_random, f"{_URL_SAFE}*"),
    Rule("aws_key", WORD_START, "ASIA[A-Z0-9]{16}", WORD_END, _check_token),
    Rule("aws_key", r"A[KS]IA[A-Z0-9]{16}[ ,:]+", f"{_BASE64}{{40}}", WORD_END, _check_token),
    Rule("private_key", "", _KEY_HEADER, "", _whole_key),
    Rule("jwt", WORD_START, r"eyJ[\w-]{12}", "", _check_jwt, f"{_DOTTED}*"),
    Rule(
        "url_password", r"""://[^\x00-\x20:/"\\\[]*:""", r"""[^\x00-\x20/"\\]+""", r"@[\w\[]", _check_password
    ),
    Rule(
        "password",
        _PASSWORD_SETTING,
        r"""[^\x00-\x20;"'\\]{6}""",
        "",
        _check_password,
        r"""[^\x00-\x20;"'\\]*""",
    ),
    Rule(
        "generic_secret",
        rf"(?i:authorization){_ASSIGNED}Basic ",
        f"{_BASE64}{{12}}",
        "",
        _check_token,
        f"{_BASE64}*",
    ),
    _labelled(rf"({_SECRET_NAME})({_ASSIGNED}| is )"),
    _labelled(rf"(?i:bearer) |(?i:authorization){_ASSIGNED}((?i:token|bot) )?"),
)
