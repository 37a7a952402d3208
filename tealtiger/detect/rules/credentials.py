"""Tells a real password or key from a placeholder, a reference, a type or a sentence."""

from typing import Literal

from tealtiger.detect.placeholders import BARE_PLACEHOLDER
from tealtiger.detect.rule import compiled

Form = Literal["literal", "entry", "setting", "loose", "mention"]
"""How a value is given, surest first.

A literal cannot be code. A setting has its own line, and an entry is one that cannot be a parameter's
description. A loose value is amid code or prose, and a mention only comes next after the name.
"""

JUDGED = 256
"""A value is judged by this many bytes at its start."""

_DUMMY_TOKEN = r"""(?xi) placeholder | redacted | your[_-] | [_-]here$ | x{8} | 0{16} | \.\.\.
    | ^(?-i: [a-z]{1,14}\d? (?:[_.-]++[a-z]{1,14}\d?)+ )$"""
_REFERENCE = r"""(?x)
      \$ (?: \{.* | \(.*\) | [A-Z_][A-Z\d_]*+ | [a-z_][A-Za-z_]*+\d? | \d | env:\w+ | \w+(?:->|\[).* ) $
    | .* (?: \$\{\w+\} | \{\{.*\}\} | \#\{\w+\} | \{[a-z_][a-z_.]+\} | <%.*%> | %\(\w+\)s )   # a template
    | \{\{ | \$\([a-z]+$ | \{[\w .!:\[\]'()]*\}$ | \{[a-z_]+(?:![rs])?$
    | <[^<>]*>$ | <[a-z_-]+$ | &lt; | \[[^\[\]]*\]$ | %[\w.]+%$ | %[sdrv]$ | @\w+@$ | __\w+__$
    | ![A-Za-z]+[ ] | [*&][a-z_-]+$                                           # a YAML tag or anchor
    | ENC[(\[] | (?:env|file|vault|ssm|arn|urn|secretref):[\w/] | [a-z]+://   # kept elsewhere
    | (?:~|\.\.?)?/[a-z_.][\w.-]*/[\w./-]*$(?<![A-Za-z\d]{20}) | [A-Z]:\\     # a path
    | [\w./-]+\.(?:pem|key|json|txt|ya?ml|crt|p12|jks|html?|py|js)$
    | 0x[0-9a-fA-F]{1,16}[UL]*$                                               # a constant
    | (?:min|max|size):\d+$                                                   # a form's rule
    | \^.*\$$ | (?:[~^]|[<>]=?)\d+\.\d                                        # a pattern, a version
    | [A-Z][A-Z\d]*+(?:_[A-Z]++\d*+)+$                                         # a variable's name
"""
_STAND_IN = r"""(?xi)
      [ x*.\#?=_-]*$ | (?:\xe2\x80[\xa2\xa6])+$ | .* (?: \*{4} | x{6} | \.\.\.$ | placeholder | redacted )
    | (?:your|insert|enter|replace|put|dummy|fake|example|sample|some) (?:[ _-]|pass|secret|token|key|api)
    | .*[ _-]here$
    | (?: (?:my|the|a|db|new|old|user|test|api|access|auth|client|session|refresh|private|x) [ _.-]? ){0,3}
      (?: pass(?:word|wd|phrase)? | pwd? | token | key | secret | change[ _-]?(?:me|it|this) ) s?[:\]]?[ ]?$
    | (?: none|null|undefined|true|false|todo|empty|unset|not[ _]set|required|optional|hidden|masked|default
        | unknown|value|text|string|bytes|bool|boolean|integer|number|object|test|prompt|auto|enabled|disabled
        | include|omit|same-origin|inherit|write|read|input|example|dummy|fake ) \?? $
"""
_SECRET_WORD = r"(?i)pass(?:w|ph|$|_)|pwd|secret|token|key|credential|auth"
_SENTENCE = r"""(?xi) (?:^|[ ])
    (?: the|an?|to|for|of|if|is|are|or|and|be|in|with|your|this|that|not|no|must|from|when|used?|optional
      | required|default|str|string|bytes|bool|none|null|password|key|token|secret|de|le|la|der|die|das )
    (?:[ ,.:]|$)"""
_CODE = r"""(?x)
      [&*!@(]* [A-Za-z_][A-Za-z_.:]*+ \d{0,3} (?:\.\w+)*+
      (?: \( (?: [\w.*]*+ (?: [,=( \[\\'] | \)[.,;)]*+(?:$|[ \[]|(?<=\.)) | $ ) | [\\'{\[] )     # a call
        | \[ (?: [\w.:-]*+ (?: [,\[ ] | \][.,;)\]]*+(?:$|[ ]|(?<=\.)) | $ ) | [\\'] )         # an index
        | <\w+[>,] | ->\w )
    | (?:self|this|cls|os|env|process|config|settings|args|options|opts|var|local|data|req|params)\.[A-Za-z_]
    | [A-Za-z_]++\d? (?: \??\.[A-Za-z_]++\d? )+ [!?]?$
    | [\[({] (?: $ | [ \\'\w]*[,:'\\\]) ] ) | [=<>|:](?:$|[ =])
    | (?:await|new|lambda|not|typeof|function|async|yield)\b[ (:]
    | [\w.]+[ ](?:[-+*/%|?&=]{1,3}|if|or|and|as)[ ]
"""
_NAME = r"_*[A-Za-z]++(?:[_.:-]++[A-Za-z]++\d?)*+_*"
_TYPE_OR_VARIABLE = r"_|(?:[A-Z][a-z]+)+(?:Str|Types?|Bytes|Field)$|\w*Password$|\w{0,7}(?i:password)$"
_KEY_NAME = r"""(?xi) secret | (?-i:_TOKEN)
    | (?: api|access|account|app|auth|client|consumer|encryption|license|master|private|shared|signing
        | subscription|hmac|role|bot|refresh|session|bearer|admin|service|deploy ) [ _.-]? (?:key|token)"""
_PLAIN_KEY = r"^[A-Za-z\d+/][\w+/=.~:%|!@#$^&*\\-]{13,}$"
_ANY_KEY = rf"{_PLAIN_KEY}|^[\w+/=~%!@#$^&*();-]{{30,}}$"
_IDENTIFIER = (
    r"^(?=.*(?:_[A-Z]{3,}|_[a-z]{2,})_)[*(]?[A-Za-z][A-Za-z\d]{0,11}(?:_[A-Za-z\d]{1,12}){2,}(?:$|\()"
)
_RUN = r"[A-Z]?[a-z]+|[A-Z]+|\d+"
_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
_LOOKUP_KEY = rf"{_UUID}|\.|^(?:[A-Za-z][a-z]{{2,}}\d{{0,2}}[:/-]){{2}}"
_NO_KEY = r"""(?x) ^[a-z\d]{1,10} (?:[_.:-][a-z]{3,14}){2,} $ | ^[A-Za-z]+_[A-Z]?[a-z]+(?:_\d{1,4})+$
    | ^0x[0-9a-fA-F]{40}$ | /.*\.[a-z][a-z\d]{1,4}$     # a wallet's address, a file
"""


def is_password(name: bytes, value: bytes, form: Form) -> bool:
    if len(value) < 4 or is_stand_in(value) or _repeats(name, value):
        return False
    is_message = is_sentence(value) and (_has(_SECRET_WORD, value) or value[:1].isupper())
    if form == "literal":
        is_lookup = _is_name(value) and b"." in value and _has(_SECRET_WORD, value)
        return not (is_message or is_lookup or _has(r"^[\w.]+[(\[]\\*+['\"]|^os\.", value))
    if is_code(value):
        return False
    if form in ("entry", "setting"):
        return not (is_message or (_is_name(value) and compiled(_TYPE_OR_VARIABLE).match(value)))
    is_variable = _is_name(value) or _has(r"^[a-z_]*(?:pass|pwd|secret|key)[a-z_]*\d$", value)
    if is_variable or is_sentence(value):
        return False
    return len(value) >= 6 and _has(r"[\d!@#$%^&*]", value) and _has(r"\w", value)


def is_key(name: bytes, value: bytes, form: Form) -> bool:
    """The plainer the name, the more the value must look the part."""
    if len(value) < 6 or is_stand_in(value) or (form != "literal" and is_code(value)):
        return False
    looks_random = is_random(value) and b" " not in value
    if not _has(_KEY_NAME, name):
        is_bare = _has(r"(?i)(?<![a-z_.-])keys?$", name)
        is_an_id = (is_bare and (form == "mention" or _has(_LOOKUP_KEY, value))) or _has(_NO_KEY, value)
        is_compound = form not in ("loose", "mention") and _has(r"[_-](?i:key|token)", name)
        alphabet = _ANY_KEY if is_compound else _PLAIN_KEY
        return looks_random and not is_an_id and _has(alphabet, value)
    if looks_random and len(value) >= 8:
        return True
    if _has(r"(?i)secret(?:.?key)?(?:.?base)?$", name):  # As with a password, people make these up.
        is_label = _has(_SECRET_WORD, value) and not name.isupper() and not _has(r"\d", value)
    else:
        is_label = form == "loose" or _has(_SECRET_WORD, value) or _is_name(value) or b" " in value
    return not is_label and is_password(name, value, form)


def is_dummy_token(token: bytes) -> bool:
    return _has(_DUMMY_TOKEN, token[:JUDGED])


def is_stand_in(value: bytes) -> bool:
    """Whether a value only says where the secret is, or where it should go."""
    return any(compiled(kind).match(value) for kind in (_REFERENCE, _STAND_IN, f"{BARE_PLACEHOLDER}$"))


def is_code(value: bytes) -> bool:
    return compiled(_CODE).match(value) is not None


def is_sentence(value: bytes) -> bool:
    return b" " in value and _has(_SENTENCE, value)


def is_random(value: bytes) -> bool:
    """Random text keeps switching between letters, cases and digits. `secureAccessToken12345` does not."""
    runs = compiled(_RUN).findall(value, 0, JUDGED)
    numbers = sum(map(bytes.isdigit, runs))
    if len(runs) < 3 or numbers == len(runs) or _has(_IDENTIFIER, value):
        return False
    mean_run = sum(map(len, runs)) / len(runs)
    is_one_case = value.islower() or value.isupper()
    if not numbers:
        return len(value) >= 16 and mean_run < 3.3 and not is_one_case
    is_one_run_of_noise = is_one_case and value.isalnum() and (numbers > 1 or len(value) >= 20)
    is_long_noise = len(value) >= 24 and len(compiled(r"[A-Za-z]\d+(?=[A-Za-z])").findall(value)) >= 2
    if is_long_noise and (is_one_case or mean_run < 4) and _has(r"[A-Za-z\d]{12}", value):
        return True
    return mean_run < (7 if is_one_run_of_noise else 3.3) or _has(_UUID, value)


def _is_name(value: bytes) -> bool:
    """Whether a value is made of words alone, as the name of a variable is."""
    return compiled(_NAME).fullmatch(value) is not None and not is_random(value)


def _repeats(name: bytes, value: bytes) -> bool:
    """As in `RESET_PASSWORD = "resetPassword"`."""
    plain_name, plain_value = (text.lower().translate(None, b"_.-") for text in (name, value))
    return plain_value in plain_name and _has(_SECRET_WORD, value)


def _has(pattern: str, text: bytes) -> bool:
    return compiled(pattern).search(text) is not None
