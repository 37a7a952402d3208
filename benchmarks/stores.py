"""Decisions on a shared store.

The same policies; wall time. A bare operation adds to a counter and appends an entry: one script call
through redis-py or one prepared function call through psycopg, on loopback, or one SQLite transaction with
WAL and `synchronous=FULL`. PostgreSQL has `fsync` on. A proxy counts the round trips.
"""

from contextlib import contextmanager
from unittest.mock import patch

from benchmarks import actions, bare
from benchmarks.figures import Figure, within
from benchmarks.inputs import usual_guard
from benchmarks.timing import WALL, best_times
from tests.support.proxy import LossyProxy

DECISION_WITHIN = {"SQLite": 1.3, "Redis": 1.3, "PostgreSQL": 1.5}
COUNTED = 100


def measure(run):
    with bare.shared_stores() as urls, bare.postgres_store() as postgres:
        for store, url in (urls | postgres).items():
            yield from times(run, store, url)
            yield from counts(store, url)
        yield from bare.notes(urls)
        yield from [] if postgres else [bare.NO_POSTGRES]


def times(run, store, url):
    calls = run.count(50)
    with usual_guard(backend=url) as guard:
        operations = [actions.decision(guard), actions.model_call(guard), bare.operation(url)]
        jobs = [repeated(operation, calls) for operation in operations]
        decision, model_call, baseline = best_times(jobs, run.count(60), WALL, per=calls)
    yield Figure(f"{store}: a decision", decision, baseline, within(DECISION_WITHIN[store]))
    yield Figure(f"{store}: a model call held and settled, beside two operations", model_call, 2 * baseline)


def counts(store, url):
    trips = "transactions" if store == "SQLite" else "round trips"
    for what, operation, least in (("decision", actions.decision, 1), ("model call", actions.model_call, 2)):
        yield Figure(
            f"{store}: {trips} a {what}", round_trips(url, operation), least, within(1), "{:g}".format
        )


def repeated(operation, count):
    return lambda: [operation() for _ in range(count)]


def round_trips(url, make_operation):
    with counting_guard(url) as (guard, count):
        operation = make_operation(guard)
        operation()
        before = count()
        repeated(operation, COUNTED)()
        return (count() - before) / COUNTED


@contextmanager
def counting_guard(url):
    """A guard, and a function that gives its round trips so far. On SQLite those are transactions."""
    if url.startswith("sqlite"):
        with usual_guard(backend=url) as guard:
            file = guard.store.backend._file
            with patch.object(file, "run", wraps=file.run) as transaction:
                yield guard, lambda: len(transaction.call_args_list)
    else:
        with LossyProxy.before(url) as proxy, usual_guard(backend=proxy.url) as guard:
            yield guard, lambda: proxy.script_calls
