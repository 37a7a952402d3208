"""The gate on a turn's stream. It sees each event before the history or any subscriber does."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from ag2 import Context
from ag2.context import Stream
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

from ag2_tealtiger.v1.content import (
    incoming,
    outside_result,
    remember,
    remember_reply,
    response_of_middleware,
)
from ag2_tealtiger.v1.events import changed, with_parts
from ag2_tealtiger.v1.history import judge_event
from ag2_tealtiger.v1.parts import sendable, text_in
from ag2_tealtiger.v1.provider_tools import record_use
from ag2_tealtiger.v1.tool_calls import ToolGate, was_judged
from ag2_tealtiger.v1.turn import Turn

Send = Callable[[BaseEvent, Context], Awaitable[None]]


class StreamGate:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    @contextmanager
    def installed(self, stream: Stream) -> Iterator[None]:
        # An interrupting subscriber would come after the user's own, and costs a Pydantic model a turn.
        stream.send = partial(self._send, stream.send)  # type: ignore[method-assign]
        try:
            yield
        finally:
            del stream.send

    async def admit_opening(self, event: BaseEvent) -> BaseEvent:
        turn = self._turn
        if not isinstance(event, ModelRequest):
            return await judge_event(turn, event)
        if turn.started_by and turn.parent and turn.parent.guard is turn.guard:  # judged as the parent's call
            parts = sendable(event.parts)
        else:
            sender = turn.parent.actor if turn.parent else turn.user
            parts = await incoming(turn, event.parts, sender, is_new=True)
        turn.admitted += parts
        return changed(event, parts=parts)

    async def _send(self, send: Send, event: BaseEvent, context: Context) -> None:
        turn = self._turn
        if turn.held is not None and turn.held.takes(event):
            return
        if isinstance(event, ModelRequest):
            event = changed(event, parts=await self._admit_input(event.parts))
        elif isinstance(event, HumanMessage):
            answer = await incoming(turn, [TextInput(event.content)], turn.user, is_new=True)
            event = changed(event, content=text_in(answer[0]))
        elif isinstance(event, ToolResultEvent) and not isinstance(event, BuiltinToolResultEvent):
            event = await self._admit_result(event, context)
        elif isinstance(event, ModelResponse) and event.response_force:
            remember_reply(turn, event.content or "")  # a tool's final result
        elif isinstance(event, ModelResponse):
            event = await response_of_middleware(turn, event)
        elif isinstance(event, ToolResultsEvent):
            event = await judge_event(turn, event)  # known by now, unless middleware wrote it
        elif isinstance(event, BuiltinToolCallEvent):
            await record_use(turn, event.name)
        await send(event, context)

    async def _admit_input(self, parts: list[Input]) -> list[Input]:
        """AG2 puts enqueued input in front of the opening message, and middleware may have added to it."""
        turn = self._turn
        admitted = set(map(id, turn.admitted))
        if fresh := [part for part in parts if id(part) not in admitted]:
            judged = await incoming(turn, fresh, turn.user, is_new=True)
            if judged is not fresh:
                parts = [*judged, *(part for part in parts if id(part) in admitted)]
        remember(turn, parts)
        return parts

    async def _admit_result(self, result: ToolResultEvent, context: Context) -> ToolResultEvent:
        turn = self._turn
        if isinstance(result, ToolNotFoundEvent) and result.parent_id in turn.proposed:
            result = await _judge_unknown_tool(turn, result, context)
        if not was_judged(result):
            return await outside_result(turn, result)
        result = with_parts(result, sendable(result.result.parts))
        remember(turn, result.result.parts, result.parent_id)
        return result


async def _judge_unknown_tool(turn: Turn, not_found: ToolResultEvent, context: Context) -> ToolResultEvent:
    """No middleware sees such a call, but it belongs on record and counts toward limits."""

    async def fail(event: ToolCallEvent, context: Context) -> ToolResultEvent:
        return not_found

    call = turn.proposed[not_found.parent_id]
    result = await ToolGate(call, context, turn=turn).on_tool_execution(fail, call, context)
    assert isinstance(result, ToolResultEvent)
    return result
