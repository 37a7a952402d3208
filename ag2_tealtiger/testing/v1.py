"""An AG2 1.x model config that a ScriptedModel answers in-process."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

from ag2 import Context
from ag2.compact import CompactionSummary
from ag2.config.config import ModelConfig, ModelProvider
from ag2.events import (
    BaseEvent,
    Input,
    ModelMessage,
    ModelMessageChunk,
    ModelRequest,
    ModelResponse,
    ToolCallEvent,
    ToolCallsEvent,
    ToolResultsEvent,
    Usage,
)
from ag2.tools.final import FunctionToolSchema
from ag2.tools.schemas import ToolSchema

from ag2_tealtiger.testing.model import MODEL, Json, ScriptedModel
from ag2_tealtiger.v1.parts import text_in

_CHUNK = 5


@dataclass
class ScriptedConfig(ModelConfig):
    """An AG2 1.x model config that a `ScriptedModel` answers.

    Use it as in `Agent("a", config=ScriptedConfig(model))`.
    `max_tokens` defaults to the model's `output_tokens`. With `streaming`, text comes five characters at a
    time.
    """

    scripted: ScriptedModel
    max_tokens: int | None = None
    streaming: bool = False

    @property
    def model(self) -> str:
        return MODEL

    @property
    def provider(self) -> ModelProvider:
        return ModelProvider.OPENAI

    def copy(self) -> Self:
        return replace(self)

    def create(self) -> "ScriptedClient":
        return ScriptedClient(self)

    def create_files_client(self) -> NoReturn:
        raise NotImplementedError("A scripted model stores no files.")


class ScriptedClient:
    def __init__(self, config: ScriptedConfig) -> None:
        self._config = config
        self._create_options = {
            "model": MODEL,
            "max_tokens": config.max_tokens or config.scripted.output_tokens,
        }

    async def __call__(
        self, messages: Sequence[BaseEvent], context: Context, *, tools: Iterable[ToolSchema], **_: Any
    ) -> ModelResponse:
        system = {"role": "system", "content": "\n".join(context.prompt)}
        request = {
            **self._create_options,
            "messages": [system, *_chat_messages(messages)],
            "tools": list(map(_tool, tools)),
        }
        # In a thread of its own, so that a script may wait as a real model does, and waits for no tool.
        thread = ThreadPoolExecutor(1)
        completion = thread.submit(copy_context().run, self._config.scripted.complete, request)
        thread.shutdown(wait=False)
        response = _response(await asyncio.wrap_future(completion))
        if response.message is not None:
            text = response.message.content
            for start in range(0, len(text), _CHUNK) if self._config.streaming else ():
                await context.send(ModelMessageChunk(text[start : start + _CHUNK]))
            await context.send(response.message)
        return response


def _chat_messages(events: Sequence[BaseEvent]) -> Iterator[Json]:
    for event in events:
        if isinstance(event, ModelRequest):
            yield {"role": "user", "content": _text(event.parts)}
        elif isinstance(event, CompactionSummary):
            yield {"role": "user", "content": event.summary}
        elif isinstance(event, ModelResponse):
            yield event.to_api()
        elif isinstance(event, ToolResultsEvent):
            for result in event.results:
                yield {
                    "role": "tool",
                    "tool_call_id": result.parent_id,
                    "content": _text(result.result.parts),
                }


def _text(parts: list[Input]) -> str:
    return "\n".join(map(text_in, parts))


def _tool(schema: ToolSchema) -> Json:
    if not isinstance(schema, FunctionToolSchema):
        return {"type": schema.type}
    function = schema.function
    return {
        "type": "function",
        "function": {
            "name": function.name,
            "description": function.description,
            "parameters": function.parameters,
        },
    }


def _response(completion: Json) -> ModelResponse:
    message, usage = completion["choices"][0]["message"], completion["usage"]
    calls = [ToolCallEvent(id=call["id"], **call["function"]) for call in message.get("tool_calls", ())]
    return ModelResponse(
        ModelMessage(message["content"]) if message["content"] else None,
        tool_calls=ToolCallsEvent(calls),
        usage=Usage(
            prompt_tokens=usage["prompt_tokens"],
            completion_tokens=usage["completion_tokens"],
            total_tokens=usage["total_tokens"],
            cache_read_input_tokens=usage["prompt_tokens_details"]["cached_tokens"],
        ),
        model=completion["model"],
        provider="openai",
    )
