"""Meters httpx and its fork httpx2, which most SDKs use."""

import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

from ag2_tealtiger.patching import Original, Patch
from ag2_tealtiger.wire.calls import Call, recognise
from ag2_tealtiger.wire.exchange import Exchange, logger
from ag2_tealtiger.wire.meter import current_meter, watching

_SIGNER = "tealtiger_signer"


def patches(httpx: Any) -> list[Patch]:
    reason = "Each attempt passes here, below the SDK's retries and above any transport, even a user's own."
    return [
        Patch(httpx.Client, "_send_single_request", partial(_send, httpx), reason),
        Patch(httpx.AsyncClient, "_send_single_request", partial(_a_send, httpx), reason),
    ]


def signing_patches(bedrock: Any) -> list[Patch]:
    reason = "It signs the body for AWS before httpx sees it, so a capped request has to be signed again."
    clients = (bedrock.AnthropicBedrock, bedrock.AsyncAnthropicBedrock)
    return [Patch(client, "_prepare_request", _note_signer, reason) for client in clients]


def _note_signer(original: Original, client: Any, request: Any) -> Any:
    if current_meter(is_async=False):
        request.extensions[_SIGNER] = partial(original, client)
    return original(client, request)


def _send(httpx: Any, original: Original, client: Any, request: Any) -> Any:
    meter = current_meter(is_async=False)
    if meter is None:
        return original(client, request)

    def transmit(exchange: Exchange) -> Any:
        outgoing, sign = _outgoing(httpx, client, request, exchange)
        if sign:
            sign(outgoing)
        outgoing.extensions["trace"] = partial(_trace, exchange, request.extensions.get("trace"))
        response = original(client, outgoing)
        _listen(response, exchange)
        if exchange.may_be_our_fault:
            exchange.receive(response.read())
        elif exchange.is_accepted and not response.is_closed:
            response.stream.close = partial(_close, response.stream.close, exchange)
        return response

    if call := _call_in(httpx, request):
        return meter.send(call, transmit)
    with watching(None):
        return original(client, request)


async def _a_send(httpx: Any, original: Original, client: Any, request: Any) -> Any:
    meter = current_meter(is_async=True)
    if meter is None:
        return await original(client, request)

    async def transmit(exchange: Exchange) -> Any:
        outgoing, sign = _outgoing(httpx, client, request, exchange)
        if sign:
            await sign(outgoing)
        outgoing.extensions["trace"] = partial(_a_trace, exchange, request.extensions.get("trace"))
        response = await original(client, outgoing)
        _listen(response, exchange)
        if exchange.may_be_our_fault:
            exchange.receive(await response.aread())
        return response

    if call := _call_in(httpx, request):
        return await meter.a_send(call, transmit)
    with watching(None):
        return await original(client, request)


def _call_in(httpx: Any, request: Any) -> Call | None:
    if request.method != "POST" or not isinstance(request.stream, httpx.ByteStream):
        return None
    return recognise(str(request.url), request.read())


def _outgoing(httpx: Any, client: Any, request: Any, exchange: Exchange) -> tuple[Any, Any]:
    """A copy to send, because an SDK may send its own again, and the function that must sign it, if any."""
    outgoing = copy.copy(request)
    outgoing.stream, outgoing.extensions = request.stream, dict(request.extensions)
    sign = outgoing.extensions.pop(_SIGNER, None)
    # Only httpx's own transports are sure to report when they have a connection.
    transport = client._transport_for_url(request.url)
    exchange.is_connecting = type(transport) in (httpx.HTTPTransport, httpx.AsyncHTTPTransport)
    body = exchange.body()
    if body and not sign and request.headers.get("authorization", "").startswith("AWS4-"):
        logger.warning(
            "A request to %s is already signed, so its output cannot be capped.", exchange.call.model
        )
        body = exchange.cap.tokens = None
    if body is None:
        return outgoing, None
    outgoing.stream, outgoing._content = httpx.ByteStream(body), body
    outgoing.headers = request.headers.copy()
    outgoing.headers["Content-Length"] = str(len(body))
    return outgoing, sign


def _trace(exchange: Exchange, theirs: Any, event: str, details: dict[str, Any]) -> Any:
    if event.endswith("connect_tcp.started"):
        exchange.is_connecting = True
    elif event.endswith("send_request_headers.started") and details["request"].method != b"CONNECT":
        exchange.is_connecting = False
    return theirs(event, details) if theirs else None


async def _a_trace(exchange: Exchange, theirs: Any, event: str, details: dict[str, Any]) -> None:
    if waiting := _trace(exchange, theirs, event, details):
        await waiting


def _listen(response: Any, exchange: Exchange) -> None:
    exchange.begin_response(response.status_code, response.headers.get("content-type", ""))
    if not exchange.is_accepted:
        return
    if hasattr(response, "_content"):  # a mock transport or a cache has it all already
        exchange.receive(response.content, is_last=True)
    else:
        response._decoder = _Tap(response._get_content_decoder(), exchange)


def _close(close: Original, exchange: Exchange) -> None:
    close()
    exchange.end()


class _Tap:
    """Stands in for a response's decoder, so it sees the body after decompression."""

    def __init__(self, decoder: Any, exchange: Exchange) -> None:
        self._decoder = decoder
        self._exchange = exchange

    def decode(self, data: bytes) -> bytes | Iterator[bytes]:
        return self._heard(self._decoder.decode(data))

    def flush(self) -> bytes | Iterator[bytes]:
        self._exchange.is_whole = True
        return self._heard(self._decoder.flush())

    def _heard(self, decoded: bytes | Iterator[bytes]) -> bytes | Iterator[bytes]:
        receive = self._exchange.receive
        return receive(decoded) if isinstance(decoded, bytes) else (receive(piece) for piece in decoded)
