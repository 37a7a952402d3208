from contextlib import AsyncExitStack
from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("ag2") else ["*"]


@pytest.fixture
async def start_chat():
    """Starts a hub on loopback, with a person registered as "user"."""
    from tests.v1.network.chat import Chat

    async with AsyncExitStack() as stack:

        async def start(guard, **options):
            return await Chat(stack, guard).start(**options)

        yield start
