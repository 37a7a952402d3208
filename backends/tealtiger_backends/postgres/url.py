"""Reads a PostgreSQL URL into libpq's settings. Errors never quote it, which libpq's own would."""

import os
import re
from itertools import cycle

from psycopg import ProgrammingError, pq
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tealtiger.storage import BackendMisconfigured
from tealtiger_backends.urls import check_printable, read_options

URL = re.compile(r"postgres(?:ql)?(?P<driver>\+\w+)?://(?P<place>(?:[^@/?]*@)?[^@?]*)(?:\?(?P<query>.*))?")
FORM = (
    "A PostgreSQL URL is postgresql://[user[:password]@][host][:port][/database][?options]. "
    "In a password, write / ? @ % as %2F %3F %40 %25, and a space as %20."
)
HOST_WITH_PORT = re.compile(r"(?:\[.*\]|[^/:]*):[0-9]+")
"""SQLAlchemy takes this as the option `host`. libpq would look all of it up as a name, for ever."""
FILES = ("passfile", "sslcert", "sslcrl", "sslkey", "sslrootcert")
DEFAULTS = {"connect_timeout": "2", "fallback_application_name": "tealtiger"}
FIXED = {"client_encoding": "UTF8", "target_session_attrs": "primary"}
POOL_SIZE = 4


def read_url(url: str) -> tuple[str, int]:
    """The connection string, and the most connections that a process may open with it."""
    check_printable(url)
    parts = URL.fullmatch(url)
    if parts is None:
        raise BackendMisconfigured(FORM)
    try:
        settings = {
            name: str(value) for name, value in conninfo_to_dict(f"postgresql://{parts['place']}").items()
        }
    except (ProgrammingError, UnicodeError):
        raise BackendMisconfigured(FORM) from None
    if not all(map(_is_port, settings.get("port", "").split(","))):
        raise BackendMisconfigured(f"The port must be a number from 1 to 65535. {FORM}")
    known = [option.keyword.decode() for option in pq.Conninfo.parse(b"")]
    query = parts["query"] or ""
    if parts["driver"]:  # SQLAlchemy writes a space as a plus sign, and libpq does not.
        query = query.replace("+", "%20")
    settings |= read_options(query, [*known, "pool_size", "ssl"])
    if "\0" in "".join(settings.values()):
        raise BackendMisconfigured("A PostgreSQL URL cannot hold %00.")
    if any(map(HOST_WITH_PORT.fullmatch, settings.get("host", "").split(","))):
        raise BackendMisconfigured(
            "In a PostgreSQL URL, write hosts with ports before the database: postgresql://a:5432,b:5432/db."
        )
    if ssl := settings.pop("ssl", None):  # As asyncpg and JDBC spell it.
        settings.setdefault("sslmode", {"true": "require", "false": "disable"}.get(ssl.lower(), ssl))
    for name in FILES:
        if settings.get(name, "system") != "system":
            settings[name] = os.path.abspath(settings[name])
    pool_size = settings.pop("pool_size", str(POOL_SIZE))
    if not re.fullmatch("[1-9][0-9]?", pool_size):
        raise BackendMisconfigured("In a PostgreSQL URL, pool_size must be a number from 1 to 99.")
    return make_conninfo("", **DEFAULTS | settings | FIXED), int(pool_size)


def _is_port(text: str) -> bool:
    return not text or bool(re.fullmatch("[0-9]{1,5}", text) and 0 < int(text) < 65536)


def place_of(conninfo: str) -> str:
    """The servers and the database, with what libpq would take from the environment."""
    found = {each.keyword.decode(): (each.val or b"").decode() for each in pq.Conninfo.get_defaults()}
    found |= {name: str(value) for name, value in conninfo_to_dict(conninfo).items()}
    hosts = (found["host"] or found["hostaddr"]).lower().replace("127.0.0.1", "localhost").split(",")
    ports = cycle(found["port"].split(","))
    servers = sorted(f"{host}:{next(ports) or 5432}" for host in hosts)
    return f"{','.join(servers)}/{found['service']}/{found['dbname'] or found['user']}"
