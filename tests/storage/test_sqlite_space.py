"""How a SQLite store uses its disk: layouts, checkpoints, reuse, and a disk that is full."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tealtiger.storage import BackendUnavailable, Batch, open_backend
from tealtiger_backends.sqlite import file
from tests.formats.write_stores import FOLDER, NAMESPACE
from tests.storage.helpers import FORK, KEY, spend, start_child, succeeded
from tests.storage.test_sqlite_files import FILE, on_disk, sql

URL = "sqlite:///store.db?synchronous=normal"


def contents(store):
    tables = ("namespace", "agents", "referrals", "entries")
    return [store.scan(table) for table in tables], store.read_log(1, 10)


@pytest.fixture
def layout_1():
    shutil.copyfile(FOLDER.with_name("version_1") / "store.sqlite", FILE)


def test_a_look_at_layout_1_changes_nothing(layout_1):
    before = on_disk()
    with closing(open_backend(URL, NAMESPACE, create=False)) as store:
        assert all(contents(store)[0]) and store.log_span() and store.commit(Batch("w", 1)).applied
    assert on_disk() == before and os.listdir() == ["store.db"]


def test_many_processes_upgrade_layout_1_together_and_lose_nothing(layout_1):
    onlooker, together = open_backend(URL, NAMESPACE, create=False), FORK.Barrier(4)
    before, span = contents(onlooker), onlooker.log_span()

    def write():
        store = open_backend(URL, NAMESPACE)
        together.wait(30)
        assert all(store.commit(spend()).applied for _ in range(50))

    assert succeeded(*[start_child(write) for _ in range(4)])
    assert contents(onlooker) == before and sql("PRAGMA user_version") == [(2,)]
    assert [position for position, _ in onlooker.read_log(1, 999)] == list(range(span.start, span.stop + 200))


def test_a_value_from_layout_1_is_erased(layout_1):
    store = open_backend(URL, NAMESPACE)
    records = store.scan("referrals")
    assert all(record.value in on_disk() for _, record in records)
    store.commit(Batch("w", 1, writes={("referrals", key): b"{}" for key, _ in records}, erase=True))
    assert not any(record.value in on_disk() for _, record in records)


def test_a_running_process_of_layout_1_reads_on_and_is_told_to_upgrade_when_it_writes(layout_1):
    with closing(sqlite3.connect(FILE)) as old:
        read = "SELECT value FROM records WHERE tbl = 'things'"
        assert old.execute(read).fetchall() == []
        open_backend(URL, NAMESPACE).commit(spend())
        assert old.execute(read).fetchall() == [(b"value",)]
        for write in ("REPLACE INTO records VALUES (1, 't', 'k', 'v', '', '')", "DELETE FROM records"):
            with pytest.raises(sqlite3.Error, match="Upgrade ag2-tealtiger"):
                old.execute(write)


def test_small_records_are_cheap_and_freed_space_is_used_again():
    store, sizes = open_backend(URL), []
    for round_ in range(1, 5):
        keys = [("things", os.urandom(8).hex()) for _ in range(2000)]
        entries = [os.urandom(20) for _ in keys]
        store.commit(Batch("w", 2 * round_, writes=dict.fromkeys(keys, b"v" * 60), entries=entries))
        store.commit(Batch("w", 2 * round_ + 1, writes=dict.fromkeys(keys)))
        store.trim_log(10**6)
        store.close()
        sizes.append(FILE.stat().st_size)
    assert sizes[-1] < 1.2 * sizes[0] < 2000 * 250


def test_a_writer_that_retires_itself_leaves_no_row():
    """The outage file writes each of its batches so."""
    assert open_backend(URL).commit(Batch("w", 1, retire=["w"], entries=[b"e"])).position == 1
    assert sql("SELECT * FROM writers") == []


def test_a_trim_inside_a_pack_removes_just_its_entries_and_a_damaged_pack_is_a_gap():
    store = open_backend(URL)
    entries = [os.urandom(100) for _ in range(300)]  # They do not compress, so they can be searched for.
    store.commit(Batch("w", 1, entries=entries))
    store.trim_log(100)
    store.close()
    assert store.read_log(1, 300) == list(enumerate(entries, 1))[99:]
    assert not any(entry in on_disk() for entry in entries[:99])
    sql("UPDATE packs SET entries = x'00' WHERE id = (SELECT min(id) FROM packs)")
    assert store.read_log(1, 1) == [(129, entries[128])]


def test_no_checkpoint_runs_while_another_connection_could_commit(monkeypatch):
    """That is the trigger of the WAL-reset bug, in SQLite before 3.51.3."""
    could_commit, connect = [], sqlite3.connect

    def on_statement(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(FILE, timeout=0)) as rival:
                could_commit.append(False)
                with suppress(sqlite3.OperationalError):
                    could_commit[-1] = bool(rival.execute("BEGIN IMMEDIATE"))

    def traced(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_trace_callback(on_statement)
        return db

    monkeypatch.setattr(sqlite3, "connect", traced)
    monkeypatch.setattr(file, "SIDE_FILE_INTERVAL", 0)
    store = open_backend(URL)
    store.commit(spend(erase=True))
    for number in range(1, 30):
        store.commit(Batch("w", number, writes={KEY: os.urandom(500_000)}))
        assert Path("store.db-wal").stat().st_size < file.WAL_BYTES + 1_100_000

    assert len(could_commit) > 2 and not any(could_commit)
    assert store._file.run(lambda db: db.execute("PRAGMA wal_autocheckpoint").fetchone()) == (0,)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=3m", "none", disk], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(disk):
    with suppress(OSError), open(disk / "filler", "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    assert shutil.disk_usage(disk).free == 0


def test_the_wal_does_not_keep_the_room_that_the_database_needs(small_disk):
    with closing(open_backend(f"sqlite:///{small_disk}/store.db")) as store:
        assert all(store.commit(spend()).applied for _ in range(1000))


@pytest.mark.parametrize("batches", [20, 10_000], ids=["by another file", "by the store"])
@pytest.mark.parametrize("writer", ["closes", "dies", "stays"])
def test_a_full_disk_can_be_read_and_trimmed_and_then_written(small_disk, batches, writer):
    url = f"sqlite:///{small_disk}/store.db"

    def batch(count):
        return Batch(os.urandom(8).hex(), 1, entries=[os.urandom(400) for _ in range(count)])

    def write():
        store = open_backend(url)
        with suppress(BackendUnavailable):
            for _ in range(batches):
                store.commit(batch(100))
        if writer == "closes":
            store.close()
        elif writer == "dies":
            os._exit(0)
        return store

    kept = write() if writer == "stays" else succeeded(start_child(write))
    for _ in range(2):
        fill(small_disk)
        with closing(open_backend(url, create=False)) as operator:
            span = operator.log_span()
            assert kept and len(operator.read_log(1, 10**6)) == len(span) >= 500
            operator.trim_log(span.stop - 10)
        with closing(open_backend(url)) as store:
            assert [store.commit(batch(10)).position for _ in range(50)][-1] == span.stop + 499
