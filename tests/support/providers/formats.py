"""What each API answers. A format gives the whole response, and the events that stream the same."""

import base64
import json
import struct
import zlib
from dataclasses import dataclass

WORD = "word "


@dataclass
class Answer:
    model: str
    input: int
    """Including the cached tokens."""
    cached: int
    written: int
    thinking: int
    is_cut: bool
    is_paused: bool
    tier: str | None
    extra_usage: dict

    @property
    def output(self):
        return self.written + self.thinking

    @property
    def pieces(self):
        """One word for each token written, in up to ten pieces."""
        size = max(1, -(-self.written // 10))
        return [WORD * min(size, self.written - start) for start in range(0, self.written, size)]

    @property
    def text(self):
        return WORD * self.written


def chat(answer):
    # xAI leaves thinking out of `completion_tokens`.
    completion = answer.written if answer.model.startswith("grok") else answer.output
    usage = {
        "prompt_tokens": answer.input,
        "completion_tokens": completion,
        "total_tokens": answer.input + answer.output,
        "prompt_tokens_details": {"cached_tokens": answer.cached},
        "completion_tokens_details": {"reasoning_tokens": answer.thinking},
        **answer.extra_usage,
    }
    head = {"id": "c", "created": 1, "model": answer.model, "system_fingerprint": "f"}
    head |= {"service_tier": answer.tier} if answer.tier else {}
    stop = "length" if answer.is_cut else "stop"
    choice = {"index": 0, "finish_reason": stop, "message": {"role": "assistant", "content": answer.text}}
    whole = {**head, "object": "chat.completion", "choices": [choice], "usage": usage, "time_info": {}}

    def chunk(text, reason):
        delta = {"index": 0, "delta": {"role": "assistant", "content": text}, "finish_reason": reason}
        return {**head, "object": "chat.completion.chunk", "choices": [delta]}

    end = {"x_groq": {"id": "c", "usage": usage}} if answer.model.endswith("versatile") else {"usage": usage}
    return whole, [*(chunk(piece, None) for piece in answer.pieces), chunk("", stop) | end]


def _responses_usage(answer):
    return {
        "input_tokens": answer.input,
        "input_tokens_details": {"cached_tokens": answer.cached, "cache_write_tokens": 0},
        "output_tokens": answer.output,
        "output_tokens_details": {"reasoning_tokens": answer.thinking},
        "total_tokens": answer.input + answer.output,
    }


def responses(answer):
    status = "incomplete" if answer.is_cut else "completed"
    content = [{"type": "output_text", "text": answer.text, "annotations": []}]
    item = {"type": "message", "id": "m", "role": "assistant", "status": status, "content": content}
    head = {"id": "r", "object": "response", "created_at": 1, "model": answer.model, "error": None}
    whole = {
        **head,
        "status": status,
        "incomplete_details": {"reason": "max_output_tokens"} if answer.is_cut else None,
        "service_tier": answer.tier,
        "output": [item],
        "usage": _responses_usage(answer),
    }
    place = {"item_id": "m", "output_index": 0, "content_index": 0}
    return whole, [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        *({"type": "response.output_text.delta", **place, "delta": piece} for piece in answer.pieces),
        {"type": "response.output_text.done", **place, "text": answer.text},
        {"type": f"response.{status}", "response": whole},
    ]


def anthropic(answer):
    stop = "max_tokens" if answer.is_cut else "pause_turn" if answer.is_paused else "end_turn"
    usage = {
        "input_tokens": answer.input - answer.cached,
        "cache_read_input_tokens": answer.cached,
        "output_tokens": answer.output,
        **answer.extra_usage,
    }
    head = {"id": "m", "type": "message", "role": "assistant", "model": answer.model}
    whole = {**head, "content": [{"type": "text", "text": answer.text}], "stop_reason": stop, "usage": usage}
    deltas = [{"type": "text_delta", "text": piece} for piece in answer.pieces]
    return whole, [
        {"type": "message_start", "message": {**head, "content": [], "usage": {**usage, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": answer.output}},
        {"type": "message_stop"},
    ]


def gemini(answer):
    def chunk(text, usage, **stop):
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, **stop}
        usage = {"promptTokenCount": answer.input, **usage}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": answer.model}

    usage = {
        "cachedContentTokenCount": answer.cached,
        "candidatesTokenCount": answer.written,
        "thoughtsTokenCount": answer.thinking,
        "totalTokenCount": answer.input + answer.output,
        **answer.extra_usage,
    }
    stop = "MAX_TOKENS" if answer.is_cut else "STOP"
    events = [*(chunk(piece, {}) for piece in answer.pieces), chunk("", usage, finishReason=stop)]
    return chunk(answer.text, usage, finishReason=stop), events


def converse(answer):
    stop = {"stopReason": "max_tokens" if answer.is_cut else "end_turn"}
    usage = {
        "inputTokens": answer.input - answer.cached,
        "cacheReadInputTokens": answer.cached,
        "outputTokens": answer.output,
        "totalTokens": answer.input + answer.output,
    }
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    message = {"role": "assistant", "content": [{"text": answer.text}]}
    return {"output": {"message": message}, **stop, **metadata}, [
        {"messageStart": {"role": "assistant"}},
        *({"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": p}}} for p in answer.pieces),
        {"contentBlockStop": {"contentBlockIndex": 0}},
        {"messageStop": stop},
        {"metadata": metadata},
    ]


def ollama(answer):
    def chunk(text, **end):
        message = {"role": "assistant", "content": text}
        return {"model": answer.model, "created_at": "now", "message": message, "done": bool(end), **end}

    stop = "length" if answer.is_cut else "stop"
    end = {"done_reason": stop, "prompt_eval_count": answer.input, "eval_count": answer.output}
    return chunk(answer.text, **end), [*map(chunk, answer.pieces), chunk("", **end)]


def cohere(answer):
    counts = {"input_tokens": answer.input, "output_tokens": answer.output}
    stop = "MAX_TOKENS" if answer.is_cut else "COMPLETE"
    end = {"finish_reason": stop, "usage": {"billed_units": counts, "tokens": counts}}
    message = {"role": "assistant", "content": [{"type": "text", "text": answer.text}]}
    return {"id": "c", "message": message, **end}, [
        {"type": "message-start", "id": "c"},
        *({"type": "content-delta", "delta": {"message": {"content": {"text": p}}}} for p in answer.pieces),
        {"type": "message-end", "delta": end},
    ]


def dashscope(answer):
    def chunk(text, stop, output):
        choice = {"finish_reason": stop, "message": {"role": "assistant", "content": [{"text": text}]}}
        usage = {"input_tokens": answer.input, "output_tokens": output}
        return {"request_id": "r", "output": {"choices": [choice]}, "usage": usage}

    stop = "length" if answer.is_cut else "stop"
    events = [*(chunk(piece, "null", 1) for piece in answer.pieces), chunk("", stop, answer.output)]
    return chunk(answer.text, stop, answer.output), events


def xai(answer):
    usage = {
        "prompt_tokens": answer.input,
        "cached_prompt_text_tokens": answer.cached,
        "completion_tokens": answer.written,
        "reasoning_tokens": answer.thinking,
    }
    stop = {"finish_reason": "REASON_MAX_LEN" if answer.is_cut else "REASON_STOP"}

    def chunk(field, text, **end):
        return {
            "model": answer.model,
            "outputs": [{field: {"role": "ROLE_ASSISTANT", "content": text}, **end}],
        }

    events = [
        *(chunk("delta", piece) for piece in answer.pieces),
        {**chunk("delta", "", **stop), "usage": usage},
    ]
    return {**chunk("message", answer.text, **stop), "usage": usage}, events


def decisions(answer):
    answers = [{"type": "predicate", "probability": 0.9}]
    return {"model": answer.model, "answers": answers, "usage": _responses_usage(answer)}, []


def system_one(answer):
    usage = {"input_tokens": answer.input, "output_tokens": answer.output}
    return {"model": answer.model, "answers": {"answer": {"type": "noul", "noul": 0.9}}, "usage": usage}, []


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def json_line(event):
    return json.dumps(event).encode() + b"\n"


def aws_frame(event):
    if "type" in event:  # Anthropic's, which Bedrock relays
        event = {"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}}
    ((kind, payload),) = event.items()
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value)) + value
        for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode()))
    )
    body = json.dumps(payload).encode()
    frame = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + body
    return frame + struct.pack(">I", zlib.crc32(frame))
