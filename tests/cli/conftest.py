import pytest

from tealtiger_backends.sqlite import SQLiteBackend
from tests.cli.support import REFER_PAYMENTS
from tests.support.core import guard_with


@pytest.fixture
def guard(shared_url, monkeypatch):
    """A guard on each shared store in turn, which the command finds through the environment."""
    monkeypatch.setenv("TEALTIGER_BACKEND", shared_url)
    with guard_with(REFER_PAYMENTS) as guard:
        yield guard


@pytest.fixture
def local_guard(tmp_path, monkeypatch):
    """For what does not depend on the kind of store."""
    monkeypatch.setenv("TEALTIGER_BACKEND", f"sqlite:///{tmp_path}/store.db?synchronous=normal")
    with guard_with(REFER_PAYMENTS) as guard:
        yield guard


@pytest.fixture
def entries_read(monkeypatch):
    """Grows by each entry that is read from a SQLite log."""
    read, read_log = [], SQLiteBackend.read_log

    def counting(backend, start, limit):
        page = read_log(backend, start, limit)
        read.extend(page)
        return page

    monkeypatch.setattr(SQLiteBackend, "read_log", counting)
    return read
