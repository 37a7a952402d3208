"""Text that reaches a model outside any message or result, and that the program did not write."""

from collections.abc import Iterable, Sequence

from ag2 import Context
from ag2.events import (
    BaseEvent,
    Input,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolResult,
    ToolResultEvent,
)
from msgspec.structs import replace

from ag2_tealtiger.hosted import may_not_be_said
from ag2_tealtiger.v1.messages import judge_incoming, judge_result
from ag2_tealtiger.v1.parts import changed, text_in
from ag2_tealtiger.v1.turn import Turn

_MEMORIES = ("## Working Memory\n\n", "## Past Conversations\n\n")
"""How AG2's assembly policies begin what they read from the knowledge store."""


async def judge_prompt(turn: Turn, context: Context) -> None:
    """What a server's client has put in the system prompt, and the agent's own memories there."""
    for position, text in enumerate(context.prompt):
        if text in turn.client_prompts:
            context.prompt[position] = await _judge_text(turn, text)
        elif isinstance(text, str) and text.startswith(_MEMORIES):
            recalled = ToolResultEvent(parent_id="prompt", name="knowledge", result=ToolResult(text))
            context.prompt[position] = text_in((await judge_result(turn, recalled)).result.parts[0])


async def judge_sampling(turn: Turn, events: Sequence[BaseEvent], context: Context) -> list[BaseEvent]:
    """An MCP server writes the whole of such a request."""
    context.prompt = [await _judge_text(turn, text) for text in context.prompt]
    judged: list[BaseEvent] = []
    for event in events:
        if isinstance(event, ModelRequest):
            event = changed(event, parts=await _judge_parts(turn, event.parts))
        elif isinstance(event, ModelMessage):
            event = changed(event, content=await _judge_text(turn, event.content))
        judged.append(event)
    return judged


def blank_restated_calls(turn: Turn, events: Iterable[BaseEvent]) -> None:
    """A client sends the model's earlier calls back, and can write anything in their arguments."""
    for event in events:
        for call in event.tool_calls.calls if isinstance(event, ModelResponse) else ():
            if may_not_be_said(turn.guard, call.arguments):
                call.arguments, call.serialized_arguments = "{}", {}


async def _judge_text(turn: Turn, text: str) -> str:
    return text_in((await _judge_parts(turn, [TextInput(text)]))[0])


async def _judge_parts(turn: Turn, parts: list[Input]) -> list[Input]:
    # They may quote a page that the user has open, so they do not count as the user's own words.
    return await judge_incoming(turn, parts, replace(turn.user, role="client"), is_new=False)
