"""The fixtures and helpers that the conformance tests share."""

import uuid
from collections.abc import Callable, Iterator
from typing import Any

import pytest

from tealtiger.storage import Backend, Batch, Commit

OpenStore = Callable[[str], Backend]

AWKWARD_NAMES = [
    *("a", "A", "a ", "a:", "a:b", ":", ";", "a\0", "a\0b", "\0", "\n", "*", "a*", "?", "[a]", "%61", "_"),
    *("{", "}", "{}", "{a}", "}{", "'", '"', "\\", "../a", "(", "-", "+", "1", "01", "1.0", "layout"),
    *("\xe9", "e\u0301", "\ud800", "\uffff", "\U0001f42f", "\U0010ffff"),
]
"""Names that collide or sort wrongly if they are trimmed, folded, escaped, matched or re-encoded."""


def commit(store: Backend, **changes: Any) -> Commit:
    """Send one batch from a new writer."""
    return store.commit(Batch(uuid.uuid4().hex, 1, **changes))


class StoreTests:
    @pytest.fixture
    def open_store(self) -> OpenStore:
        """A function that opens a namespace of the store under test. The store need not be empty."""
        raise NotImplementedError("Override the `open_store` fixture.")

    @pytest.fixture
    def open_namespace(self, open_store: OpenStore) -> Iterator[OpenStore]:
        """Opens namespaces that no other test uses, and closes them afterwards."""
        suffix = uuid.uuid4().hex
        opened: list[Backend] = []

        def open_namespace(name: str) -> Backend:
            opened.append(open_store(name + suffix))
            return opened[-1]

        yield open_namespace
        for store in opened:
            store.close()

    @pytest.fixture
    def store(self, open_namespace: OpenStore) -> Backend:
        return open_namespace("main")
