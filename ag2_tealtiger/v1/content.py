"""Judges messages, and the results of tools that ran elsewhere. Each is remembered, and scanned once."""

from ag2.events import Input, ModelMessage, ModelResponse, TextInput, ToolResultEvent

from ag2_tealtiger.v1.events import changed, with_parts
from ag2_tealtiger.v1.parts import going_on, payload_of, sendable, text_in
from ag2_tealtiger.v1.turn import Turn
from tealtiger.actions import Action, Actor


async def incoming(turn: Turn, parts: list[Input], sender: Actor, *, is_new: bool) -> list[Input]:
    """A message to the agent, as it may go on. A new one is judged even if its text is known."""
    if turn.channel is not None and (origin := turn.channel.origin(*map(text_in, parts))):
        if origin.judged:
            return parts
        sender, is_new = origin.actor, False
    action = Action("message", sender, recipient=turn.actor.agent)
    if turn.parent is not None and sender is turn.parent.actor:
        action = turn.parent.action("message", recipient=turn.actor.agent)
    return await _judge(turn, action, parts, is_new)


async def outgoing(turn: Turn, text: str, *, is_new: bool) -> str:
    """What the agent says, as it may go on. A child's approved reply goes to its parent."""
    recipient = turn.parent.actor.agent if turn.parent else None
    action = turn.action("message", recipient=recipient)
    text = text_in((await _judge(turn, action, [TextInput(text)], is_new))[0])
    if is_new:
        turn.said.add(text)
    return text


async def response_of_middleware(turn: Turn, response: ModelResponse) -> ModelResponse:
    """Middleware may answer in the model's place, or rewrite its answer. Any other response passes."""
    said = response.content
    if not said or said in turn.said:
        return response
    judged = await outgoing(turn, said, is_new=True)
    return response if judged == said else changed(response, message=ModelMessage(judged))


async def outside_result(turn: Turn, result: ToolResultEvent) -> ToolResultEvent:
    """A result from a client, from middleware or from history."""
    action = turn.action("tool_result", tool=result.name or "unknown", call_id=result.parent_id)
    return with_parts(result, await _judge(turn, action, result.result.parts, is_new=False))


def remember(turn: Turn, parts: list[Input], call_id: str | None = None) -> None:
    """For what was judged in another way, or what the guard itself wrote."""
    turn.memory.verdicts[_key(parts, call_id)] = None


def remember_reply(turn: Turn, text: str) -> None:
    turn.said.add(text)
    remember(turn, [TextInput(text)])


async def _judge(turn: Turn, action: Action, parts: list[Input], is_new: bool) -> list[Input]:
    verdicts, key = turn.memory.verdicts, _key(parts, action.call_id)
    if parts and (is_new or key not in verdicts):
        action.payload, action.recalled = payload_of(parts), not is_new
        judged = sendable(going_on(parts, await turn.guard.a_decide(action)))
        remember(turn, judged, action.call_id)
        if judged is not parts:
            verdicts.setdefault(key, judged)  # the same words may stand earlier, and were allowed then
        return judged
    return verdicts.get(key) or parts


def _key(parts: list[Input], call_id: str | None) -> int:
    return hash((call_id, *map(text_in, parts)))
