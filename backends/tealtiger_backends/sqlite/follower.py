"""Follows the log through aiosqlite, on a connection that lives as long as the iterator."""

import sqlite3
import sys
from collections.abc import AsyncIterator
from typing import Any, Self, cast

import aiosqlite

from tealtiger_backends.background import in_background
from tealtiger_backends.following import follow
from tealtiger_backends.sqlite.file import StoreFile
from tealtiger_backends.sqlite.namespace import Namespace
from tealtiger_backends.sqlite.url import SQLiteUrl


class _Reader(StoreFile):
    """Stands in for a bare connection, which a fork would carry into the child."""

    def execute(self, _query: str, parameters: tuple[bytes, int, int]) -> Self:
        namespace, start, limit = parameters
        self._rows = self.run(lambda db: Namespace(db, namespace, 0).log().read(start, limit))
        return self

    def fetchall(self) -> list[Any]:
        return self._rows


async def follow_file(url: SQLiteUrl, namespace: bytes, start: int) -> AsyncIterator[tuple[int, bytes]]:
    def prepare() -> aiosqlite.Connection:
        return aiosqlite.Connection(lambda: cast(sqlite3.Connection, _Reader(url, create=False)), 1)

    async def read_page(start: int, limit: int) -> list[tuple[int, bytes]]:
        rows = await db.execute_fetchall("read the log", (namespace, start, limit))
        return [(position, entry) for position, entry in rows]

    # Made on a daemon thread, aiosqlite's worker is one too, so a forgotten iterator cannot hang the exit.
    db = await in_background(prepare).result()
    try:
        async for item in follow(read_page, start):
            yield item
    finally:
        if not sys.is_finalizing():
            await db.close()
