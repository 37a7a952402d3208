import random

import pytest

from tealtiger.storage import ABSENT, Backend, Batch, Record
from tealtiger.storage.conformance.base import AWKWARD_NAMES, StoreTests, commit

KEY, OTHER = ("things", "one"), ("things", "two")


def keys_in(store: Backend, table: str, after: str = "", limit: int = 1000) -> list[str]:
    return [key for key, _ in store.scan(table, after, limit)]


class RecordTests(StoreTests):
    def test_a_record_has_the_version_of_the_batch_that_wrote_it(self, store: Backend) -> None:
        store.commit(Batch("w", 1, writes={KEY: b"old", OTHER: b"other"}))
        store.commit(Batch("w", 7, writes={KEY: b"new"}))
        new, other = Record(b"new", "w.7"), Record(b"other", "w.1")
        assert store.get([OTHER, ("things", "none"), KEY, KEY]) == [other, None, new, new]
        assert store.scan("things") == [("one", new), ("two", other)]
        assert store.get([]) == []

    def test_a_batch_may_expect_thousands_of_versions(self, store: Backend) -> None:
        store.commit(Batch("w", 1, writes={KEY: b"value"}))
        absent = {("things", str(number)): ABSENT for number in range(9000)}
        refused = store.commit(Batch("w", 2, {**absent, KEY: ABSENT}, adds={"n": 1}))
        assert refused.stale == {KEY: Record(b"value", "w.1")}
        assert store.commit(Batch("w", 3, {**absent, KEY: "w.1"}, adds={"n": 1})).counters == {"n": 1}

    @pytest.mark.parametrize("size", [0, 1000, 32 << 20])
    def test_a_value_is_any_bytes(self, store: Backend, size: int) -> None:
        value = random.Random(size).randbytes(size)
        store.commit(Batch("w", 1, writes={KEY: value}))
        intact = store.get([KEY]) == [Record(value, "w.1")]
        assert intact

    @pytest.mark.parametrize("erase", [False, True])
    def test_none_deletes(self, store: Backend, erase: bool) -> None:
        commit(store, writes={KEY: b"1", OTHER: b"2"})
        assert commit(store, writes={KEY: None, ("things", "none"): None}, erase=erase).applied
        assert store.get([KEY]) == [None]
        assert keys_in(store, "things", limit=1) == ["two"]
        assert commit(store, expect={KEY: ABSENT}).applied

    def test_a_write_on_the_expected_version_applies(self, store: Backend) -> None:
        assert store.commit(Batch("w", 1, expect={KEY: ABSENT}, writes={KEY: b"1"})).applied
        assert store.commit(Batch("w", 2, expect={KEY: "w.1"}, writes={KEY: b"2"})).applied
        assert store.get([KEY]) == [Record(b"2", "w.2")]

    def test_a_conflict_returns_each_stale_record_and_no_other(self, store: Backend) -> None:
        fresh, missing = ("things", "fresh"), ("others", "a:b")
        store.commit(Batch("w", 1, writes={KEY: b"1", OTHER: b"", fresh: b"3"}))
        answer = commit(store, expect={KEY: ABSENT, OTHER: "w.0", fresh: "w.1", missing: "w.1"})
        assert not answer.applied
        assert answer.stale == {KEY: Record(b"1", "w.1"), OTHER: Record(b"", "w.1"), missing: None}

    def test_a_version_does_not_return_with_its_value(self, store: Backend) -> None:
        for sequence, value in enumerate([b"1", None, b"1"], 1):
            store.commit(Batch("w", sequence, writes={KEY: value}))
        assert not commit(store, expect={KEY: "w.1"}).applied

    def test_awkward_keys_stay_apart_and_sort_by_code_point(self, store: Backend) -> None:
        values = {name: ascii(name).encode() for name in AWKWARD_NAMES}
        store.commit(Batch("w", 1, writes={("things", name): value for name, value in values.items()}))
        ordered = sorted(values)
        assert store.scan("things") == [(name, Record(values[name], "w.1")) for name in ordered]
        for index, name in enumerate(ordered):
            assert store.get([("things", name)]) == [Record(values[name], "w.1")]
            assert keys_in(store, "things", name, 2) == ordered[index + 1 : index + 3]

    def test_a_key_may_be_empty(self, store: Backend) -> None:
        store.commit(Batch("w", 1, writes={("things", ""): b"1"}))
        assert store.get([("things", "")]) == [Record(b"1", "w.1")]

    def test_a_scan_keeps_to_its_table_its_start_and_its_limit(self, store: Backend) -> None:
        commit(store, writes={(table, key): b"" for table in ("a", "ab", "b") for key in (table, "x", "z")})
        assert keys_in(store, "a") == ["a", "x", "z"]
        assert keys_in(store, "ab", after="m") == ["x", "z"]
        assert keys_in(store, "b", limit=2) == ["b", "x"]
        assert keys_in(store, "a", after="z") == keys_in(store, "a", limit=0) == keys_in(store, "c") == []
