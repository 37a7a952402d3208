"""The parts of a system prompt that the program did not write: a client's, and an agent's own memories."""

from ag2 import Context
from ag2.events import TextInput, ToolResult, ToolResultEvent
from msgspec.structs import replace

from ag2_tealtiger.v1.messages import judge_incoming, judge_result
from ag2_tealtiger.v1.parts import text_in
from ag2_tealtiger.v1.turn import Turn

_MEMORIES = ("## Working Memory\n\n", "## Past Conversations\n\n")
"""How AG2's assembly policies begin what they read from the knowledge store."""


async def judge_prompt(turn: Turn, context: Context) -> None:
    for position, text in enumerate(context.prompt):
        if text in turn.client_prompts:
            # It may quote a page that the user has open, so it does not count as the user's own words.
            client = replace(turn.user, role="client")
            parts = await judge_incoming(turn, [TextInput(text)], client, is_new=False)
        elif isinstance(text, str) and text.startswith(_MEMORIES):
            recalled = ToolResultEvent(parent_id="prompt", name="knowledge", result=ToolResult(text))
            parts = (await judge_result(turn, recalled)).result.parts
        else:
            continue
        if (judged := text_in(parts[0])) != text:
            context.prompt[position] = judged
