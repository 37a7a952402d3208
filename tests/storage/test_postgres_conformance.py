"""The whole kit on PostgreSQL, directly and through a pooler."""

from functools import partial

import pytest

from tealtiger.storage import conformance
from tealtiger_backends.postgres import PostgresBackend
from tests.support.postgres_server import PgBouncer, needs_pgbouncer


class TestPostgres(conformance.BackendConformance):
    @pytest.fixture
    def open_store(self, postgres_url):
        return partial(PostgresBackend, postgres_url)


@pytest.fixture(scope="module")
def pooled_url(postgres):
    """Its database defaults to the strictest isolation, under which a snapshot is older than a lock."""
    name = postgres.new_database().rpartition("/")[2]
    with postgres.client() as client:
        client.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    with PgBouncer(postgres) as pooler:
        yield f"postgresql://postgres@127.0.0.1:{pooler.port}/{name}"


@needs_pgbouncer
class TestBehindPgBouncer(conformance.BackendConformance):
    @pytest.fixture
    def open_store(self, pooled_url):
        return partial(PostgresBackend, pooled_url)
