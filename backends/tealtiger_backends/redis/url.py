"""Reads the URL of a Redis server, Cluster or Sentinel group."""

import os
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from tealtiger.storage import BackendMisconfigured
from tealtiger_backends.urls import check_printable, read_options

URL = re.compile(
    r"redis(?P<tls>s?)(?:\+(?P<kind>cluster|sentinel))?://"
    r"(?:(?P<login>[^/?#]*)@)?(?P<hosts>[^/?#@]*)(?:/(?P<path>[^?#@]*))?(?:\?(?P<query>[^#@]*))?"
)
ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<name>(?:[\w-]{1,63}+\.?)+))(?::(?P<port>.*))?")
TLS_FILES = ["ssl_ca_certs", "ssl_certfile", "ssl_keyfile"]


@dataclass(frozen=True)
class RedisUrl:
    kind: str
    addresses: list[tuple[str, int]]
    service: str
    database: int
    wait_replicas: int
    tls: dict[str, str] | None
    login: dict[str, Any] = field(repr=False)
    sentinel_login: dict[str, Any] = field(repr=False)


def read_url(url: str) -> RedisUrl:
    check_printable(url)
    parts = URL.fullmatch(url)
    if parts is None:
        raise BackendMisconfigured(
            "A Redis URL is redis://[[user]:password@]host[:port][/database][?options]. "
            "In a password, write / ? # @ as %2F %3F %23 %40."
        )
    kind = parts["kind"] or "single"
    known = ["wait_replicas", *TLS_FILES]
    known += ["sentinel_username", "sentinel_password"] if kind == "sentinel" else []
    options = read_options(parts["query"] or "", known)
    service, database = _read_path(parts["path"] or "", kind)
    return RedisUrl(
        kind=kind,
        addresses=_read_addresses(parts["hosts"], kind),
        service=service,
        database=database,
        wait_replicas=_read_number("wait_replicas", options.get("wait_replicas", "0"), range(100)),
        tls=_read_tls(bool(parts["tls"]), options),
        login=_read_login(parts["login"]),
        sentinel_login={name: options.get(f"sentinel_{name}") for name in ("username", "password")},
    )


def _read_login(login: str | None) -> dict[str, Any]:
    username, colon, password = (login or ":").partition(":")
    if not colon:
        raise BackendMisconfigured("The login in a Redis URL is user:password@, or :password@ with no user.")
    return {"username": unquote(username) or None, "password": unquote(password) or None}


def _read_addresses(hosts: str, kind: str) -> list[tuple[str, int]]:
    if kind == "single" and "," in hosts:
        raise BackendMisconfigured("Several Redis hosts need redis+cluster:// or redis+sentinel://.")
    usual_port = "26379" if kind == "sentinel" else "6379"
    addresses = []
    for text in hosts.split(","):
        host = ADDRESS.fullmatch(text)
        if host is None:
            raise BackendMisconfigured("The host in the Redis URL is missing or is not a host name.")
        port = usual_port if host["port"] is None else host["port"]
        addresses.append((host["ipv6"] or host["name"], _read_number("port", port, range(1, 65536))))
    return addresses


def _read_path(path: str, kind: str) -> tuple[str, int]:
    service = ""
    if kind == "sentinel":
        service, _, path = path.partition("/")
        if not service:
            raise BackendMisconfigured("A Sentinel URL names its service: redis+sentinel://host/service.")
    database = _read_number("database", path or "0", range(2**31))
    if database and kind == "cluster":
        raise BackendMisconfigured("A Redis Cluster has only database 0. Use a namespace instead.")
    return unquote(service), database


def _read_tls(enabled: bool, options: dict[str, str]) -> dict[str, str] | None:
    files = {name: os.path.abspath(options[name]) for name in TLS_FILES if name in options}
    if "ssl_keyfile" in files and "ssl_certfile" not in files:
        raise BackendMisconfigured("The Redis option 'ssl_keyfile' needs 'ssl_certfile' beside it.")
    for name, path in files.items():
        if not enabled:
            raise BackendMisconfigured(f"The Redis option {name!r} needs TLS: start the URL with rediss.")
        if not os.path.isfile(path):
            raise BackendMisconfigured(f"The Redis option {name!r} names a file that does not exist.")
    return files if enabled else None


def _read_number(what: str, text: str, allowed: range) -> int:
    if not re.fullmatch("[0-9]{1,10}", text) or int(text) not in allowed:
        raise BackendMisconfigured(
            f"In a Redis URL, {what} must be a number from {allowed.start} to {allowed.stop - 1}."
        )
    return int(text)
