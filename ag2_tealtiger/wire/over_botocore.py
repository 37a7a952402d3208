"""Meters Bedrock through botocore and aiobotocore."""

from typing import Any

from ag2_tealtiger.patching import Original, Patch
from ag2_tealtiger.wire.calls import Call, recognise
from ag2_tealtiger.wire.exchange import Exchange
from ag2_tealtiger.wire.meter import current_meter

_REASON = "Each attempt passes here, below botocore's retries, where a capped request can be signed again."


def patches(endpoint: Any) -> list[Patch]:
    return [Patch(endpoint.Endpoint, "_do_get_response", _attempt, _REASON)]


def async_patches(endpoint: Any) -> list[Patch]:
    return [Patch(endpoint.AioEndpoint, "_do_get_response", _a_attempt, _REASON)]


def _attempt(original: Original, endpoint: Any, request: Any, operation: Any, context: Any) -> Any:
    def transmit(exchange: Exchange) -> Any:
        unsigned = _unsigned(request, exchange, context)
        outgoing = endpoint.create_request(unsigned, operation) if unsigned else request
        result = original(endpoint, outgoing, operation, context)
        if response := _listen(result, exchange):
            exchange.receive(response.content, is_last=True)
        return result

    meter = current_meter(is_async=False)
    if meter and (call := _call_in(request)):
        return meter.send(call, transmit)
    return original(endpoint, request, operation, context)


async def _a_attempt(original: Original, endpoint: Any, request: Any, operation: Any, context: Any) -> Any:
    async def transmit(exchange: Exchange) -> Any:
        unsigned = _unsigned(request, exchange, context)
        outgoing = await endpoint.create_request(unsigned, operation) if unsigned else request
        result = await original(endpoint, outgoing, operation, context)
        if response := _listen(result, exchange):
            exchange.receive(await response.content, is_last=True)
        return result

    meter = current_meter(is_async=True)
    if meter and (call := _call_in(request)):
        return await meter.a_send(call, transmit)
    return await original(endpoint, request, operation, context)


def _call_in(request: Any) -> Call | None:
    is_converse = request.url.endswith(("/converse", "/converse-stream"))  # the only API that AG2 calls
    return recognise(request.url, request.body) if is_converse else None


def _unsigned(request: Any, exchange: Exchange, context: Any) -> dict[str, Any] | None:
    """What botocore makes a signed request from. None if the body is unchanged."""
    body = exchange.body()
    if body is None:
        return None
    headers = {
        name: value.decode() if isinstance(value, bytes) else value
        for name, value in request.headers.items()
        if name.lower() not in ("content-length", "authorization")
    }
    return {
        "method": request.method,
        "url": request.url,
        "headers": headers,
        "body": body,
        "context": context,
    }


def _listen(result: Any, exchange: Exchange) -> Any:
    """The response, if botocore has read all of it."""
    answer, error = result
    if answer is None:
        exchange.fail(error)
        return None
    response, parsed = answer
    exchange.begin_response(response.status_code, response.headers.get("content-type", ""))
    if "stream" not in parsed:
        return response
    parse = parsed["stream"]._parse_event

    def hear(event: Any) -> Any:
        exchange.receive(event.payload + b"\n")
        return parse(event)

    parsed["stream"]._parse_event = hear
    return None
