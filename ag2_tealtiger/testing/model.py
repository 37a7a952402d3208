"""A scripted model that speaks OpenAI's chat format and keeps its own bill."""

import json
import threading
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

MODEL = "gpt-4o-2024-08-06"
_DOLLARS_PER_MILLION = {"input": 2.50, "cached": 1.25, "output": 10.00}

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    """A tool call to propose. Text arguments are sent as they are, so they can be malformed."""

    tool: str
    """The tool's name."""
    arguments: Json | str = field(default_factory=dict)
    """A dict, or the JSON text that the model writes."""


Reply = str | Call | list[Call] | Exception


class BadRequest(Exception):
    """A request that a real provider would refuse."""


class ScriptedModel:
    """A model that answers from a script, so that you can test governed agents with no key.

    `script` is a list of replies, after which it says "done", or a function from a request to a reply. A
    reply is a text, a `Call`, a list of calls, or an exception to raise. The model bills as gpt-4o, and
    counts four characters of a request's messages as one input token.
    """

    def __init__(
        self,
        script: Iterable[Reply] | Callable[[Json], Reply] = (),
        *,
        output_tokens: int = 20,
        cached_tokens: int = 0,
    ) -> None:
        self.output_tokens = output_tokens
        """How many output tokens each reply is billed as."""
        self.cached_tokens = cached_tokens
        """How many of each request's input tokens are billed as cached."""
        self.requests: list[Json] = []
        """The requests that it has received, in OpenAI's chat format. Look here for what the model saw."""
        self.bill = 0.0
        """What all its replies have cost, in dollars."""
        self._script = script if callable(script) else iter(script)
        self._lock = threading.Lock()

    def complete(self, request: Json) -> Json:
        """Answer the body of an OpenAI chat completion request with the body of a response."""
        sent = json.dumps(request, default=str)
        request = json.loads(sent)
        _check_calls_are_answered(request["messages"])
        self.requests.append(request)
        reply = self._script(request) if callable(self._script) else next(self._script, "done")
        if isinstance(reply, Exception):
            raise reply
        message = _assistant_message(reply)
        ending = "tool_calls" if "tool_calls" in message else "stop"
        return {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": 0,
            "model": MODEL,
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": self._charge(
                sum(len(str(m.get("content") or "")) for m in request["messages"]) // 4 + 1
            ),
        }

    def _charge(self, input_tokens: int) -> Json:
        cached = min(self.cached_tokens, input_tokens)
        tokens = {"input": input_tokens - cached, "cached": cached, "output": self.output_tokens}
        with self._lock:
            self.bill += sum(count * _DOLLARS_PER_MILLION[kind] for kind, count in tokens.items()) / 1e6
        return {
            "prompt_tokens": input_tokens,
            "completion_tokens": self.output_tokens,
            "total_tokens": input_tokens + self.output_tokens,
            "prompt_tokens_details": {"cached_tokens": cached},
        }


def _assistant_message(reply: str | Call | list[Call]) -> Json:
    if isinstance(reply, str):
        return {"role": "assistant", "content": reply}
    calls = [
        {
            "id": f"call_{uuid.uuid4().hex}",
            "type": "function",
            "function": {
                "name": call.tool,
                "arguments": call.arguments
                if isinstance(call.arguments, str)
                else json.dumps(call.arguments),
            },
        }
        for call in ([reply] if isinstance(reply, Call) else reply)
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def _check_calls_are_answered(messages: list[Json]) -> None:
    waiting: set[str] = set()
    for message in [*messages, {"role": "end"}]:
        if message["role"] == "tool":
            if message.get("tool_call_id") not in waiting:
                raise BadRequest("A tool message answers no preceding tool call.")
            waiting.remove(message["tool_call_id"])
        elif waiting:
            raise BadRequest(f"Tool calls were left unanswered: {sorted(waiting)}.")
        else:
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
