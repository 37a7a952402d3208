"""Logins, TLS, and clients that the user brings."""

import socketserver
import threading

import pytest
import redis
import redis.asyncio
import trustme

from tealtiger.storage import BackendMisconfigured, BackendUnavailable, open_backend
from tealtiger_backends.redis import RedisBackend
from tests.storage.helpers import everything_shown, gives_up_in_time, spend, spent, try_commit
from tests.support.proxy import LossyProxy
from tests.support.redis_groups import running_sentinel, wait_until
from tests.support.redis_server import RedisServer, free_port, needs_real_redis

pytestmark = needs_real_redis

PASSWORD = "hunter2"


@pytest.fixture(scope="module")
def locked():
    with RedisServer(
        f"requirepass {PASSWORD}",
        "user app on >p@ss/w:rd#? ~{tealtiger:* +@all -@dangerous +info",
        f"user blind on >{PASSWORD} ~* +@all -info",
        f"user partial on >{PASSWORD} ~* +@all -zadd",
        f"user elsewhere on >{PASSWORD} ~other:* +@all",
    ) as server:
        yield f"127.0.0.1:{server.port}"


@pytest.mark.parametrize("login", [f":{PASSWORD}", f"default:{PASSWORD}", "app:p%40ss%2Fw%3Ard%23%3F"])
def test_a_login_is_used(locked, login):
    assert open_backend(f"redis://{login}@{locked}").commit(spend()).applied


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("redis://{host}", "wants a login"),
        ("redis://:{password}-not@{host}", "refused the login"),
        ("redis://nobody:{password}@{host}", "refused the login"),
        ("redis://elsewhere:{password}@{host}", "[Nn]o permissions"),
        ("redis://partial:{password}@{host}", "needs the command ZADD"),
        ("redis://:{password}@{host}/99", "no such database"),
        ("redis+cluster://:{password}@{host}", "cluster support disabled"),
        ("redis+cluster://{host}", "wants a login"),
        ("redis+sentinel://{host}/store?sentinel_password={password}", "not answer as a Sentinel"),
    ],
)
def test_a_refusal_stops_construction_and_shows_no_password(locked, url, problem):
    with pytest.raises(BackendMisconfigured, match=problem) as caught:
        open_backend(url.format(host=locked, password=PASSWORD))
    assert PASSWORD not in everything_shown(caught.value)


COMMANDS = ["EVAL", "EVALSHA", "WAIT", "SELECT", "TIME", "HMGET", "HLEN", "XADD", "XTRIM", "ZRANGEBYLEX"]


def test_a_forbidden_command_stops_construction_even_when_the_script_is_cached(server):
    url = f"{server.url}/1?wait_replicas=1"
    for command in COMMANDS:
        server.client().execute_command("ACL", "SETUSER", "default", "+@all", "-script")
        open_backend(url).close()
        server.client().execute_command("ACL", "SETUSER", "default", f"-{command}")
        with pytest.raises(BackendMisconfigured):
            open_backend(url)


@pytest.mark.parametrize("command", ["EVAL", "EVALSHA", "HMGET", "XADD"])
def test_a_command_that_was_renamed_away_stops_construction(command):
    with RedisServer(f'rename-command {command} ""') as server, pytest.raises(BackendMisconfigured):
        open_backend(server.url)


def test_a_server_that_repeats_the_password_is_not_quoted():
    with RedisServer('rename-command AUTH ""') as server, pytest.raises(BackendMisconfigured) as caught:
        open_backend(f"redis://:{PASSWORD}@127.0.0.1:{server.port}")
    assert PASSWORD not in everything_shown(caught.value)


def test_an_outage_shows_no_password(server):
    server.kill()
    store = open_backend(f"redis://:{PASSWORD}@127.0.0.1:{server.port}")
    with pytest.raises(BackendUnavailable) as caught:
        store.log_span()
    assert PASSWORD not in everything_shown(caught.value) + repr(store) + repr(vars(store._link))


def test_a_user_who_may_not_ask_for_info_is_told_once_what_went_unchecked(locked, caplog):
    store = open_backend(f"redis://blind:{PASSWORD}@{locked}")
    store.close()
    assert store.commit(spend()).applied
    assert caplog.text.count("eviction policy could not be checked") == 1


def test_a_user_who_may_make_only_part_of_a_batch_makes_none_of_it(locked):
    store = open_backend(f"redis://partial:{PASSWORD}@{locked}", "partial", create=False)
    with gives_up_in_time("needs the @hash, @sortedset"):
        store.commit(spend())
    assert spent(store) == 0


def test_a_port_that_is_not_redis_is_named():
    class WebServer(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(1000)
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), WebServer) as web:
        threading.Thread(target=web.handle_request).start()
        with pytest.raises(BackendMisconfigured, match="not Redis"):
            open_backend(f"redis://127.0.0.1:{web.server_address[1]}")


def test_databases_are_separate(server):
    open_backend(f"{server.url}/3").commit(spend())
    assert [spent(open_backend(f"{server.url}/{number}")) for number in (0, 3)] == [0, 1]


@pytest.fixture
def tls_config(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("own.pem")
    files = {"ca-cert": "ca.pem", "cert": "own.pem", "key": "own.pem"}
    return [
        "port 0",
        "tls-port {port}",
        *(f"tls-{kind}-file {tmp_path / name}" for kind, name in files.items()),
    ]


TLS_OPTIONS = "ssl_ca_certs=ca.pem&ssl_certfile=own.pem&ssl_keyfile=own.pem"


def test_tls_checks_both_ends(tls_config):
    with RedisServer(*tls_config, f"requirepass {PASSWORD}") as server:
        address = f"rediss://:{PASSWORD}@127.0.0.1:{server.port}"
        assert open_backend(f"{address}?{TLS_OPTIONS}").commit(spend()).applied
        with pytest.raises(BackendMisconfigured, match="certificate verify failed"):
            open_backend(f"{address}?ssl_certfile=own.pem")
        with pytest.raises(BackendMisconfigured, match="mismatch"):
            open_backend(f"{address.replace('127.0.0.1', 'localhost')}?{TLS_OPTIONS}")
        with gives_up_in_time():
            open_backend(address.replace("rediss", "redis")).log_span()


def test_tls_reaches_a_cluster(tls_config):
    config = ["cluster-enabled yes", f"cluster-port {free_port()}", "tls-cluster yes", "tls-auth-clients no"]
    with RedisServer(*tls_config, *config) as node:
        redis.Redis("127.0.0.1", node.port, ssl=True, ssl_ca_certs="ca.pem").cluster(
            "ADDSLOTSRANGE", 0, 16383
        )
        store = open_backend(f"rediss+cluster://127.0.0.1:{node.port}?ssl_ca_certs=ca.pem")
        assert wait_until(lambda: try_commit(store)).counters == {"spent": 1}


def test_tls_reaches_a_sentinel_and_its_primary(tls_config):
    with (
        RedisServer(*tls_config) as primary,
        running_sentinel(primary, *tls_config, "tls-replication yes") as sentinel,
    ):
        store = open_backend(f"rediss+sentinel://127.0.0.1:{sentinel.port}/store?{TLS_OPTIONS}")
        assert store.commit(spend()).applied


@pytest.mark.parametrize("options", [{}, {"decode_responses": True}, {"protocol": 2, "socket_timeout": None}])
def test_the_users_own_client_gives_its_settings_but_not_its_retries(server, options):
    with LossyProxy(server.port) as proxy:
        client = redis.Redis(*proxy.server_address, db=2, **options)
        store = RedisBackend(client)
        proxy.replies_to_lose = 2
        with gives_up_in_time():
            store.commit(spend())
        store.close()
        assert client.ping()
        assert store.read_log(1, 10) == [(1, b"entry")]
    assert spent(open_backend(f"{server.url}/2")) == 1


def test_the_users_own_client_may_use_a_unix_socket():
    with RedisServer("unixsocket redis.sock") as server:
        client = redis.Redis(unix_socket_path=str(server.folder / "redis.sock"))
        assert RedisBackend(client).commit(spend()).applied


def test_an_async_client_is_refused():
    with pytest.raises(BackendMisconfigured, match="blocking"):
        RedisBackend(redis.asyncio.Redis())
