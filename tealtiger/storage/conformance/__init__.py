"""The storage protocol as pytest tests. Subclass `BackendConformance` and give it one fixture:

class TestMyBackend(BackendConformance):
    @pytest.fixture
    def open_store(self, tmp_path):
        return lambda namespace: MyBackend(f"mine://{tmp_path}", namespace, True)
"""

import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{part}" for part in ("batches", "counters", "log", "records", "sharing"))
)

from tealtiger.storage.conformance.batches import BatchTests  # noqa: E402
from tealtiger.storage.conformance.counters import CounterTests  # noqa: E402
from tealtiger.storage.conformance.log import LogTests  # noqa: E402
from tealtiger.storage.conformance.records import RecordTests  # noqa: E402
from tealtiger.storage.conformance.sharing import SharingTests  # noqa: E402

__all__ = ["BackendConformance"]


class BackendConformance(RecordTests, CounterTests, LogTests, BatchTests, SharingTests):
    """Every test that a backend must pass."""
