"""What can go wrong with a PostgreSQL server, and what it must bear."""

import random
import signal
import socket
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tealtiger.storage import BackendUnavailable, Batch, Record, open_backend
from tests.storage.helpers import gives_up_in_time, spend, spent, start_child, succeeded, try_commit
from tests.support.postgres_server import PgBouncer, PostgresServer, needs_pgbouncer, needs_postgres
from tests.support.proxy import LossyProxy
from tests.support.redis_groups import wait_until

pytestmark = needs_postgres


@pytest.fixture
def name():
    """A namespace, and the application name by which the server lists its connections."""
    return uuid.uuid4().hex


@pytest.fixture
def store(postgres_url, name):
    return open_backend(f"{postgres_url}?application_name={name}", name)


def connections(postgres, name):
    with postgres.client() as client:
        return client.execute(
            "SELECT pid FROM pg_stat_activity WHERE application_name = %s", [name]
        ).fetchall()


def test_every_kind_of_stall_is_given_up_in_time(postgres):
    """The cases run at once, since each waits."""
    locked_url = postgres.new_database()
    with (
        PostgresServer() as server,
        postgres.client(locked_url) as holder,
        LossyProxy.before(postgres.url) as silent,
        LossyProxy.before(postgres.url) as slow,
        socket.create_server(("127.0.0.1", 0)) as mute,
    ):
        urls = [server.url, f"{server.url}?pool_size=1", locked_url, silent.url, slow.url]
        stores = [open_backend(url, uuid.uuid4().hex) for url in urls]
        batches = [spend() for _ in stores]
        batches[1].entries = [bytes(32 << 20)]  # More than the sockets hold, so the sending stalls.

        def commit(store, batch):
            with gives_up_in_time():
                store.commit(batch)

        def start():
            began = time.monotonic()
            open_backend(f"postgresql://127.0.0.1:{mute.getsockname()[1]}")
            assert time.monotonic() - began < 4

        silent.hang_up, silent.replies_to_lose, slow.seconds_per_byte = False, 2, 0.1
        server.pause()
        with holder.transaction(), ThreadPoolExecutor(30) as threads:
            holder.execute("LOCK tealtiger.log")
            waits = [
                threads.submit(start),
                *(threads.submit(commit, *each) for each in zip(stores, batches, strict=True)),
            ]
            waits += [threads.submit(commit, stores[0], batches[0]) for _ in range(20)]
            for wait in waits:
                wait.result()
        server.resume()
        slow.seconds_per_byte = 0
        for store, batch in zip(stores, batches, strict=True):
            assert store.commit(batch).applied and spent(store) == 1


def test_a_restart_goes_unnoticed_and_a_standby_is_an_outage(postgres, name):
    with PostgresServer() as server:
        store = open_backend(server.url)
        store.commit(spend())
        server.restart()
        assert store.commit(spend()).position == 2

        server.kill()
        (server.data / "standby.signal").touch()
        server.start()
        for call in (store.log_span, lambda: store.commit(spend()), open_backend(server.url).log_span):
            with pytest.raises(BackendUnavailable, match="standby"):
                call()
        either = f"postgresql://postgres@127.0.0.1:{server.port},127.0.0.1:{postgres.port}/postgres"
        assert open_backend(either, name).commit(spend()).applied

        with server.client() as client:
            client.execute("SELECT pg_promote(wait => false)")
        wait_until(lambda: try_commit(store))
        assert spent(store) == 3


@needs_pgbouncer
def test_a_pooler_that_comes_to_lead_to_a_standby_gives_no_stale_answer():
    with PostgresServer() as server, PgBouncer(server) as pooler:
        store = open_backend(pooler.url)
        store.commit(spend())
        with server.client(pooler.url) as client:
            for _ in range(3):  # Each of the pooler's connections.
                assert client.execute("SHOW enable_seqscan").fetchone() == ("on",)
        server.kill()
        (server.data / "standby.signal").touch()
        server.start()
        with pytest.raises(BackendUnavailable, match="standby"):
            store.commit(Batch("w", 1))


def test_a_full_disk_refuses_batches_whole_and_trimming_makes_room():
    with PostgresServer("autovacuum = off", max_file_bytes=1_100_000) as server:
        store = open_backend(server.url)

        def fill():
            return try_commit(
                store, Batch(uuid.uuid4().hex, 1, adds={"spent": 100}, entries=[bytes(400)] * 100)
            )

        assert any(fill() is None for _ in range(100))
        written = spent(store)
        assert written > 2000  # More than one step of the trim.
        store.trim_log(written + 1)
        assert fill().position == written + 100
        with server.client() as client:
            assert client.execute("SELECT count(*) FROM tealtiger.log").fetchone() == (100,)


def test_many_threads_and_backends_share_four_connections(postgres, name):
    url = f"{postgres.url}?application_name={name}"
    stores = [open_backend(url, f"{name}{number}") for number in range(120)]
    with ThreadPoolExecutor(len(stores)) as threads:
        assert all(threads.map(lambda store: store.commit(spend()).applied, stores * 3))
    assert 1 <= len(connections(postgres, name)) <= 4
    del stores
    wait_until(lambda: not connections(postgres, name))


def test_threads_take_turns_when_the_server_has_one_connection_for_them(postgres, store, name):
    with postgres.client() as client:
        client.execute("CREATE ROLE lone LOGIN PASSWORD 'x' CONNECTION LIMIT 1")
        client.execute("GRANT pg_read_all_data, pg_write_all_data TO lone")
    limited = open_backend(postgres.url.replace("postgres@", "lone:x@"), name)
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda _: limited.commit(spend()).applied, range(80)))


def test_a_child_leaves_its_parents_connection_open(postgres, store, name):
    before = connections(postgres, name)

    def use_and_close():
        assert store.commit(spend()).applied
        store.close()

    assert succeeded(start_child(use_and_close))
    assert spent(store) == 1
    assert before[0] in connections(postgres, name)


def test_an_interrupt_at_any_moment_leaves_the_backend_usable(postgres_url, name):
    def interrupt_often():
        store, delays = open_backend(f"{postgres_url}?pool_size=1", name), random.Random(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for count in range(1, 201):
            batch = spend()
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delays.uniform(1e-6, 5e-4))
                try:
                    store.commit(batch)
                finally:
                    signal.setitimer(signal.ITIMER_REAL, 0)
            # From another thread, which a permit that the first had kept would stop.
            other = threading.Thread(target=store.commit, args=[batch])
            other.start()
            other.join()
            assert spent(store) == count

    assert succeeded(start_child(interrupt_often))


def test_the_rows_that_every_commit_changes_do_not_bloat_their_tables(postgres):
    url = postgres.new_database()
    store = open_backend(url)
    for sequence in range(1, 1501):
        store.commit(Batch("w", sequence, writes={("a", "b"): b"value"}, adds={"n": 1}, entries=[b"e"]))
    with postgres.client(url) as client:
        for table in ("spans", "writers", "counters", "records"):
            assert client.execute(f"SELECT pg_relation_size('tealtiger.{table}')").fetchone()[0] <= 2 * 8192


def test_names_longer_than_an_index_entry_stay_apart_and_in_order(store):
    start = random.Random(0).randbytes(3000).hex()
    keys = sorted([*(start + end for end in "abcdefgh"), *(start[:size] for size in range(1019, 1026)), "z"])
    batch = Batch(start, 1, writes={("t", key): b"" for key in keys}, adds=dict.fromkeys(keys, 1))
    assert store.commit(batch).counters == batch.adds and store.commit(batch).repeat
    assert store.get([("t", key) for key in keys]) == [Record(b"", batch.version)] * len(keys)
    for index, key in enumerate(keys):
        assert [found for found, _ in store.scan("t", key, 2)] == keys[index + 1 : index + 3]
