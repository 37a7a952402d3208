"""`hosts`: whether browsers and Python's clients all take a URL to one of some hosts."""

import re
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv6Address
from urllib.parse import urlsplit

from ada_url import URL, idna_to_unicode

from tealtiger.policies.parsed import Refused, check_size

MAX_LENGTH = 50_000
MAX_AUTHORITY = 300

_PORTS = {"http": 80, "https": 443}
_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:]+\]")


def check(url: str, hosts: Sequence[str]) -> None:
    check_size(url, MAX_LENGTH)
    host, port = _destination(url)
    for name, only_port in map(allowed_host, hosts):
        if only_port in (None, port) and (host.endswith(name[1:]) if name[0] == "*" else host == name):
            return
    raise Refused("its host is not allowed")


@lru_cache(maxsize=4096)
def allowed_host(entry: str) -> tuple[str, int | None]:
    """An item of `hosts`, as a name or `*.name` in ASCII, and the port if it has one."""
    written = entry.removeprefix("*.")
    try:
        host, port = _destination(f"http://{written}")
    except Refused:
        host = ""
    is_wild = written != entry
    if not host or re.search(r"[/?#]", written) or (is_wild and re.fullmatch(r"[\d.]+|\[.*", host)):
        raise ValueError(
            f"{entry!r:.80} is not a host. Write one such as example.com, *.example.com, 10.0.0.5:8080"
            " or [::1], with no scheme or path."
        )
    return "*." * is_wild + host, port if re.search(r":\d+$", written) else None


def _destination(url: str) -> tuple[str, int]:
    if re.search(r"[\s\x00-\x1f\x7f]", url):
        raise Refused("it holds white space or a control character")
    try:
        python = urlsplit(url)
        if python.scheme not in _PORTS or not python.hostname:
            raise Refused("it does not start with http:// or https:// and a host")
        if "@" in python.netloc or "\\" in python.netloc or len(python.netloc) > MAX_AUTHORITY:
            raise Refused("its host is too long, or comes with a login or a backslash")
        host = URL(url).hostname
        if not (_NAME.fullmatch(host.removesuffix(".")) and _is_spelt_plainly(python.hostname, host)):
            raise Refused("clients may read its host in different ways")
        return host.removesuffix("."), _PORTS[python.scheme] if python.port is None else python.port
    except Refused:
        raise
    except ValueError:
        raise Refused("it is not a valid URL") from None


def _is_spelt_plainly(written: str, host: str) -> bool:
    """`host` is what a browser makes of it. That rules out 0x7f.1, %65xample.com and a sharp s."""
    if host.startswith("["):
        return IPv6Address(written) == IPv6Address(host[1:-1])
    return written == host or (written == idna_to_unicode(host) and written.encode("idna").decode() == host)
