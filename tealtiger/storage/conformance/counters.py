import pytest

from tealtiger.storage import Backend
from tealtiger.storage.conformance.base import AWKWARD_NAMES, StoreTests, commit

LOWEST, HIGHEST = -(2**63), 2**63 - 1


class CounterTests(StoreTests):
    def test_counters_start_at_zero_and_move_both_ways(self, store: Backend) -> None:
        assert commit(store, adds={"a": 5, "b": -3, "c": 0}).counters == {"a": 5, "b": -3, "c": 0}
        assert commit(store, adds={"a": -5, "b": 0}).counters == {"a": 0, "b": -3}
        assert store.counters(["b", "none", "a", "b"]) == [-3, 0, 0, -3]
        assert store.counters([]) == []

    def test_a_refusal_reports_every_counter_unchanged(self, store: Backend) -> None:
        commit(store, adds={"a": 5, "b": 1})
        answer = commit(store, adds={"a": 6, "b": 1, "c": 1}, limits={"a": 10})
        assert (answer.applied, answer.counters) == (False, {"a": 5, "b": 1, "c": 0})
        assert not answer.stale

    @pytest.mark.parametrize("amount", [1, 0, -1])
    @pytest.mark.parametrize("start", [0, 10, -10, 2**53, 10**17, -(10**17), HIGHEST - 1, LOWEST + 1])
    def test_a_limit_is_exact_across_64_bits(self, store: Backend, start: int, amount: int) -> None:
        total = start + amount
        commit(store, adds={"a": start})
        assert not commit(store, adds={"a": amount}, limits={"a": total - 1}).applied
        answer = commit(store, adds={"a": amount}, limits={"a": total})
        assert (answer.applied, answer.counters) == (True, {"a": total})
        assert commit(store, adds={"a": 0}, limits={"a": total + 1}).applied
        assert store.counters(["a"]) == [total]

    @pytest.mark.parametrize(("start", "amount"), [(HIGHEST, 1), (LOWEST, -1), (-1, 2**63), (0, 10**30)])
    def test_an_add_beyond_64_bits_is_refused_whole(self, store: Backend, start: int, amount: int) -> None:
        commit(store, adds={"a": start})
        assert not commit(store, adds={"b": 1, "a": amount}, limits={"a": 10**40}, entries=[b"e"]).applied
        assert store.counters(["a", "b"]) == [start, 0]
        assert not store.log_span()

    def test_awkward_counter_names_stay_apart(self, store: Backend) -> None:
        adds = {name: amount for amount, name in enumerate(["", *AWKWARD_NAMES], 1)}
        assert commit(store, adds=adds, entries=[b"e"]).counters == adds
        assert store.counters(list(adds)) == list(adds.values())
