import json

import httpx
import pytest
from autogen import ConversableAgent

from ag2_tealtiger import TealTigerGuard
from tests.classic.lab import spend

anthropic = pytest.importorskip("anthropic")

USAGE = {
    "input_tokens": 1,
    "output_tokens": 10,
    "cache_read_input_tokens": 100,
    "cache_creation_input_tokens": 1000,
}
TEXT = {"type": "text", "text": "done"}
MESSAGE = {"id": "one", "type": "message", "role": "assistant", "model": "claude", "stop_reason": "end_turn"}
EVENTS = [
    {"type": "message_start", "message": {**MESSAGE, "content": [], "usage": {**USAGE, "output_tokens": 1}}},
    {"type": "content_block_start", "index": 0, "content_block": {**TEXT, "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {**TEXT, "type": "text_delta"}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 10}},
]


def answer(request):
    if json.loads(request.content).get("stream"):
        return httpx.Response(
            200, text="".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in EVENTS)
        )
    return httpx.Response(200, json={**MESSAGE, "content": [TEXT], "usage": USAGE})


@pytest.mark.parametrize("stream", [False, True])
def test_cache_reads_and_writes_are_charged(stream):
    config = {"api_type": "anthropic", "model": "claude", "api_key": "none", "stream": stream}
    assistant = ConversableAgent("assistant", llm_config=config)
    transport = httpx.Client(transport=httpx.MockTransport(answer))
    assistant.client._clients[0]._client = anthropic.Anthropic(api_key="none", http_client=transport)
    dollar_a_token = dict.fromkeys(["input", "output", "cache_read", "cache_write"], 1e6)
    guard = TealTigerGuard(prices={"claude": dollar_a_token})
    guard.attach(assistant)

    assistant.generate_reply([{"role": "user", "content": "hello"}])

    assert spend(guard) == 1111
