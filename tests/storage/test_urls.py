"""URLs are only read here. None of them is connected to."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tealtiger.storage import BackendMisconfigured
from tealtiger_backends.memory import MemoryBackend
from tealtiger_backends.redis.url import read_url as read_redis
from tealtiger_backends.sqlite.url import read_url as read_sqlite
from tests.storage.helpers import everything_shown

PASSWORD = "hunter2"


def read(url):
    return {"m": MemoryBackend, "s": read_sqlite, "r": read_redis}[url[0]](url)


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("memory://junk", "Nothing may follow"),
        ("memory://?password=PW", "Nothing may follow"),
        ("sqlite://x.db", "three slashes"),
        ("sqlite://user:PW@host/x.db", "three slashes"),
        ("sqlite:///", "three slashes"),
        ("sqlite:///:memory:", "use memory://"),
        ("sqlite:///x.db\r", "control character"),
        ("sqlite:///x.db ", "stray space"),
        ("sqlite:///x%00.db", "control character"),
        ("sqlite:///x.db?synchronus=normal", "Did you mean 'synchronous'"),
        ("sqlite:///x.db?synchronous=off", "'full' or 'normal'"),
        ("sqlite:///x.db?synchronous=full&synchronous=normal", "exactly one value"),
        ("sqlite:///x.db?key=PW", "It takes: synchronous"),
        ("redis://", "host"),
        ("redis://:PW@", "host"),
        ("redis://:PW@a..b", "host"),
        ("redis://:PW@host:", "port"),
        ("redis://:PW@host:0", "port"),
        ("redis://:PW@host:65536", "port"),
        ("redis://:PW@host:six", "port"),
        ("redis://user:PW", "port"),
        ("redis://PW@host", ":password@ with no user"),
        ("redis://:PW/x@host", "%2F"),
        ("redis://:x?PW@host", "%3F"),
        ("redis://:x#PW@host", "%23"),
        ("redis://:PW@host/zero", "database"),
        ("redis://:PW@host/-1", "database"),
        ("redis://:PW@a,b", "Several Redis hosts"),
        ("redis://host?password=PW", "unknown option"),
        ("redis://host?PW", "unknown option"),
        ("redis://:PW@host?wait_replica=1", "Did you mean 'wait_replicas'"),
        ("redis://:PW@host?wait_replicas=all", "wait_replicas must be a number"),
        ("redis://:PW@host?wait_replicas", "exactly one value"),
        ("redis://:PW@host?ssl_ca_certs=ca.pem", "needs TLS"),
        ("rediss://:PW@host?ssl_ca_certs=missing.pem", "does not exist"),
        ("rediss://:PW@host?ssl_keyfile=key.pem", "needs 'ssl_certfile'"),
        ("redis+cluster://:PW@host/1", "only database 0"),
        ("redis+sentinel://:PW@host", "names its service"),
    ],
)
def test_a_mistake_is_named_without_the_password(url, problem):
    with pytest.raises(BackendMisconfigured, match=problem) as caught:
        read(url.replace("PW", PASSWORD))
    assert PASSWORD not in everything_shown(caught.value)


@pytest.mark.parametrize(
    ("url", "addresses", "service", "database"),
    [
        ("redis://cache", [("cache", 6379)], "", 0),
        ("redis://my_cache.internal.:7000/", [("my_cache.internal.", 7000)], "", 0),
        ("rediss://[::1]:7000/3", [("::1", 7000)], "", 3),
        ("redis+cluster://a:1,b/0", [("a", 1), ("b", 6379)], "", 0),
        ("redis+sentinel://a,b:2/my%20store/4", [("a", 26379), ("b", 2)], "my store", 4),
    ],
)
def test_redis_addresses(url, addresses, service, database):
    found = read_redis(url)
    assert (found.addresses, found.service, found.database) == (addresses, service, database)


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_login_survives_percent_encoding_and_is_not_in_the_repr(user, password):
    password += PASSWORD
    encoded = quote(password, safe="")
    found = read_redis(
        f"redis+sentinel://{quote(user, safe='')}:{encoded}@host/s?sentinel_password={encoded}"
    )
    assert found.login == {"username": user, "password": password}
    assert found.sentinel_login["password"] == password
    assert PASSWORD not in repr(found)


PIECES = [*":/@?#&=,.[]%~ \0\n", "%00", "%ff", "host", "6379", "9" * 5000, "\ud800", "\u0663", PASSWORD]
OPTIONS = ["synchronous=", "wait_replicas=", "ssl_ca_certs=", "sentinel_password="]


@pytest.mark.parametrize(
    "start", ["memory://", "sqlite:///", "redis://", "rediss+cluster://h", "redis+sentinel://h/"]
)
@given(st.lists(st.sampled_from(PIECES + OPTIONS) | st.text(max_size=3)).map("".join))
def test_any_text_is_read_or_refused_cleanly(start, rest):
    try:
        read(start + rest)
    except BackendMisconfigured as error:
        assert PASSWORD not in everything_shown(error)


@pytest.mark.parametrize("stray", ["\n", "\r", "\u200b"])
def test_a_character_that_cannot_be_seen_is_named_as_the_cause(stray):
    with pytest.raises(BackendMisconfigured, match="line break"):
        read_redis(f"redis://127.0.0.1:1/0{stray}")
