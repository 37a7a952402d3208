"""Meters the two SDKs that speak gRPC, xAI's and Vertex AI's, by reading their messages as JSON."""

import copy
import re
from collections.abc import AsyncIterator, Iterator
from functools import partial
from importlib import import_module
from typing import Any

from ag2_tealtiger.patching import Original, Patch
from ag2_tealtiger.wire.apis import GEMINI, XAI
from ag2_tealtiger.wire.calls import Call
from ag2_tealtiger.wire.documents import encode
from ag2_tealtiger.wire.exchange import Exchange
from ag2_tealtiger.wire.meter import current_meter

_XAI_ENDPOINT = "https://api.x.ai/xai_api.Chat/GetCompletion"
# gRPC's codes as HTTP statuses, which is how Google's SDK gives them. Any other is a failure of the server.
_STATUSES = {"INVALID_ARGUMENT": 400, "CANCELLED": 499, "DEADLINE_EXCEEDED": 504}
_CUT_OFF = (499, 504)
# UNAVAILABLE means either that there was no connection or that it broke, and only the text says which.
_BROKE = re.compile(r"socket closed|connection reset|stream removed|rst_stream", re.IGNORECASE)


def xai_patches(chat: Any) -> list[Patch]:
    return [Patch(chat.Client, "_make_chat", _make_chat, "gRPC's own hooks must be given to a new channel.")]


def vertex_patches(service: Any) -> list[Patch]:
    reason = "Classic's Gemini client calls it when it has no API key. It does not retry."
    client = service.PredictionServiceClient
    return [
        Patch(client, "generate_content", partial(_generate, False), reason),
        Patch(client, "stream_generate_content", partial(_generate, True), reason),
    ]


def _generate(is_stream: bool, original: Original, client: Any, request: Any = None, **options: Any) -> Any:
    meter = current_meter(is_async=False)
    if meter is None or not hasattr(type(request), "pb"):
        return original(client, request, **options)

    def transmit(exchange: Exchange) -> Any:
        outgoing = type(request)(request)
        if exchange.cap.tokens:
            outgoing.generation_config.max_output_tokens = exchange.cap.tokens
        try:
            response = original(client, outgoing, **options)
        except Exception as error:
            return _refusal(error, exchange)
        exchange.begin_response(200, "stream" if is_stream else "")
        if is_stream:
            return _relay(response, exchange)
        exchange.receive(encode(_as_json(type(response).pb(response))), is_last=True)
        return response

    endpoint = f"https://{client.api_endpoint.rpartition('/')[2]}/{request.model}:generateContent"
    call = Call(GEMINI, endpoint, request.model.rpartition("/")[2], _as_json(type(request).pb(request)))
    return _unless_refused(meter.send(call, transmit))


def _relay(chunks: Any, exchange: Exchange) -> Iterator[Any]:
    for chunk in chunks:
        exchange.receive(encode(_as_json(type(chunk).pb(chunk))) + b"\n")
        yield chunk
    exchange.end()


def _make_chat(original: Original, *arguments: Any, **options: Any) -> Any:
    chat = original(*arguments, **options)
    if current_meter(is_async=True):
        chat._stub = _XaiStub(chat._stub)
    return chat


class _XaiStub:
    def __init__(self, stub: Any) -> None:
        self._stub = stub

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stub, name)

    async def GetCompletion(self, request: Any) -> Any:
        return (await self._send(request, is_stream=False))[0]

    async def GetCompletionChunk(self, request: Any) -> AsyncIterator[Any]:
        first, rest, exchange = await self._send(request, is_stream=True)
        if first is not None:
            yield first
        async for chunk in rest:
            yield _heard(chunk, exchange)

    async def _send(self, request: Any, is_stream: bool) -> Any:
        """A stream's first chunk is read here, because only that shows whether it was refused."""

        async def transmit(exchange: Exchange) -> Any:
            outgoing = copy.copy(request)
            if exchange.cap.tokens:
                outgoing.max_tokens = exchange.cap.tokens
            try:
                first, rest = await self._start(outgoing, is_stream)
            except Exception as error:
                return _refusal(error, exchange)
            exchange.begin_response(200, "stream" if is_stream else "")
            return first and _heard(first, exchange), rest, exchange

        meter = current_meter(is_async=True)
        if meter is None:
            return *await self._start(request, is_stream), None
        call = Call(XAI, _XAI_ENDPOINT, request.model, _as_json(request, snake_case=True))
        return _unless_refused(await meter.a_send(call, transmit))

    async def _start(self, request: Any, is_stream: bool) -> tuple[Any, Any]:
        if not is_stream:
            return await self._stub.GetCompletion(request), None
        chunks = aiter(self._stub.GetCompletionChunk(request))
        return await anext(chunks, None), chunks


def _heard(message: Any, exchange: Exchange | None) -> Any:
    if exchange:
        exchange.receive(encode(_as_json(message, snake_case=True)) + b"\n")
    return message


def _refusal(error: Exception, exchange: Exchange) -> Exception:
    """Returns the error in place of a response, so that a refusal of our cap can be sent again."""
    code = getattr(error, "code", None)
    status = _STATUSES.get(code().name, 500) if callable(code) else code
    if not isinstance(status, int) or status in _CUT_OFF or _BROKE.search(str(error)):
        raise error
    exchange.begin_response(status, "")
    exchange.receive(str(error).encode())
    return error


def _unless_refused(result: Any) -> Any:
    if isinstance(result, Exception):
        raise result
    return result


def _as_json(message: Any, snake_case: bool = False) -> Any:
    convert = import_module("google.protobuf.json_format").MessageToDict
    return convert(message, preserving_proto_field_name=snake_case)
