"""What is read from a request and from a response, through a user's own transport."""

import base64
import json

import httpx
import pytest

from ag2_tealtiger.wire import metered
from ag2_tealtiger.wire.calls import stored_tokens
from tealtiger.usage import Media, Reply, Usage
from tests.wire.support import Recorder

DATA = bytes(range(256)) * 4
BASE64 = base64.b64encode(DATA).decode()
URL = f"data:application/octet-stream;base64,{BASE64}"
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
CHAT, RESPONSES, ANTHROPIC = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI, CONVERSE = "/v1beta/models/m:generateContent", "/model/m/converse"


def exchange(path, body=HELLO, base_url="https://llm.example", **response):
    payer = Recorder()
    transport = httpx.MockTransport(lambda _: httpx.Response(200, **response))
    with httpx.Client(transport=transport, base_url=base_url) as client, metered(payer):
        client.post(path, content=json.dumps(body))
    return payer


def with_part(path, part):
    if path == GEMINI:
        return {"contents": [{"role": "user", "parts": [{"text": "Hello"}, part]}]}
    message = {"role": "user", "content": [{"text": "Hello"}, part]}
    return {"model": "m", "input" if path == RESPONSES else "messages": [message]}


PDF = {"type": "document", "source": {"type": "base64", "data": BASE64}}


@pytest.mark.parametrize(
    ("path", "part", "kind", "data"),
    [
        (CHAT, {"type": "image_url", "image_url": {"url": URL}}, "image", DATA),
        (CHAT, {"type": "image_url", "image_url": {"url": "https://shop.example/a.png"}}, "image", None),
        (CHAT, {"type": "input_audio", "input_audio": {"data": BASE64, "format": "wav"}}, "audio", DATA),
        (CHAT, {"type": "file", "file": {"file_data": URL}}, "document", DATA),
        (CHAT, {"type": "document_url", "document_url": URL}, "document", DATA),
        (CHAT, {"image": URL}, "image", DATA),
        (RESPONSES, {"type": "input_image", "image_url": URL}, "image", DATA),
        (RESPONSES, {"type": "input_file", "file_data": URL}, "document", DATA),
        (RESPONSES, {"type": "input_file", "file_id": "f"}, "document", None),
        (ANTHROPIC, PDF, "document", DATA),
        (ANTHROPIC, {"type": "tool_result", "content": [PDF]}, "document", DATA),
        (GEMINI, {"inlineData": {"mimeType": "video/mp4", "data": BASE64.replace("+", "-")}}, "video", DATA),
        (GEMINI, {"fileData": {"mimeType": "application/pdf", "fileUri": "gs://a/b"}}, "document", None),
        (CONVERSE, {"image": {"format": "png", "source": {"bytes": BASE64}}}, "image", DATA),
        ("/api/chat", {"role": "user", "images": [BASE64]}, "image", DATA),
    ],
)
def test_media_is_listed_and_kept_out_of_the_text(path, part, kind, data):
    (request,) = exchange(path, with_part(path, part)).requests
    (text,) = request.input_parts()
    assert list(request.media) == [Media(kind, data)]
    assert "Hello" in text and len(text) < 200


@pytest.mark.parametrize(
    "part",
    [
        {"type": "tool_use", "input": {"image": "a tiger"}},
        {"type": "document", "source": {"type": "text", "data": "a tiger"}},
        {"type": "document", "document": {"data": "a tiger"}},
        {"type": "text", "text": "a tiger \ud800"},
    ],
)
def test_text_is_not_taken_for_media(part):
    (request,) = exchange(ANTHROPIC, with_part(ANTHROPIC, part)).requests
    assert not request.media
    assert "a tiger" in "".join(request.input_parts())


def test_a_request_is_described_without_its_secrets():
    tools = [{"name": "first"}, {"name": "second"}]
    body = {
        **HELLO,
        "tools": tools,
        "n": 2,
        "max_tokens": 50,
        "service_tier": "flex",
        "modalities": ["audio"],
    }
    (request,) = exchange(f"{CHAT}?key=secret", body, "https://me:secret@llm.example:8443").requests
    assert request.endpoint == "https://llm.example:8443/v1/chat/completions"
    assert (request.max_output_tokens, request.tier, request.output_kind) == (100, "flex", "audio")
    assert list(request.input_parts()) == ["Hello", '{"name":"first"}', '{"name":"second"}']


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"previous_response_id": "resp_7"}),
        ({"conversation": "conv_7"}, {"conversation": {"id": "conv_7"}}),
    ],
)
def test_history_that_the_provider_keeps_has_the_size_that_it_last_reported(first, second):
    stored_tokens.clear()
    body = {"model": "m", "input": "Hello"}
    answer = {"id": "resp_7", "model": "m", "usage": {"input_tokens": 900, "output_tokens": 100}}
    unknown = exchange(RESPONSES, body | second).requests[0]
    exchange(RESPONSES, body | first, json=answer)
    known = exchange(RESPONSES, body | second).requests[0]
    assert (unknown.stored_tokens, known.stored_tokens) == (None, 1000)


def chat_cut(**message):
    return {"choices": [{"finish_reason": "length", "message": message}]}


@pytest.mark.parametrize(
    ("path", "asked", "answer", "is_unusable"),
    [
        (CHAT, {}, chat_cut(content="Half a"), False),
        (CHAT, {"response_format": {"type": "text"}}, chat_cut(content="Half a"), False),
        (CHAT, {"response_format": {"type": "json_object"}}, chat_cut(content='{"a'), True),
        (CHAT, {}, chat_cut(content="", reasoning_content="Hmm"), True),
        (CHAT, {}, chat_cut(content="I will", tool_calls=[{"function": {"arguments": ""}}]), True),
        (ANTHROPIC, {}, {"stop_reason": "max_tokens", "content": [{"text": "I will"}, {"input": {}}]}, True),
    ],
)
def test_a_cut_reply_is_usable_only_as_plain_text(path, asked, answer, is_unusable):
    (reply,) = exchange(path, HELLO | asked, json=answer).replies
    assert (reply.hit_cap, reply.is_unusable) == (True, is_unusable)


@pytest.mark.parametrize(
    ("url", "provider"),
    [
        (CHAT, None),
        (ANTHROPIC, "anthropic"),
        (CONVERSE, "aws"),
        ("/model/m/invoke", "aws"),
        ("/models/m:rawPredict", "google"),
        ("/api/chat", "ollama"),
        (f"http://localhost:11434{CHAT}", "ollama"),
        (f"https://api.together.ai{CHAT}", "together"),
    ],
)
def test_the_provider_is_guessed(url, provider):
    assert [request.provider for request in exchange(url).requests] == [provider]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages/count_tokens", HELLO),
        ("/v1beta/models/m:countTokens", {"contents": []}),
        ("/messages", {"jsonrpc": "2.0", "method": "tools/call"}),
        ("/token", {"grant_type": "refresh_token"}),
        (CHAT, ["not", "a", "request"]),
    ],
)
def test_other_traffic_is_not_metered(path, body):
    assert exchange(path, body).requests == []


@pytest.mark.parametrize(
    ("model", "completion", "details"),
    [
        ("google/gemini-2.5-pro", 20, {}),
        ("xai/grok-4", 20, {"reasoning_tokens": 500}),
        ("xai/grok-4", 520, {"reasoning_tokens": 500}),
    ],
)
def test_thinking_is_counted_once_however_a_gateway_reports_it(model, completion, details):
    usage = {"prompt_tokens": 10, "completion_tokens": completion, "total_tokens": 530}
    answer = {
        "model": model,
        "service_tier": "flex",
        "usage": {**usage, "completion_tokens_details": details},
    }
    (reply,) = exchange(CHAT, json=answer).replies
    assert reply.usage == Usage(model, 10, 520, details={"output_reasoning_tokens": 500}, tier="flex")


CALL = {"content": "Hi", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]}
STREAM = f"data: {json.dumps({'choices': [{'delta': CALL}]})}\r\n\r\n"
SSE = {"content-type": "text/event-stream"}


@pytest.mark.parametrize(
    ("response", "state", "seen"),
    [
        ({"json": {"choices": [{"message": CALL}]}}, "answered", "Hi{}"),
        ({"json": {"usage": {"prompt_tokens": "many"}, "choices": 3}}, "answered", ""),
        ({"text": "<html>"}, "answered", ""),
        ({"text": f"{STREAM}data: [DONE]\r\n\r\n", "headers": SSE}, "answered", "Hi{}"),
        ({"text": f'{STREAM}data: {{"cho', "headers": SSE}, "unfinished", "Hi{}"),
        ({"text": 'data: {"bytes": 1}', "headers": SSE}, "answered", ""),
    ],
)
def test_a_response_with_no_usage_gives_the_output_seen(response, state, seen):
    assert exchange(CHAT, **response).replies == [Reply(state, None, seen)]
