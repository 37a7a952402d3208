import time
from typing import Any

import pytest

from tealtiger.storage import ABSENT, Backend, Batch, Record
from tealtiger.storage.conformance.base import StoreTests, commit

KEY, GONE = ("things", "one"), ("things", "gone")
CHANGES: dict[str, Any] = {"writes": {KEY: b"1", GONE: None}, "adds": {"n": 1}, "entries": [b"e"]}
REASONS_TO_REFUSE = [{"expect": {KEY: "wrong.1"}}, {"limits": {"n": 0}}]


def contents(store: Backend) -> object:
    return store.scan("things"), store.counters(["n"]), store.read_log(1, 10), store.log_span().stop


class BatchTests(StoreTests):
    @pytest.mark.parametrize("reason", REASONS_TO_REFUSE)
    def test_a_refused_batch_changes_nothing(self, store: Backend, reason: dict[str, Any]) -> None:
        commit(store, writes={GONE: b"here"})
        before = contents(store)
        answer = commit(store, **CHANGES, **reason)
        assert (answer.applied, answer.repeat, answer.counters) == (False, False, {"n": 0})
        assert contents(store) == before

    @pytest.mark.parametrize("reason", REASONS_TO_REFUSE)
    def test_a_refused_batch_is_not_remembered(self, store: Backend, reason: dict[str, Any]) -> None:
        store.commit(Batch("w", 1, **CHANGES, **reason))
        answer = store.commit(Batch("w", 1, **CHANGES))
        assert (answer.applied, answer.repeat, answer.position) == (True, False, 1)

    def test_a_repeat_succeeds_and_counts_once(self, store: Backend) -> None:
        batch = Batch("w", 1, expect={KEY: ABSENT}, limits={"n": 1}, **CHANGES)
        assert not store.commit(batch).repeat
        commit(store, adds={"n": 10}, entries=[b"later"])
        before = contents(store)
        answer = store.commit(batch)
        assert (answer.applied, answer.repeat, answer.position, answer.counters) == (True, True, 1, {"n": 11})
        assert contents(store) == before

    @pytest.mark.parametrize("change", CHANGES)
    def test_a_batch_that_was_overtaken_is_a_repeat(self, store: Backend, change: str) -> None:
        store.commit(Batch("w", 10, **{change: CHANGES[change]}))
        before = contents(store)
        assert store.commit(Batch("w", 9, **CHANGES)).repeat
        assert store.commit(Batch("w", 10)).repeat
        assert contents(store) == before
        assert not store.commit(Batch("w", 11, **CHANGES)).repeat
        assert not store.commit(Batch("other", 1, **CHANGES)).repeat

    def test_a_writer_that_the_store_has_lost_is_refused(self, store: Backend) -> None:
        store.commit(Batch("w", 9, entries=[b"kept"]))
        before = contents(store)
        for batch in (Batch("w", 11, after=10, **CHANGES), Batch("unknown", 2, after=1)):
            answer = store.commit(batch)
            assert (answer.applied, answer.forgotten) == (False, True)
        assert contents(store) == before
        assert store.commit(Batch("w", 11, after=9, **CHANGES)).applied

    def test_retired_writers_are_forgotten_and_what_they_wrote_stays(self, store: Backend) -> None:
        for writer in ("gone", "gone too", "kept"):
            store.commit(Batch(writer, 1, **CHANGES))
        before = contents(store)
        retiring = Batch("w", 1, retire=["gone", "gone too", "unknown"])
        assert store.commit(retiring).applied and store.commit(retiring).repeat
        probes = [Batch(writer, 2, after=1) for writer in ("gone", "gone too", "kept")]
        assert [store.commit(probe).forgotten for probe in probes] == [True, True, False]
        assert contents(store) == before

    @pytest.mark.parametrize("reason", REASONS_TO_REFUSE)
    def test_a_refused_batch_retires_nobody(self, store: Backend, reason: dict[str, Any]) -> None:
        store.commit(Batch("kept", 1, entries=[b"e"]))
        assert not commit(store, retire=["kept"], **CHANGES, **reason).applied
        assert store.commit(Batch("kept", 1)).repeat

    def test_a_batch_that_only_checks_is_checked_each_time(self, store: Backend) -> None:
        check = Batch("w", 1, expect={KEY: ABSENT}, adds={"n": 0})
        assert store.commit(check).applied
        commit(store, writes={KEY: b"1"})
        assert not store.commit(check).applied

    def test_a_commit_leaves_its_batch_alone(self, store: Backend) -> None:
        batch = Batch("w", 1, writes={KEY: b"1"}, adds={"n": 1}, entries=[b"e"], replicate=True)
        commit(store, adds={"n": 5})
        store.commit(batch)
        assert batch == Batch("w", 1, writes={KEY: b"1"}, adds={"n": 1}, entries=[b"e"], replicate=True)
        batch.entries.clear()
        assert store.read_log(1, 10) == [(1, b"e")]

    def test_a_batch_may_be_wide(self, store: Backend) -> None:
        names = [str(number) for number in range(10_000)]
        keys = [("things", name) for name in names]
        batch = Batch("w", 1, dict.fromkeys(keys, ABSENT), dict.fromkeys(keys, b"v"), dict.fromkeys(names, 1))
        assert store.commit(batch).applied
        assert store.get(keys).count(Record(b"v", "w.1")) == sum(store.counters(names)) == len(names)

    def test_every_answer_tells_the_time(self, store: Backend) -> None:
        batches = [
            Batch("w", 1, **CHANGES),
            Batch("w", 1),
            Batch("w", 2, expect={KEY: ABSENT}),
            Batch("w", 3),
        ]
        for batch in batches:
            assert store.commit(batch).now_ms == pytest.approx(time.time() * 1000, abs=60_000)
