"""Fake providers on loopback, and every provider client of both AG2s set up to call them.

    @pytest.mark.parametrize("row", ROWS, ids=str)
    async def test_it(row, provider):
        await row.ask(provider, prepare=guard.attach)
        assert spent == row.dollars(provider)

A conftest gets the `provider` fixture by importing it and `provider_server` from here.
"""

from tests.support.providers.clients import ROWS, Row, row_named
from tests.support.providers.fixtures import provider, provider_server
from tests.support.providers.server import FakeProvider

__all__ = ["ROWS", "FakeProvider", "Row", "provider", "provider_server", "row_named"]
