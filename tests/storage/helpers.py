import multiprocessing
import time
import traceback
import uuid
from contextlib import contextmanager

import pytest

from tealtiger.storage import BackendUnavailable, Batch

FORK = multiprocessing.get_context("fork")
KEY = ("things", "one")


def spend(**options):
    """A batch that makes each kind of change."""
    return Batch(
        uuid.uuid4().hex, 1, writes={KEY: b"value"}, adds={"spent": 1}, entries=[b"entry"], **options
    )


def spent(store):
    """How many times `spend` has applied, by a counter and a log that must agree."""
    [count] = store.counters(["spent"])
    assert len(store.log_span()) == count
    return count


@contextmanager
def gives_up_in_time(match=None):
    started = time.monotonic()
    with pytest.raises(BackendUnavailable, match=match):
        yield
    assert time.monotonic() - started < 4


def start_child(work):
    child = FORK.Process(target=work, daemon=True)
    child.start()
    return child


def succeeded(*children):
    for child in children:
        child.join(60)
    return all(child.exitcode == 0 for child in children)


def everything_shown(error):
    return repr(error) + "".join(traceback.format_exception(error))


def try_commit(store, batch=None):
    """The store's answer, or None during an outage."""
    try:
        return store.commit(batch or spend())
    except BackendUnavailable:
        return None
