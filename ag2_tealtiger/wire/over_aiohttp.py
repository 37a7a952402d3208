"""Meters aiohttp, which DashScope uses, and Google's SDK whenever it is installed."""

from functools import partial
from typing import Any

from ag2_tealtiger.patching import Original, Patch
from ag2_tealtiger.wire.calls import Call, recognise
from ag2_tealtiger.wire.documents import encode
from ag2_tealtiger.wire.exchange import Exchange
from ag2_tealtiger.wire.meter import current_exchange, current_meter, watching


def patches(aiohttp: Any) -> list[Patch]:
    return [
        Patch(
            aiohttp.ClientSession, "_request", _request, "Each attempt passes here, below the SDK's retries."
        ),
        Patch(aiohttp.BaseConnector, "connect", _connect, "A request that has no connection yet is free."),
    ]


async def _request(original: Original, session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
    meter = current_meter(is_async=True)
    if meter is None:
        return await original(session, method, str_or_url, **options)

    async def transmit(exchange: Exchange) -> Any:
        body = exchange.body()
        changes = _with_body(body, options.get("headers")) if body else {}
        response = await original(session, method, str_or_url, **options | changes)
        exchange.begin_response(response.status, response.content_type)
        if exchange.may_be_our_fault:
            exchange.receive(await _peek(response))
        elif exchange.is_accepted:
            response.content = _Tap(response.content, exchange)
        return response

    if method.upper() == "POST" and (call := _call_in(session._build_url(str_or_url), options)):
        return await meter.a_send(call, transmit)
    with watching(None):
        return await original(session, method, str_or_url, **options)


def _call_in(url: Any, options: dict[str, Any]) -> Call | None:
    try:
        content = options.get("data") if options.get("json") is None else encode(options["json"])
    except TypeError:  # only the session's own serialiser knows how
        return None
    return recognise(str(url), content) if isinstance(content, bytes | str) else None


async def _peek(response: Any) -> bytes:
    """Reads the body, and leaves it for an SDK that reads a refusal as a stream."""
    body: bytes = await response.read()
    used = response.content
    response.content = type(used)(used._protocol, len(body) + 1, loop=used._loop)
    response.content.feed_data(body)
    response.content.feed_eof()
    return body


def _with_body(body: bytes, headers: Any) -> dict[str, Any]:
    stale = ("content-length", "content-type")
    kept = {name: value for name, value in dict(headers or {}).items() if name.lower() not in stale}
    return {"data": body, "json": None, "headers": {**kept, "Content-Type": "application/json"}}


async def _connect(original: Original, *arguments: Any, **options: Any) -> Any:
    exchange = current_exchange()
    if exchange:
        exchange.is_connecting = True
    connection = await original(*arguments, **options)
    if exchange:
        exchange.is_connecting = False
    return connection


class _Tap:
    """Stands in for a response's reader, which gives the body after decompression."""

    def __init__(self, reader: Any, exchange: Exchange) -> None:
        self._reader = reader
        self._exchange = exchange

    def __aiter__(self) -> Any:
        return type(self._reader).__aiter__(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("iter_"):  # run on the tap, so that they read through it
            return partial(getattr(type(self._reader), name), self)
        attribute = getattr(self._reader, name)
        return partial(self._read, attribute) if name.startswith("read") and "_" not in name else attribute

    async def _read(self, read: Original, *arguments: Any, **options: Any) -> Any:
        result = await read(*arguments, **options)
        self._exchange.receive(result[0] if isinstance(result, tuple) else result, self._reader.at_eof())
        return result
