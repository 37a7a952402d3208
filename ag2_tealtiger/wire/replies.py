"""Reads a provider's answer, or as much of it as arrived."""

import base64
from collections.abc import Iterator
from typing import Any

from ag2_tealtiger.wire.apis import OLLAMA
from ag2_tealtiger.wire.calls import TIERS, TOOL_ARGUMENTS, Call, stored_tokens
from ag2_tealtiger.wire.documents import decode, encode, find_in_each, first_text
from ag2_tealtiger.wire.usage import read_usage
from tealtiger.usage import Reply

_MODELS = ("model", "modelVersion", "message.model", "response.model")
_ERRORS = ("error", "response.error")
_STILL_GOING = {"", "null", "queued", "in_progress", "reason_invalid"}
_CAPPED = {"length", "max_tokens", "max_output_tokens", "reason_max_len"}
_SAID = {"text", "content", "delta", "response", "refusal", "transcript"}
_CALLED = {*TOOL_ARGUMENTS, "partial_json"}
_OUTPUT_TEXT = {*_SAID, *_CALLED, "thinking", "reasoning", "reasoning_content", "tool_plan"}


def read_reply(call: Call, body: bytes, is_stream: bool, is_whole: bool) -> Reply:
    """`is_whole`: the body was read to its end."""
    document = decode(body) if body.lstrip()[:1] in (b"{", b"[") else None
    if isinstance(document, dict):
        events = [document]
    else:
        events = document if isinstance(document, list) else list(_events(body))
    report = _usage_report(call, events)
    model = _last_text(events, *_MODELS) or call.model
    tier = _last_text(events, *TIERS, "response.service_tier") or first_text(report, *TIERS)
    usage = read_usage(call, report, model, tier) if report else None
    stops = {str(reason).lower() for reason in find_in_each(events, *call.api.stop)} - _STILL_GOING
    if not is_stream and (document is not None or not events):
        is_answered = is_whole or document is not None
    else:
        has_ended = body.rstrip().endswith(b"[DONE]") or bool(stops and (usage or is_whole))
        is_answered = has_ended and not any(find_in_each(events, *_ERRORS)) and "error" not in stops
    if usage and call.api.stored:
        _note_stored(call, events, usage.input_tokens + usage.output_tokens)
    seen = "" if is_answered and usage else "".join(text for _, text in _output(events))
    hit_cap = bool(stops & _CAPPED)
    is_unusable = hit_cap and (call.wants_structure() or not _is_plain_text(events))
    return Reply("answered" if is_answered else "unfinished", usage, seen, hit_cap, is_unusable)


def _note_stored(call: Call, events: list[Any], tokens: int) -> None:
    if name := _last_text(events, "id", "response.id"):
        stored_tokens.put(name, tokens)
    if call.stored and "previous_response_id" not in call.body:  # a conversation grows, unlike a response
        stored_tokens.put(call.stored, tokens)


def _is_plain_text(events: list[Any]) -> bool:
    """Whether the model said something, and began no tool call."""
    keys = {key for event in events for key, text in _texts(event, "") if text.strip() or key in _CALLED}
    return bool(keys & _SAID) and not keys & _CALLED


def _last_text(events: list[Any], *paths: str) -> str | None:
    return first_text(find_in_each(events, *paths)[::-1], "*")


def _usage_report(call: Call, events: list[Any]) -> dict[str, Any]:
    """Counts in a stream are running totals, and an event may give only some of them."""
    if call.api is OLLAMA and (outputs := find_in_each(events, "eval_count")):
        return {"input_tokens": sum(find_in_each(events, "prompt_eval_count")), "output_tokens": outputs[-1]}
    reports = [report for report in find_in_each(events, *call.api.usage) if isinstance(report, dict)]
    return {name: count for report in reports for name, count in report.items() if count is not None}


def _events(body: bytes) -> Iterator[Any]:
    """From server-sent events, lines of JSON or an AWS event stream."""
    for payload in _aws_payloads(body) if body.startswith(b"\0") else _json_lines(body):
        event = decode(payload)
        if wrapped := isinstance(event, dict) and event.get("bytes"):  # Bedrock relays another API's event
            event = decode(base64.b64decode(wrapped))
        if event is not None:
            yield event


def _json_lines(body: bytes) -> Iterator[bytes]:
    lines = (line.removeprefix(b"data:").lstrip() for line in body.splitlines())
    return (line for line in lines if line.startswith(b"{"))


def _aws_payloads(body: bytes) -> Iterator[bytes]:
    """A frame is its length, its headers' length, a checksum, the headers, the payload and a checksum."""
    start = 0
    while (length := int.from_bytes(body[start : start + 4])) and start + length <= len(body):
        yield body[start + 12 + int.from_bytes(body[start + 4 : start + 8]) : start + length - 4]
        start += length


def _output(events: list[Any]) -> Iterator[tuple[str, str]]:
    for event in events:
        kind = first_text(event, "type") or ""
        # A Responses stream repeats its text in later events, and sends sound as base64.
        if not kind.startswith("response.") or (kind.endswith(".delta") and "audio.delta" not in kind):
            yield from _texts(event, "")


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Each with its key. A Responses answer repeats the request's tools."""
    if isinstance(value, str) and key in _OUTPUT_TEXT:
        yield key, value
    elif isinstance(value, list) and key != "tools":
        for item in value:
            yield from _texts(item, key)
    elif isinstance(value, dict):
        if key in TOOL_ARGUMENTS:
            yield key, encode(value).decode() if value else ""
        else:
            for name, item in value.items():
                yield from _texts(item, name)
