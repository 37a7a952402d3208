"""Every provider client of both AG2s, through its real SDK. A row runs where its SDK is installed."""

import pytest

from tests.support.providers import ROWS
from tests.support.providers.clients import QUESTION
from tests.wire.support import Recorder


@pytest.mark.parametrize("row", ROWS, ids=str)
@pytest.mark.parametrize("allowed", [None, 300], ids=["left-alone", "capped"])
async def test_a_client_is_read_capped_and_priced(row, allowed, provider):
    payer = Recorder(allowed)
    await payer.ask(row, provider)

    (request,), (reply,), (received,) = payer.requests, payer.replies, provider.received
    assert (request.model, request.max_output_tokens) == (row.model, row.own_cap)
    assert any(QUESTION in part for part in request.input_parts())
    assert received.path.endswith(request.endpoint.rpartition("/")[2]) or row.sdk in ("xai_sdk", "vertexai")
    cap = (allowed or row.own_cap) if row.can_cap else None
    assert (received.cap, received.is_stream) == (cap, row.streams)
    assert (reply.state, reply.hit_cap) == ("answered", cap is not None and cap < 1000)
    assert (reply.usage.model, reply.usage.input_tokens) == (row.model, 10_000)
    assert reply.usage.output_tokens == min(cap or 1000, 1000) + row.extra_usage.get("citation_tokens", 0)
    assert payer.dollars(row) == row.dollars(provider)
    assert (row.dollars(provider) > 0) == (row.price is not None)
