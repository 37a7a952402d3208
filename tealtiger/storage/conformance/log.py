from tealtiger.storage import Backend
from tealtiger.storage.conformance.base import StoreTests, commit


def bounds(store: Backend) -> tuple[int, int]:
    """All empty ranges are equal, so compare the ends."""
    span = store.log_span()
    return span.start, span.stop


class LogTests(StoreTests):
    def test_positions_count_from_one(self, store: Backend) -> None:
        assert (bounds(store), store.read_log(1, 10)) == ((1, 1), [])
        assert commit(store, entries=[b"a", b"a"]).position == 2
        assert commit(store, adds={"n": 1}).position == 0
        assert commit(store, entries=[b"", bytes(range(256))]).position == 4
        assert store.read_log(1, 10) == [(1, b"a"), (2, b"a"), (3, b""), (4, bytes(range(256)))]
        assert bounds(store) == (1, 5)

    def test_a_read_keeps_to_its_start_and_its_limit(self, store: Backend) -> None:
        commit(store, entries=[b"a", b"b", b"c", b"d"])
        assert store.read_log(2, 2) == [(2, b"b"), (3, b"c")]
        assert store.read_log(0, 1) == store.read_log(-1, 1) == [(1, b"a")]
        assert store.read_log(5, 10) == store.read_log(1, 0) == []

    def test_a_trim_keeps_the_other_positions(self, store: Backend) -> None:
        commit(store, entries=[b"%d" % position for position in range(1, 5003)])
        store.trim_log(5001)
        store.trim_log(2)
        assert bounds(store) == (5001, 5003)
        assert store.read_log(1, 10) == [(5001, b"5001"), (5002, b"5002")]
        assert store.read_log(5002, 10) == [(5002, b"5002")]

    def test_positions_go_on_after_the_whole_log_is_trimmed(self, store: Backend) -> None:
        store.trim_log(100)
        commit(store, entries=[b"a", b"b"])
        store.trim_log(100)
        assert (bounds(store), store.read_log(1, 10)) == ((3, 3), [])
        assert commit(store, entries=[b"c"]).position == 3
        assert store.read_log(1, 10) == [(3, b"c")]
