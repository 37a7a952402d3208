"""Opening a SQLite store, and what its files hold."""

import os
import random
import re
import sqlite3
import stat
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from tealtiger.storage import BackendMisconfigured, Batch, open_backend
from tealtiger_backends.sqlite import SQLiteBackend
from tests.storage.helpers import FORK, KEY, gives_up_in_time, spend, spent, start_child, succeeded
from tests.support.redis_groups import wait_until

URL = "sqlite:///store.db"
FILE = Path("store.db")
SECRET = b"078-05-1120"


def sql(statement):
    with closing(sqlite3.connect(FILE, isolation_level=None)) as db:
        return db.execute(statement).fetchall()


def on_disk():
    """Read by another process, since closing a file would drop this one's locks on it."""
    files = [path for path in Path().glob("store.db*") if path.name != "store.db-reserve"]  # It is random.
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def test_the_files_are_private_and_in_wal_mode():
    store = open_backend(URL)
    store.commit(spend())
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path().iterdir()}
    assert modes == {f"store.db{side}": 0o600 for side in ("", "-wal", "-shm", "-reserve")}
    assert sql("PRAGMA journal_mode") == [("wal",)]


@pytest.mark.parametrize(
    ("options", "level"), [("", 2), ("?synchronous=normal", 1), ("?Synchronous=FULL", 2)]
)
def test_commits_are_durable_unless_the_url_asks_for_less(options, level):
    store = open_backend(URL + options)
    assert store._file.run(lambda db: db.execute("PRAGMA synchronous").fetchone()) == (level,)


def test_a_relative_path_is_fixed_at_construction(tmp_path, monkeypatch):
    store = open_backend("sqlite:///my%20%3F%23 é.db")
    store.close()
    monkeypatch.chdir(tempfile.gettempdir())
    store.commit(spend())
    assert (tmp_path / "my ?# é.db").exists()
    assert spent(open_backend(f"sqlite:///{tmp_path}/my %3F# é.db", create=False)) == 1


def test_without_create_nothing_is_created():
    with pytest.raises(BackendMisconfigured, match=r"no store at .*store\.db"):
        open_backend(URL, create=False)
    assert not list(Path().iterdir())
    FILE.touch()
    with pytest.raises(BackendMisconfigured, match="empty"):
        open_backend(URL, create=False)
    assert on_disk() == b""


@pytest.mark.parametrize(("path", "problem"), [("missing/store.db", "No such file"), (".", "not a file")])
def test_a_path_that_cannot_hold_a_store_is_named(path, problem):
    with pytest.raises(BackendMisconfigured, match=problem):
        open_backend(f"sqlite:///{path}")


def test_checks_and_reads_write_nothing():
    store = open_backend(URL)
    store.commit(spend())
    with closing(sqlite3.connect(FILE)) as watcher:
        before = watcher.execute("PRAGMA data_version").fetchone()
        assert store.commit(Batch("w", 1, adds={"unseen": 0}, limits={"unseen": 5})).applied
        assert not store.commit(spend(limits={"spent": 1})).applied
        assert open_backend(URL, "mistyped").counters(["spent"]) == [0]
        assert watcher.execute("PRAGMA data_version").fetchone() == before
    store.commit(Batch("w", 2, adds={"unseen": 0}, entries=[b"e"]))
    assert sql("SELECT name FROM counters") == [(b"spent",)]


def other_application():
    sql("CREATE TABLE records (important)")


def newer_layout():
    open_backend(URL).close()
    sql("PRAGMA user_version = 3")


def corrupt_store():
    open_backend(URL).close()
    FILE.write_bytes(FILE.read_bytes()[:100] + b"\xff" * 40_000)


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (other_application, "another application's database"),
        (newer_layout, "layout 3, newer"),
        (corrupt_store, "malformed"),
        (lambda: FILE.write_text("Dear diary,\n" * 100), "not a database"),
        (lambda: FILE.write_text("\n"), "not a database"),
    ],
)
def test_a_file_that_we_cannot_use_is_refused_and_left_alone(make, problem):
    make()
    before = on_disk()
    with pytest.raises(BackendMisconfigured, match=problem):
        open_backend(URL)
    assert on_disk() == before


def test_a_read_only_file_is_refused_for_writing_but_can_be_read():
    def as_an_ordinary_user():
        if os.geteuid() == 0:  # File modes mean nothing to root.
            os.setuid(65534)
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            with closing(SQLiteBackend(URL)) as store:
                store.commit(spend())
            FILE.chmod(0o400)
            with pytest.raises(BackendMisconfigured, match="read-only"):
                SQLiteBackend(URL)
            reader = SQLiteBackend(URL, create=False)
            with gives_up_in_time("readonly"):
                reader.commit(spend())
            assert spent(reader) == 1

    assert succeeded(start_child(as_an_ordinary_user))


def test_many_processes_open_a_new_file_together():
    together = FORK.Barrier(8)

    def open_each_file():
        for number in range(10):
            together.wait(30)
            assert SQLiteBackend(f"sqlite:///{number}.db").commit(spend()).applied

    assert succeeded(*[start_child(open_each_file) for _ in range(8)])
    assert [spent(SQLiteBackend(f"sqlite:///{number}.db")) for number in range(10)] == [8] * 10


@pytest.mark.parametrize("replacement", [None, b"redacted"])
@pytest.mark.parametrize("copies", [1, 50_000])
def test_an_erased_value_leaves_the_files(replacement, copies):
    store = open_backend(URL)
    store.commit(Batch("w", 1, writes={KEY: SECRET * copies}))
    assert SECRET in on_disk()
    store.commit(Batch("w", 2, writes={KEY: replacement}, erase=True))
    assert SECRET not in on_disk()


def test_no_copy_is_left_behind_when_records_have_moved_between_pages():
    store, rng = open_backend(f"{URL}?synchronous=normal"), random.Random(1)
    live = []
    for number in range(1, 5000):
        live.append(number)
        writes = {
            ("things", str(n)): b"<%d>" % n * rng.choice([1, 5, 20, 60, 400])
            for n in (number, rng.choice(live))
        }
        if rng.random() < 0.5:
            writes["things", str(live.pop(rng.randrange(len(live))))] = None
        store.commit(Batch("w", number, writes=writes))
    store.commit(Batch("w", 5000, writes={("things", str(n)): None for n in live[::2]}, erase=True))
    assert {int(number) for number in re.findall(rb"<(\d+)>", on_disk())} == set(live[1::2])


def test_an_active_reader_delays_an_erasure_but_not_its_commit():
    store = open_backend(URL)
    store.commit(Batch("w", 1, writes={KEY: SECRET}))
    with closing(sqlite3.connect(FILE, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM records").fetchall()
        started = time.monotonic()
        assert store.commit(Batch("w", 2, writes={KEY: None}, erase=True)).applied
        assert time.monotonic() - started < 2
        assert SECRET in on_disk()
        reader.execute("COMMIT")
        wait_until(lambda: SECRET not in on_disk(), 10)


@pytest.mark.parametrize("reader_lets_go", [True, False])
def test_an_exit_waits_a_moment_for_an_erasure_but_no_longer(reader_lets_go):
    open_backend(URL).commit(Batch("w", 1, writes={KEY: SECRET}))
    reading, erased = FORK.Event(), FORK.Event()

    def erase_and_exit():
        reading.wait(30)
        SQLiteBackend(URL).commit(Batch("w", 2, writes={KEY: None}, erase=True))
        erased.set()

    child = start_child(erase_and_exit)
    with closing(sqlite3.connect(FILE, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM records").fetchall()
        reading.set()
        erased.wait(30)
        if reader_lets_go:
            reader.execute("COMMIT")
        assert succeeded(child)
        assert (SECRET in on_disk()) is not reader_lets_go


def test_trimmed_entries_are_deleted_and_not_just_hidden():
    store = open_backend(URL)
    store.commit(Batch("w", 1, entries=[b"e"] * 5000))
    store.trim_log(4991)
    assert sql("SELECT count(*) FROM log") == [(10,)]
