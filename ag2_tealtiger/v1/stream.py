"""Judges each event of a turn's stream before the history or any subscriber sees it."""

from collections.abc import Awaitable, Callable
from functools import partial

from ag2 import Context
from ag2.events import (
    BaseEvent,
    BuiltinToolCallEvent,
    BuiltinToolResultEvent,
    HumanMessage,
    Input,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolCallEvent,
    ToolNotFoundEvent,
    ToolResultEvent,
    ToolResultsEvent,
)

from ag2_tealtiger.v1 import messages
from ag2_tealtiger.v1.hosted import record_use
from ag2_tealtiger.v1.outside_calls import send_if_allowed
from ag2_tealtiger.v1.parts import changed, sendable, text_in, with_parts
from ag2_tealtiger.v1.tool_calls import UnknownToolMiddleware, was_judged
from ag2_tealtiger.v1.turn import Turn

Send = Callable[[BaseEvent, Context], Awaitable[None]]


async def judge_opening(turn: Turn, event: BaseEvent) -> BaseEvent:
    """The event that starts a turn, which dynamic prompts and middleware read before it is sent."""
    if not isinstance(event, ModelRequest):
        return await messages.judge_event(turn, event)
    if turn.opening is not None:  # the guard wrote it
        turn.remember_resumed(turn.opening)
        parts = event.parts
    elif turn.started_by and turn.parent and turn.parent.guard is turn.guard:  # judged as the parent's call
        parts = sendable(event.parts, enforcing=turn.enforcing)
    else:
        sender = turn.parent.actor if turn.parent else turn.user
        parts = await messages.judge_incoming(turn, event.parts, sender, is_new=True)
    turn.admitted += parts
    return changed(event, parts=parts)


async def send_judged(turn: Turn, send: Send, event: BaseEvent, context: Context) -> None:
    for each in await turn.instead_of(event) if turn.instead_of else (event,):
        await _send_judged(turn, send, each, context)


async def _send_judged(turn: Turn, send: Send, event: BaseEvent, context: Context) -> None:
    if isinstance(event, ModelRequest):
        event = changed(event, parts=await _judge_input(turn, event.parts))
    elif isinstance(event, HumanMessage):
        answer = await messages.judge_incoming(turn, [TextInput(event.content)], turn.user, is_new=True)
        event = changed(event, content=text_in(answer[0]))
    elif isinstance(event, ToolResultEvent) and not isinstance(event, BuiltinToolResultEvent):
        event = await _judge_result(turn, event, context)
    elif isinstance(event, ModelResponse) and event.response_force:
        messages.remember_reply(turn, event.content or "", is_ours=False)  # a tool's final result
    elif isinstance(event, ModelResponse):
        event = await messages.judge_response(turn, event)
    elif isinstance(event, ToolResultsEvent):
        event = await messages.judge_event(turn, event)  # known by now, unless middleware wrote it
    elif isinstance(event, BuiltinToolCallEvent):
        await record_use(turn, turn.hosted_as or event.name)
    elif turn.unwrapped_tools and type(event) is ToolCallEvent and event.name in turn.unwrapped_tools:
        send = partial(send_if_allowed, turn, send)
    await send(event, context)


async def _judge_input(turn: Turn, parts: list[Input]) -> list[Input]:
    """AG2 puts enqueued input in front of the opening message, and middleware may have added to it."""
    admitted = set(map(id, turn.admitted))
    if fresh := [part for part in parts if id(part) not in admitted]:
        judged = await messages.judge_incoming(turn, fresh, turn.user, is_new=True, is_enqueued=True)
        if judged is not fresh:
            parts = [*judged, *(part for part in parts if id(part) in admitted)]
    messages.remember(turn, parts)
    return parts


async def _judge_result(turn: Turn, result: ToolResultEvent, context: Context) -> ToolResultEvent:
    if isinstance(result, ToolNotFoundEvent):
        if result.parent_id not in turn.proposed:  # AG2's answer to a call that the model ran itself
            return result
        result = await _judge_unknown_tool(turn, result, context)
    if not was_judged(result):
        return await messages.judge_result(turn, result)
    result = with_parts(result, sendable(result.result.parts, enforcing=turn.enforcing))
    messages.remember(turn, result.result.parts, result.parent_id)
    return result


async def _judge_unknown_tool(turn: Turn, not_found: ToolResultEvent, context: Context) -> ToolResultEvent:
    """No middleware sees such a call, but it belongs on record and counts toward limits."""

    async def fail(event: ToolCallEvent, context: Context) -> ToolResultEvent:
        return not_found

    call = turn.proposed[not_found.parent_id]
    result = await UnknownToolMiddleware(call, context, turn=turn).on_tool_execution(fail, call, context)
    assert isinstance(result, ToolResultEvent)
    return result
