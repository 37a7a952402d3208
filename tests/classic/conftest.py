from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("autogen") else ["test_*.py"]


@pytest.fixture
def lab(model_server):
    from tests.classic.lab import Lab

    return Lab(model_server)
