"""Run with: pip install . "ag2-tealtiger[conformance]" && pytest"""

import pytest

from tealtiger.storage import open_backend
from tealtiger.storage.conformance import BackendConformance


class TestFolder(BackendConformance):
    @pytest.fixture
    def open_store(self, tmp_path):
        return lambda namespace: open_backend(f"folder://{tmp_path}/store", namespace)
