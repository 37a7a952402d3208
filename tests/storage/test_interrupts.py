"""Ctrl-C at each point of a call where Python can run a signal handler."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count

import pytest

from tealtiger.storage import BackendUnavailable, Batch, open_backend
from tests.storage.helpers import spend, spent, start_child, succeeded
from tests.support.interrupts import interrupted


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request, tmp_path):
    urls = {"memory": "memory://", "sqlite": "sqlite:///store.db?synchronous=normal"}
    url = urls.get(request.param) or request.getfixturevalue("redis_url")
    with closing(open_backend(url, str(tmp_path))) as store:
        yield store


def can_run_a_handler(_frame, event):
    return event in ("call", "c_return")


def numbered(number):
    writes = {("things", f"{number:05}"): b"value", ("things", f"{number - 1:05}"): None}
    return Batch("w", number, writes=writes, adds={"spent": 1}, entries=[b"entry"], erase=True)


CALLS = {
    "commit": lambda store, batch: store.commit(batch),
    "scan": lambda store, _: store.scan("things"),
    "trim": lambda store, _: store.trim_log(1),
    "reconnect": lambda store, _: (store.close(), store.read_log(1, 5)),
}


@pytest.mark.parametrize("call", CALLS)
def test_an_interrupt_at_any_point_leaves_the_store_whole_and_free(store, call):
    def check(batch):
        applied = spent(store)
        assert [key for key, _ in store.scan("things")] == [f"{applied:05}"]
        assert store.commit(batch).counters == {"spent": batch.sequence}

    store.commit(numbered(1))
    with ThreadPoolExecutor(1) as other_thread:
        for point in count():
            batch = numbered(point + 2)
            # It is kept during the check, as a debugger would keep it and all its frames.
            interrupt = interrupted(lambda batch=batch: CALLS[call](store, batch), point, can_run_a_handler)
            other_thread.submit(check, batch).result(20)
            if interrupt is None:
                break
    assert point > 3


def test_a_storm_of_real_signals_leaves_the_store_whole_and_free(store):
    def endure():
        armed, interrupts = False, 0

        def interrupt(*_):
            if armed:
                raise SystemExit

        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 0.0003, 0.0003)
        while interrupts < 300:
            batch = spend()
            try:
                armed = True
                store.commit(batch)
                armed = False
            except SystemExit:
                armed, interrupts = False, interrupts + 1
                assert store.commit(batch).applied
        signal.setitimer(signal.ITIMER_REAL, 0)
        with ThreadPoolExecutor(1) as other_thread:
            assert other_thread.submit(spent, store).result() >= 300
            other_thread.submit(store.close).result()

    assert succeeded(start_child(endure))


def test_a_signal_handler_can_close_a_sqlite_store_in_the_middle_of_a_call():
    store = open_backend("sqlite:///store.db")

    def handler(db):
        with pytest.raises(BackendUnavailable, match="signal handler"):
            store.commit(spend())
        store.close()

    with suppress(BackendUnavailable):
        store._file.run(handler)
    assert store.commit(spend()).counters == {"spent": 1}
