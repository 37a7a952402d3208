"""Email and IP addresses."""

import re
from ipaddress import IPv6Address

from tealtiger.detect.rule import Rule, Span
from tealtiger.detect.rules.context import text_before
from tealtiger.detect.syntax import WORD_END

# An email is found from its @, and its mailbox is then read backwards: most words are never looked at.
_AT = r"(@|%40| ?(\[at\]|\(at\)) ?)"
_DOT = r"(\.| ?(\[dot\]|\(dot\)) ?)"
_DOMAIN_LABEL = r"([A-Za-z0-9-]|[\xc3-\xe1\xe4-\xed][\x80-\xbf]{1,2}|\\+u0[0-4][0-9a-f]{2})+"
_TOP_LEVEL = r"(xn--[a-z0-9]+|[A-Za-z]{2,}|([\xd0\xd1][\x80-\xbf]){2,})"
_MAILBOX_REVERSED = re.compile(r"""(?:[0-9a-f]{2}[0-4]0u\\+|(?![nrtbf]\\|[0-9a-fA-F]{4}u\\)[\w.+'-])+""")
# Chinese and Japanese put no space between a sentence and an address.
_NOT_MAILBOX = re.compile(r"[.+'-]+|.*[\u3040-\u9fff]{2}(?=[A-Za-z0-9])")
_NOT_A_DOMAIN = re.compile(
    rb"(?i)\.(png|jpe?g|gif|svg|webp|avif|ico|pdf|css|js|json|ts|txt|html|service|socket|timer)$|^@v?\d+\.\d"
)
_URL_LOGIN = re.compile(rb"://[^\x00-\x20/\\\"'?,;]*$")
_REMOTE_PATH = re.compile(rb":(?:~|/|[\w./-]{1,200}\.git\b)")

_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_IPV4_START = r"^\.?|[^A-Za-z0-9.]|\D\.|\\[nrtbf]|\\u[0-9a-f]{4}|%20"
_IPV4_END = r"$|[^A-Za-z0-9.]|\.($|\D)"
_VERSION_BEFORE = re.compile(
    rb"""(?:version\w*|\bver|\bv|release|build|firmware|section|chapter|clause|\boid)s?(?: is)?[ :=.'"\\]*$"""
    rb"|\w[=~><]=$|(?:chrome|safari|firefox|edg|opr)/$"
)
_VERSION_AFTER = re.compile(
    rb"[-.](?:alpha|beta|rc\d|dev\d|post\d|final|release|snapshot|jar|tar|whl|zip)", re.I
)

_HEX = r"[0-9A-Fa-f]{1,4}"
_IPV6 = (
    rf"({_HEX}:){{6}}({_IPV4}|{_HEX}:{_HEX})"
    rf"|({_HEX}(:{_HEX}){{0,6}})?::({_HEX}:){{0,6}}({_IPV4}|{_HEX})"
    rf"|{_HEX}(:{_HEX}){{0,6}}::"
)
_IPV6_START = r"^|[^\w:.]|[G-Zg-z]:|(?i:v6):|\\[nrtbf]|\\u[0-9a-f]{4}"
_IPV6_END = rf"$|[^\w:.]|[.:]{WORD_END}"
_SLICE_BEFORE = re.compile(rb"[\w)\]]\[(?:[^\[\]]*, ?)?$")


def _check_email(data: bytes, at: int, end: int) -> Span | None:
    preceding = text_before(data, at, 256).decode(errors="replace")
    backwards = _MAILBOX_REVERSED.match(preceding[::-1])
    mailbox = backwards[0][::-1] if backwards else ""
    if lead_in := _NOT_MAILBOX.match(mailbox):
        mailbox = mailbox[lead_in.end() :]
    start = at - len(mailbox.encode())
    if not mailbox or _NOT_A_DOMAIN.search(data[at:end]):
        return None
    is_login = (
        mailbox == "git" or _REMOTE_PATH.match(data, end) or _URL_LOGIN.search(text_before(data, start, 96))
    )
    return None if is_login else (start, end)


def _check_ipv4(data: bytes, start: int, end: int) -> Span | None:
    is_version = _VERSION_BEFORE.search(text_before(data, start, 20).lower()) or _VERSION_AFTER.match(
        data, end
    )
    return None if is_version else (start, end)


def _check_ipv6(data: bytes, start: int, end: int) -> Span | None:
    address = data[start:end].decode()
    groups = address.split(":")
    is_scoped_name = not any(map(str.isdigit, address))
    is_slice = len(groups) == 3 and len(address) < 7 and _SLICE_BEFORE.search(text_before(data, start))
    is_hardware_address = all(len(group) == 2 for group in groups)
    if is_scoped_name or is_slice or is_hardware_address:
        return None
    try:
        IPv6Address(address)
    except ValueError:
        return None
    return start, end


RULES = (
    Rule("email", r"[\w+\x80-\xbf-]", rf"{_AT}({_DOMAIN_LABEL}{_DOT})+{_TOP_LEVEL}", WORD_END, _check_email),
    Rule("ip_address", _IPV4_START, _IPV4, _IPV4_END, _check_ipv4),
    Rule("ip_address", _IPV6_START, _IPV6, _IPV6_END, _check_ipv6),
)
