"""Email and IP addresses."""

import re
from functools import cache, partial

from tealtiger.detect.rule import Span, compiled, value_rule
from tealtiger.detect.rules.context import text_before
from tealtiger.detect.syntax import WORD_END

# An email is found from its @, and its mailbox is then read backwards: most words are never looked at.
_AT = r"(@|%(25)?40| ?(\[at\]|\(at\)) ?)"
_DOT = r"(\.|%2[Ee]| ?(\[dot\]|\(dot\)) ?)"
_LETTER = r"[\xc3-\xe1\xea-\xed][\x80-\xbf]{1,2}"
_IDEOGRAPH = r"(\xe3[\x81-\xbf]|[\xe4-\xe9][\x80-\xbf])[\x80-\xbf]"
_DOMAIN_LABEL = rf"([A-Za-z0-9-]|{_LETTER}|[\xe4-\xe9][\x80-\xbf]{{2}})+"
_TOP_LEVEL = r"(xn--[a-z0-9]+|[A-Za-z]{2,}|([\xd0\xd1][\x80-\xbf]){2,})"
_MAILBOX = rf"({_IDEOGRAPH}){{0,12}}([\w.+'%-]|{_LETTER})*[\x80-\xff]{{0,2}}"
# Chinese and Japanese put no space between a sentence and an address, so their script must be all of it.
_MAILBOX_REVERSED = (
    r"[A-Za-z0-9_.+'-]++(?![\\%\x80-\U0010ffff])"  # With no escape near, no letter needs a look of its own.
    r"|[\u3040-\u9fff]{1,12}|(?:[bBeEdD]2%|[0-9A-Fa-f][89A-Ea-e]%"
    r"|(?![nrtbf]\\|[0-9a-fA-F]{4}u\\|[0-9A-Fa-f]{2}(?:52)?%|[\u2000-\u9fff])[\w.+'-])++"
)
_NOT_A_DOMAIN = (
    r"@v?\d+\.\d|@(?:openssh\.com|libssh\.org)$"  # A version, an algorithm, and then a file.
    r"|.*\.(?i:png|jpe?g|gif|svg|webp|avif|ico|pdf|css|js|json|ts|txt|html|service|socket|timer|target)$"
)
_NOT_A_PERSON = r"(?i)git|no-?reply|do-?not-?reply"
_URL_LOGIN_REVERSED = r"[^\x00-\x20/\\\"'?,;]*+//:"
_REMOTE_PATH = r":(?:~|/|[\w./-]{1,56}\.git\b)"

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
# Private, loopback, link-local, shared, multicast and reserved ranges: none of them points to a person.
_PRIVATE_NETWORK = (
    rf"(0|10|127|22[4-9]|2[34]\d|25[0-5])\.{_OCTET}|192\.168|172\.(1[6-9]|2\d|3[01])|169\.254"
    r"|100\.(6[4-9]|[7-9]\d|1[01]\d|12[0-7])"
)
# The commonest private ranges are left out here too, so that a log full of them is passed over quickly.
_OTHER_NETWORK = (
    rf"([1-9]|1[1-9]|[2-9]\d|1[013-8]\d|12[0-689]|19[013-9]|2[01]\d|22[0-3])\.{_OCTET}"
    r"|192\.(\d\d?|1[0-57-9]\d|16[0-79]|2[0-4]\d|25[0-5])"
)
_HOST = rf"\.{_OCTET}\.{_OCTET}"
_IPV4_START = r"[^A-Za-z0-9.]|\D\.|\\[nrtbf]|\\u[0-9a-f]{4}|%(2[02CFcf]|3[ADad])"
_IPV4_END = r"[^A-Za-z0-9.]|\.\D"
_VERSION_BEFORE = (
    r"""(?:version\w*|\bver|\bv|release|build|firmware|section|chapter|clause|\boid)s?(?: is)?[ :=.'"\\]*$"""
    r"|[=~><!]= ?$|~$|\w<$|\xc2\xa7 ?$|identifier\(\W*$"
    r"|(?:chrom(?:e|ium)|safari|firefox|edge?|opr|opera)[ /]$"
)
_VERSION_AFTER = (
    r"(?i)[-.](?:alpha|beta|rc\d|dev\d|post\d|final|release|snapshot|jar|tar|whl|zip|dist)|[+~]\w"
)
_LIKE_A_VERSION = (
    r"[12]?\d\.[12]?\d\.\d\d?\.\d\d?$|[1-3]?\d\.\d\.\d\.\d$|\d\.\d\.\d+\.\d+$|\d+\.0\.\d+\.0$|.*\.0\.0$"
)
_NETWORK_WORD = (
    r"(?i)(?:(?<![a-z])(?:ips?|ipv4|ping|ssh|dig|inet)(?![a-z])|(?-i:Ip|IP)|addr|host|dns|proxy|for:)(?:(?!\\n).)*$"
    r"|(?:from|via|server|client|://|@)\W*$"
)

_HEX = r"[0-9A-Fa-f]{1,4}"
_IPV6 = (
    rf"({_HEX}:){{6}}({_IPV4}|{_HEX}:{_HEX})"
    rf"|({_HEX}(:{_HEX}){{0,6}})?::({_HEX}:){{0,6}}({_IPV4}|{_HEX})"
    rf"|{_HEX}(:{_HEX}){{0,6}}::"
)
_IPV6_START = r"[^\w:.]|[G-Zg-z]:|(?i:v6):|\\[nrtbf]|\\u[0-9a-f]{4}"
_IPV6_END = rf"[^\w:.]|[.:]{WORD_END}"
_SLICE_BEFORE = r"[\w)\]]\[(?:[^\[\]]*, ?)?$"


@cache
def _mailbox_reversed() -> re.Pattern[str]:
    return re.compile(_MAILBOX_REVERSED)


def _check_email(data: bytes, at: int, end: int) -> Span | None:
    before = text_before(data, at, 256)
    backwards = _mailbox_reversed().match(before.decode("utf-8", "replace")[::-1])
    mailbox = backwards[0].rstrip(".+'-")[::-1].encode() if backwards else b""
    if (
        not mailbox
        or compiled(_NOT_A_DOMAIN).match(data, at, end)
        or compiled(_NOT_A_PERSON).fullmatch(mailbox)
    ):
        return None
    start = at - len(mailbox)
    is_login = compiled(_REMOTE_PATH).match(data, end) or compiled(_URL_LOGIN_REVERSED).match(
        text_before(data, start, 96)[::-1]
    )
    return None if is_login else (start, end)


def _check_private_ipv4(data: bytes, start: int, end: int) -> Span | None:
    is_version = compiled(_VERSION_BEFORE).search(text_before(data, start, 20).lower())
    return None if is_version or compiled(_VERSION_AFTER).match(data, end) else (start, end)


def _check_ipv4(data: bytes, start: int, end: int) -> Span | None:
    address = data[start:end]
    if compiled(rf"({_PRIVATE_NETWORK})\.").match(address):
        return None
    if compiled(_LIKE_A_VERSION).match(address):
        before = text_before(data, start, 40)
        is_everything = before == b'"' and end + 1 == len(data)
        has_port = compiled(r":\d\d").match(data, end)
        if address.endswith(b".0.0") or not (
            is_everything or has_port or compiled(_NETWORK_WORD).search(before)
        ):
            return None
    return _check_private_ipv4(data, start, end)


def _check_ipv6(private: bool, data: bytes, start: int, end: int) -> Span | None:
    from ipaddress import IPv6Address

    text = data[start:end].decode()
    groups = text.split(":")
    is_scoped_name = not any(map(str.isdigit, text))
    is_slice = len(groups) == 3 and len(text) < 7 and compiled(_SLICE_BEFORE).search(text_before(data, start))
    is_hardware_address = all(len(group) == 2 for group in groups)
    if is_scoped_name or is_slice or is_hardware_address:
        return None
    try:
        address = IPv6Address(text)
    except ValueError:
        return None
    if mapped := address.ipv4_mapped:
        is_private = compiled(rf"({_PRIVATE_NETWORK})\.").match(str(mapped).encode()) is not None
    else:
        is_private = not 0 < address.packed[0] < 0xFC or (text.endswith("::") and len(groups) < 5)
    return (start, end) if is_private == private else None


RULES = (
    value_rule(
        "email",
        r"[\w+\x80-\xbf-]",
        rf"{_AT}({_DOMAIN_LABEL}{_DOT})+{_TOP_LEVEL}",
        WORD_END,
        _check_email,
        behind=_MAILBOX,
    ),
    value_rule("ip_address", _IPV4_START, f"({_OTHER_NETWORK}){_HOST}", _IPV4_END, _check_ipv4),
    value_rule("private_ip", _IPV4_START, f"({_PRIVATE_NETWORK}){_HOST}", _IPV4_END, _check_private_ipv4),
    value_rule("ip_address", _IPV6_START, _IPV6, _IPV6_END, partial(_check_ipv6, False)),
    value_rule("private_ip", _IPV6_START, _IPV6, _IPV6_END, partial(_check_ipv6, True)),
)
