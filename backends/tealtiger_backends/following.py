"""Follows a log by reading it page by page."""

from collections.abc import AsyncIterator, Awaitable, Callable

POLL_INTERVAL = 0.05
PAGE_SIZE = 500

ReadPage = Callable[[int, int], Awaitable[list[tuple[int, bytes]]]]


async def follow(read_page: ReadPage, start: int) -> AsyncIterator[tuple[int, bytes]]:
    import asyncio  # Slow to import, and most programs never follow.

    while True:
        page = await read_page(start, PAGE_SIZE)
        for position, entry in page:
            yield position, entry
            start = position + 1
        await asyncio.sleep(0 if len(page) == PAGE_SIZE else POLL_INTERVAL)


def follow_blocking(
    read_log: Callable[[int, int], list[tuple[int, bytes]]], start: int
) -> AsyncIterator[tuple[int, bytes]]:
    """Each page is read on a thread, so that the event loop goes on."""
    from asyncio import to_thread

    return follow(lambda start, limit: to_thread(read_log, start, limit), start)
