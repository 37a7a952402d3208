"""Forks and exits, on each backend."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from tealtiger.storage import open_backend
from tests.storage.helpers import spend, spent, start_child, succeeded

CARELESS_PROGRAM = """
import asyncio, atexit, sys
from tealtiger.storage import Batch, open_backend

store = open_backend(*sys.argv[1:])
store.commit(Batch("w", 1, adds={"spent": 1}, entries=[b"e"]))
asyncio.new_event_loop().run_until_complete(asyncio.to_thread(store.read_log, 1, 1))
atexit.register(store.commit, Batch("w", 2, adds={"spent": 1}, entries=[b"e"]))
atexit.register(store.close)
"""


def test_a_fork_while_other_threads_commit_harms_neither_side(store_url, tmp_path):
    store, stop = open_backend(store_url, str(tmp_path)), threading.Event()

    def keep_committing():
        count = 0
        while not stop.wait(0.0001):
            count += store.commit(spend()).applied
        return count

    def commit_in_child():
        answer = store.commit(spend())
        assert answer.counters == {"spent": answer.position}

    with ThreadPoolExecutor(3) as threads:
        busy = [threads.submit(keep_committing) for _ in range(3)]
        children_succeeded = succeeded(*[start_child(commit_in_child) for _ in range(10)])
        stop.set()
    assert children_succeeded
    assert spent(store) == sum(thread.result() for thread in busy) + (0 if store.in_process else 10)


def test_a_program_that_cleans_up_nothing_exits_with_nothing_lost(shared_url, tmp_path):
    command = [sys.executable, "-c", CARELESS_PROGRAM, shared_url, str(tmp_path)]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (finished.returncode, finished.stderr) == (0, "")
    assert spent(open_backend(shared_url, str(tmp_path))) == 2
