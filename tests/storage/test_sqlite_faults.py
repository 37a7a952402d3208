"""What can go wrong with a SQLite store that is in use."""

import asyncio
import os
import resource
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tealtiger.storage import BackendUnavailable, Batch, open_backend
from tealtiger_backends.sqlite import file
from tealtiger_backends.sqlite.namespace import Namespace
from tests.storage.helpers import FORK, KEY, gives_up_in_time, spend, spent, start_child, succeeded
from tests.support.redis_groups import wait_until

URL = "sqlite:///store.db"


@pytest.fixture
def store():
    with closing(open_backend(URL)) as store:
        store.commit(spend())
        yield store


@pytest.fixture
def lock_holder(store):
    with closing(sqlite3.connect("store.db", isolation_level=None, check_same_thread=False)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        yield holder


def test_a_brief_lock_is_waited_out(store, lock_holder):
    threading.Timer(0.2, lock_holder.rollback).start()
    assert store.commit(spend()).applied


def test_a_long_lock_fails_every_writer_in_time_and_holds_up_no_reader(store, lock_holder):
    def write():
        with gives_up_in_time("stayed locked"):
            store.commit(spend())

    with ThreadPoolExecutor(8) as threads:
        writers = [threads.submit(write) for _ in range(8)]
        time.sleep(0.1)
        assert store.commit(Batch("w", 1, adds={"spent": 0})).counters == {"spent": 1}
        assert spent(open_backend(URL)) == 1
        assert not any(writer.done() for writer in writers)
    assert [writer.exception() for writer in writers] == [None] * 8
    lock_holder.rollback()
    assert store.commit(spend()).counters == {"spent": 2}


def test_threads_that_wait_for_a_lock_do_not_each_keep_trying_it(store, lock_holder, monkeypatch):
    monkeypatch.setattr(file, "PATIENCE", 1)
    statements = []
    store._file.run(lambda db: db.set_trace_callback(statements.append))

    with ThreadPoolExecutor(20) as threads:
        writers = [threads.submit(store.commit, spend()) for _ in range(20)]
    assert all(isinstance(writer.exception(), BackendUnavailable) for writer in writers)
    # One thread alone tries about 500 times in that second.
    assert 20 <= statements.count(file.WRITE) < 1500


def test_a_thread_waits_its_turn_for_as_long_as_the_others_get_through(store, monkeypatch):
    monkeypatch.setattr(file, "PATIENCE", 1)
    commit = Namespace.commit
    monkeypatch.setattr(Namespace, "commit", lambda *arguments: time.sleep(0.04) or commit(*arguments))

    with ThreadPoolExecutor(40) as threads:
        assert all(threads.map(lambda _: store.commit(spend()).applied, range(40)))
    assert spent(store) == 41


def test_reads_that_get_through_keep_no_writer_waiting(store, lock_holder, monkeypatch):
    monkeypatch.setattr(file, "PATIENCE", 0.2)
    with ThreadPoolExecutor(1) as threads:
        writer = threads.submit(store.commit, spend())
        try:
            wait_until(lambda: spent(store) and writer.done())
        finally:
            lock_holder.rollback()
    assert isinstance(writer.exception(), BackendUnavailable)


def test_a_full_disk_fails_whole_batches_until_there_is_room(store):
    def fill_the_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, unlimited[1]))
        applied = 1
        with pytest.raises(BackendUnavailable, match="disk"):
            for _ in range(1000):
                applied += store.commit(batch := spend()).applied
        assert spent(store) == applied
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        assert store.commit(batch).applied
        assert spent(store) == applied + 1

    assert succeeded(start_child(fill_the_disk))


def test_a_namespace_whose_first_write_failed_does_not_take_over_another(store):
    unlucky = open_backend(URL, "unlucky")
    unlucky._file.run(lambda db: db.execute("PRAGMA max_page_count = 40"))
    with gives_up_in_time("disk is full"):
        unlucky.commit(Batch("w", 1, writes={KEY: bytes(1_000_000)}))
    open_backend(URL, "next").commit(spend())
    assert spent(unlucky) == 0


def test_a_commit_sees_what_changed_since_the_last_one(store):
    def batch(sequence, version):
        return Batch("w", sequence, {KEY: version}, {KEY: b"new"}, {"spent": 1}, entries=[b"entry"])

    assert store.commit(batch(1, store.get([KEY])[0].version)).applied
    with closing(open_backend(URL)) as other:
        assert other.commit(batch(2, "w.1")).applied
    assert store.commit(batch(2, "w.1")).repeat
    assert store.commit(batch(3, "w.1")).stale[KEY].version == "w.2"
    answer = store.commit(batch(3, "w.2"))
    assert (answer.counters, answer.position) == ({"spent": 4}, 4)


def test_a_commit_that_was_rolled_back_is_not_remembered(store, monkeypatch):
    def no_room(db):
        raise BackendUnavailable("The disk is full.")

    batch = spend()
    with monkeypatch.context() as patch, gives_up_in_time("disk is full"):
        patch.setattr(store._file, "reserve_growth", no_room)
        store.commit(batch)
    answer = store.commit(batch)
    assert (answer.repeat, answer.counters, answer.position) == (False, {"spent": 2}, 2)


def test_damage_under_a_running_store_is_an_outage_that_names_the_cause(store):
    store.close()
    with open("store.db", "r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * 40_000)
    with gives_up_in_time("malformed"):
        store.commit(spend())


@pytest.mark.parametrize("name", ["store.db", "store.db-wal", "store.db-shm"])
@pytest.mark.parametrize("replaced", [False, True])
def test_a_file_that_is_taken_away_stops_the_store_until_it_is_back(store, name, replaced):
    os.rename(name, "elsewhere")
    if replaced:
        Path(name).touch()
    time.sleep(0 if name == "store.db" else 0.02)
    for call in (lambda: store.commit(spend()), store.log_span):
        with gives_up_in_time(f"{name} was deleted or replaced"):
            call()
    os.rename("elsewhere", name)
    assert store.commit(spend()).counters == {"spent": 2}


@pytest.mark.parametrize("following", [False, True])
async def test_a_childs_writes_survive_its_parent_closing_the_store(store, following):
    """With an inherited connection the child would hold no lock, and the parent would delete its WAL."""
    if following:
        await asyncio.to_thread(store.read_log, 1, 1)
    open_backend(URL).log_span()  # Dropped without a close.
    wrote, closed = FORK.Event(), FORK.Event()

    def write_on_both_sides_of_the_close():
        store.commit(spend())
        wrote.set()
        closed.wait(30)
        store.commit(spend())

    child = start_child(write_on_both_sides_of_the_close)
    assert await asyncio.to_thread(wrote.wait, 30)
    assert spent(store) == 2
    if following:
        assert await asyncio.to_thread(store.read_log, 2, 1) == [(2, b"entry")]
    store.close()
    closed.set()
    assert succeeded(child)
    assert spent(open_backend(URL)) == 3


def test_writers_killed_in_mid_commit_leave_no_half_batch_and_no_lock(store):
    def write_for_ever():
        while True:
            store.commit(spend())

    for _ in range(10):
        enough = spent(store) + 5
        child = start_child(write_for_ever)
        wait_until(lambda enough=enough: store.log_span().stop > enough)
        child.kill()
        child.join()
        assert store.commit(spend()).counters == {"spent": spent(store)}
