import multiprocessing
import sys
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from threading import Barrier
from typing import Any, TypeVar

from tealtiger.storage import ABSENT, Backend, Batch, Record
from tealtiger.storage.conformance.base import AWKWARD_NAMES, OpenStore, StoreTests, commit

T = TypeVar("T")

KEY = ("things", "one")
PROCESSES, RACERS = 4, 12


def race_threads(work: Callable[[], T], count: int, start: Any) -> list[T]:
    def racer(_: int) -> T:
        start.wait(60)
        return work()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)  # Otherwise each thread would finish within its first turn.
    try:
        with ThreadPoolExecutor(count) as threads:
            return list(threads.map(racer, range(count)))
    finally:
        sys.setswitchinterval(interval)


def race(store: Backend, work: Callable[[], T]) -> list[T]:
    """Start the work in many threads at once. For a shared store they are spread over forked processes."""
    if store.in_process or "fork" not in multiprocessing.get_all_start_methods():
        return race_threads(work, RACERS, Barrier(RACERS))
    fork = multiprocessing.get_context("fork")
    start, results = fork.Barrier(RACERS), fork.Queue()

    def child() -> None:
        try:
            results.put(race_threads(work, RACERS // PROCESSES, start))
        except Exception as error:
            results.put(repr(error))

    store.log_span()  # So that each child inherits a backend that has been used.
    children = [fork.Process(target=child, daemon=True) for _ in range(PROCESSES)]
    for process in children:
        process.start()
    outcomes = [results.get(timeout=120) for _ in children]
    for process in children:
        process.join()
    assert not [outcome for outcome in outcomes if isinstance(outcome, str)]
    return list(chain(*outcomes))


class SharingTests(StoreTests):
    def test_namespaces_share_nothing(self, open_namespace: OpenStore) -> None:
        stores = [open_namespace(name) for name in AWKWARD_NAMES]
        for number, store in enumerate(stores):
            mark = b"%d" % number
            batch = Batch("w", 1, {KEY: ABSENT}, {KEY: mark}, {"n": 1}, entries=[b"first", mark])
            answer = store.commit(batch)
            assert (answer.applied, answer.repeat, answer.position) == (True, False, 2)
        stores[1].trim_log(3)
        for number, store in enumerate(stores):
            mark = b"%d" % number
            assert (store.scan("things"), store.counters(["n"])) == ([("one", Record(mark, "w.1"))], [1])
            assert store.read_log(1, 10) == ([] if number == 1 else [(1, b"first"), (2, mark)])

    def test_a_store_outlives_its_backend_unless_it_is_in_process(self, open_namespace: OpenStore) -> None:
        first, early = open_namespace("same"), open_namespace("same")
        batch = Batch("w", 1, writes={KEY: b"1"}, adds={"n": 1}, entries=[b"e"])
        first.commit(batch)
        first.close()
        first.close()
        for later in (early, open_namespace("same")):
            assert later.commit(batch).repeat is not later.in_process
            assert later.get([KEY]) == [Record(b"1", "w.1")]
            assert (later.counters(["n"]), later.read_log(1, 10)) == ([1], [(1, b"e")])

    def test_racers_never_pass_a_limit(self, store: Backend) -> None:
        def spend() -> int:
            return sum(
                commit(store, adds={"n": 3}, limits={"n": 100}, entries=[b"e"]).applied for _ in range(10)
            )

        assert sum(race(store, spend)) == len(store.log_span()) == 33
        assert store.counters(["n"]) == [99]

    def test_one_racer_wins_each_record(self, store: Backend) -> None:
        keys = [("things", str(number)) for number in range(20)]

        def claim() -> list[tuple[str, str]]:
            return [key for key in keys if commit(store, expect={key: ABSENT}, writes={key: b""}).applied]

        assert sorted(chain(*race(store, claim))) == sorted(keys)

    def test_a_batch_that_racers_all_send_applies_once(self, store: Backend) -> None:
        def send() -> int:
            return sum(not store.commit(Batch("w", number, adds={"n": 1})).repeat for number in range(1, 21))

        assert sum(race(store, send)) == 20
        assert store.counters(["n"]) == [20]

    def test_racers_get_their_own_positions_and_see_no_half_batch(self, store: Backend) -> None:
        def append() -> list[tuple[int, bytes]]:
            written = []
            for _ in range(10):
                mark = uuid.uuid4().bytes
                position = commit(store, adds={"a": 1, "b": -1}, entries=[mark, mark]).position
                written += [(position - 1, mark), (position, mark)]
                assert sum(store.counters(["a", "b"])) == 0
            return written

        assert sorted(chain(*race(store, append))) == store.read_log(1, 1000)
        assert store.log_span() == range(1, RACERS * 20 + 1)
