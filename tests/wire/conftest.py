import pytest

from ag2_tealtiger.wire import caps
from tests.support.providers import provider, provider_server

__all__ = ["provider", "provider_server"]


@pytest.fixture(autouse=True)
def nothing_learned():
    caps._known.clear()
