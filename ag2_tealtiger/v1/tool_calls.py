"""The gate around each tool: the call is judged, then its result."""

import json
from asyncio import CancelledError
from copy import copy
from functools import partial
from types import FunctionType
from typing import Any

from ag2 import Context
from ag2.events import Input, ToolCallEvent, ToolErrorEvent, ToolResult, ToolResultEvent
from ag2.middleware import ToolExecution, ToolResultType

from ag2_tealtiger.v1.parts import payload_of, replacement_for, text_in
from ag2_tealtiger.v1.tools import profile_of
from ag2_tealtiger.v1.turn import Gate, running_tool
from tealtiger.actions import Action, Outcome

JUDGED = "_tealtiger_judged"
"""Set on a result that has been through this gate."""


class ToolGate(Gate):
    async def on_tool_execution(
        self, call_next: ToolExecution, event: ToolCallEvent, context: Context
    ) -> ToolResultType:
        if type(call_next) is FunctionType and call_next.__code__.co_freevars == ("hook", "inner"):
            return await self._inside_own_middleware(call_next, event, context)
        turn, profile = self._turn, profile_of(call_next)
        guard, actor, name = turn.guard, turn.actor, event.name
        if event.id in turn.malformed:
            event = _with_arguments(event, turn.malformed[event.id], None)
        try:
            proposed: Any = event.serialized_arguments
        except (ValueError, RecursionError):
            proposed = event.arguments
        arguments = profile.effective(proposed)
        differing = None if arguments is proposed else proposed
        call = await guard.a_decide(
            Action("tool_call", actor, name, arguments, turn.user_of, event.id, differing, profile.plumbing)
        )
        if not call.allowed:
            turn.refused_calls[event.id] = call
            return _judged(ToolResultEvent.from_call(event, call.denial))
        if call.modified:
            event = _with_arguments(event, json.dumps(call.payload), call.payload)
        running_tool.set(profile)
        try:
            result = await call_next(event, context)
        except BaseException as error:
            await guard.a_settle(call, None, outcome_of(error))
            raise
        if not isinstance(result, ToolResultEvent):  # a client will run it
            await guard.a_settle(call)
            return result
        parts = result.result.parts
        outcome: Outcome = "failed" if isinstance(result, ToolErrorEvent) else "executed"
        ending = await guard.a_decide(
            Action("tool_result", actor, name, payload_of(parts), call=call, outcome=outcome)
        )
        if not ending.allowed:
            turn.refused_calls[event.id] = ending
        return _judged(with_parts(result, replacement_for(parts, ending) or parts))

    async def _inside_own_middleware(
        self, wrapped: FunctionType, event: ToolCallEvent, context: Context
    ) -> ToolResultType:
        """A tool's own middleware may rewrite or repeat the call, so the gate moves inside it."""
        hook, inner = (cell.cell_contents for cell in wrapped.__closure__ or ())
        result: ToolResultType = await hook(partial(self.on_tool_execution, inner), event, context)
        return result


def outcome_of(error: BaseException) -> Outcome:
    return "cancelled" if isinstance(error, CancelledError) else "failed"


def with_parts(result: ToolResultEvent, parts: list[Input]) -> ToolResultEvent:
    if parts is result.result.parts:
        return result
    changed = copy(result)
    changed.result = ToolResult(parts=parts, final=result.result.final, metadata=result.result.metadata)
    if isinstance(changed, ToolErrorEvent):
        changed.error = RuntimeError(" ".join(map(text_in, parts)))
    return changed


def _judged(result: ToolResultEvent) -> ToolResultEvent:
    result.__dict__[JUDGED] = True
    return result


def _with_arguments(event: ToolCallEvent, text: str, parsed: Any) -> ToolCallEvent:
    changed = copy(event)
    changed.arguments, changed.serialized_arguments = text, parsed
    return changed
