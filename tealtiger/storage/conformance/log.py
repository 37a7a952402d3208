import asyncio
from collections.abc import AsyncIterator

from tealtiger.storage import Backend
from tealtiger.storage.conformance.base import StoreTests, commit


def bounds(store: Backend) -> tuple[int, int]:
    """All empty ranges are equal, so compare the ends."""
    span = store.log_span()
    return span.start, span.stop


async def take(entries: AsyncIterator[tuple[int, bytes]], count: int) -> list[tuple[int, bytes]]:
    async with asyncio.timeout(20):
        return [await anext(entries) for _ in range(count)]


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

    def test_following_yields_old_entries_and_then_new_ones(self, store: Backend) -> None:
        old = [b"%d" % position for position in range(1, 1201)]
        commit(store, entries=old)

        async def follow() -> None:
            entries = store.follow_log(2)
            assert await take(entries, 1199) == list(enumerate(old, 1))[1:]
            waiting = asyncio.create_task(take(entries, 1))
            await asyncio.sleep(0.1)
            assert not waiting.done()
            commit(store, entries=[b"new"])
            assert await waiting == [(1201, b"new")]

        asyncio.run(follow())

    def test_following_can_be_cancelled_and_works_in_successive_event_loops(self, store: Backend) -> None:
        commit(store, entries=[b"a", b"b"])
        store.trim_log(2)

        async def follow() -> None:
            entries = store.follow_log(1)
            assert await take(entries, 1) == [(2, b"b")]
            waiting = asyncio.create_task(take(entries, 1))
            await asyncio.sleep(0.01)
            waiting.cancel()
            await asyncio.wait([waiting], timeout=10)
            assert waiting.cancelled()

        for _ in range(2):
            asyncio.run(follow())
