"""PostgreSQL's URLs, logins, rights and schema."""

import subprocess
import sys
import uuid

import pytest
import trustme
from psycopg.conninfo import conninfo_to_dict

from tealtiger.storage import BackendMisconfigured, BackendUnavailable, open_backend
from tealtiger_backends.postgres.url import place_of, read_url
from tests.storage.helpers import everything_shown, spend, spent
from tests.support.core import race
from tests.support.postgres_server import PostgresServer, needs_postgres

PASSWORD = "hunter2"
GRANTS = """
GRANT USAGE ON SCHEMA tealtiger TO {role};
GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA tealtiger TO {role}
"""


@pytest.fixture(scope="session")
def role(postgres):
    with postgres.client() as client:
        client.execute(f"CREATE ROLE agents LOGIN PASSWORD '{PASSWORD}'")
    return "agents"


@pytest.fixture(scope="module")
def spare_url(postgres):
    return postgres.new_database()


@pytest.fixture
def blank_url(postgres, spare_url):
    with postgres.client(spare_url) as client:
        client.execute("DROP SCHEMA IF EXISTS tealtiger CASCADE")
    return spare_url


@pytest.fixture
def admin(postgres, blank_url):
    with postgres.client(blank_url) as client:
        yield client


def refusal(url, **options):
    with pytest.raises(BackendMisconfigured) as caught:
        open_backend(url, **options)
    assert PASSWORD not in everything_shown(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgres://postgres@127.0.0.1:{port}/postgres",
        "POSTGRESQL://postgres@127.0.0.1:{port}",
        "postgresql+psycopg://postgres@127.0.0.1:{port}/postgres?sslmode=disable&application_name=my%20app",
        "postgresql+psycopg2://postgres@127.0.0.1:{port}/postgres?options=-c+search_path%3Dnowhere",
        "postgresql+asyncpg://postgres@127.0.0.1:{port}/postgres?ssl=prefer",
        "postgresql:///postgres?host={folder}&port={port}&user=postgres",
        "postgresql://postgres@{encoded_folder}:{port}/postgres",
    ],
)
def test_the_urls_that_people_paste_reach_one_store(postgres, url):
    folder, namespace = str(postgres.folder), uuid.uuid4().hex
    url = url.format(port=postgres.port, folder=folder, encoded_folder=folder.replace("/", "%2F"))
    assert open_backend(url, namespace).commit(spend()).applied
    assert spent(open_backend(postgres.url, namespace)) == 1


@pytest.mark.parametrize(
    ("rest", "problem"),
    [
        ("user:PW", "port"),
        ("user:PW@host:0/db", "port"),
        ("user:PW/x@host/db", "%2F"),
        ("user:x@PW@host/db", "%40"),
        ("user:PW?x@host/db", "%3F"),
        ("user:12?PW@host/db", "unknown option"),
        ("user:PW%zz@host/db", "%25"),
        ("user:PW%ff@host/db", "%25"),
        ("user:PW@[::1/db", "A PostgreSQL URL is"),
        ("user:PW@host/db\n", "line break"),
        ("user:PW@/db?host=host:7", "before the database"),
        ("user:PW@/db?host=a,[::1]:7", "before the database"),
        ("user:PW@host%3A7/db", "before the database"),
        ("host/db?password=PW%00", "%00"),
        ("host/db?password=x&PW", "unknown option"),
        ("user:PW@host/db?sslmod=require", "Did you mean 'sslmode'"),
        ("user:PW@host/db?pool_size=0", "pool_size"),
    ],
)
def test_a_bad_url_is_explained_and_not_quoted(rest, problem):
    with pytest.raises(BackendMisconfigured, match=problem) as caught:
        read_url("postgresql://" + rest.replace("PW", PASSWORD))
    assert PASSWORD not in everything_shown(caught.value)


def test_a_password_may_hold_anything_and_a_file_is_found_from_the_first_folder(tmp_path):
    conninfo, _ = read_url("postgresql://me:%2F%3F%40%25%20'\\#:@[::1]:7/db?sslrootcert=ca.pem")
    found = conninfo_to_dict(conninfo)
    assert (found["password"], found["host"]) == ("/?@% '\\#:", "::1")
    assert found["sslrootcert"] == str(tmp_path / "ca.pem")


def test_a_location_names_the_database_whatever_the_login_and_options():
    def place(rest):
        return place_of(read_url(f"postgresql://{rest}")[0])

    assert place("a:x@LOCALHOST/db") == place("b:y@127.0.0.1:5432/db?pool_size=9") == place("db@localhost")
    assert len(set(map(place, ["h/db", "h/other", "h:1/db", "other/db", "a@h", "b@h"]))) == 6


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("agents:{password}-not@{host}/postgres", "refused the login"),
        ("nobody:{password}@{host}/postgres", "refused the login"),
        ("agents@{host}/postgres", "wants a password"),
        ("agents:{password}@{host}/missing", "no such database"),
        ("agents:{password}@{host}/postgres?sslmode=require", "SSL was required"),
        ("agents:{password}@{host}/postgres?sslmode=yes", "sslmode"),
        ("agents:{password}@{host}/postgres?connect_timeout=soon", "connect_timeout"),
    ],
)
def test_a_refused_login_stops_the_program_from_starting(postgres, role, url, problem):
    url = url.format(password=PASSWORD, host=f"127.0.0.1:{postgres.port}")
    assert problem in refusal(f"postgresql://{url}")


@needs_postgres
def test_tls_checks_the_certificate_when_asked(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    trustme.CA().cert_pem.write_to_path("other.pem")
    server = PostgresServer("ssl = on", "ssl_cert_file = 'key.pem'", "ssl_key_file = 'key.pem'")
    key = server.data / "key.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(key)
    key.chmod(0o640 if key.stat().st_uid == 0 else 0o600)
    subprocess.run(["chgrp", str(server.data.stat().st_gid), key], check=True)
    with server:
        url = f"{server.url}?sslmode=verify-full&sslrootcert="
        store, large = open_backend(url + "ca.pem"), b"x" * 3_000_000
        batch = spend()
        batch.entries = [large]
        assert store.commit(batch).applied and store.read_log(1, 1) == [(1, large)]
        assert "certificate" in refusal(url + "other.pem")


def open_and_spend(url):
    return open_backend(url).commit(spend()).applied


@pytest.mark.parametrize("schema_is_ready", [False, True])
def test_many_processes_make_the_schema_at_once(blank_url, admin, schema_is_ready):
    if schema_is_ready:
        admin.execute("CREATE SCHEMA tealtiger")
    assert race(8, open_and_spend, blank_url) == [True] * 8
    assert spent(open_backend(blank_url)) == 8


def test_a_role_needs_create_only_to_make_the_schema(blank_url, admin, role):
    url = blank_url.replace("postgres@", f"{role}:{PASSWORD}@")
    assert "needs CREATE" in refusal(url)
    open_backend(blank_url)
    assert "needs USAGE" in refusal(url)
    admin.execute(GRANTS.format(role=role))
    store = open_backend(url, "new")
    assert store.commit(spend()).applied
    store.trim_log(2)
    assert store.log_span().start == 2


def test_a_role_fills_a_schema_that_was_made_for_it(blank_url, admin, role):
    admin.execute(f"CREATE SCHEMA tealtiger AUTHORIZATION {role}")
    assert open_and_spend(blank_url.replace("postgres@", f"{role}:{PASSWORD}@"))


def test_without_create_nothing_is_made(blank_url, admin):
    assert "no store" in refusal(blank_url, create=False)
    assert admin.execute("SELECT to_regnamespace('tealtiger')").fetchone() == (None,)


def test_a_newer_layout_is_refused_even_by_a_running_process(blank_url, admin):
    store = open_backend(blank_url)
    store.commit(spend())
    admin.execute("CREATE OR REPLACE FUNCTION tealtiger.layout() RETURNS integer LANGUAGE sql AS 'SELECT 2'")
    assert "Upgrade" in refusal(blank_url)
    with pytest.raises(BackendUnavailable, match="layout 2"):
        store.commit(spend())
    assert admin.execute("SELECT count(*) FROM tealtiger.log").fetchone() == (1,)


def test_another_applications_schema_is_left_alone(blank_url, admin):
    admin.execute("CREATE SCHEMA tealtiger; CREATE TABLE tealtiger.log (line text)")
    assert "another application's" in refusal(blank_url)
    assert admin.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'tealtiger'").fetchone() == (1,)


def test_a_dropped_schema_comes_back_empty_and_an_emptied_log_keeps_its_span(blank_url, admin):
    store, batch = open_backend(blank_url), spend()
    store.commit(batch)
    admin.execute("TRUNCATE tealtiger.log")
    assert (store.log_span(), store.read_log(1, 10)) == (range(1, 2), [])
    admin.execute("DROP SCHEMA tealtiger CASCADE")
    batch.sequence, batch.after = 2, 1
    assert store.commit(batch).forgotten


def test_without_psycopg_the_error_names_the_extra():
    program = """
import sys
from tealtiger.storage import open_backend
sys.modules["psycopg"] = None
open_backend("postgresql://")
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "BackendMisconfigured" in ran.stderr and "ag2-tealtiger[postgres]" in ran.stderr
