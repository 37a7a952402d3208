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

from ag2_tealtiger.v1.parts import going_on, payload_of, text_in
from ag2_tealtiger.v1.tools import profile_of
from ag2_tealtiger.v1.turn import Gate, delegating_tool
from tealtiger.actions import Action, Decision, Outcome

JUDGED = "_tealtiger_judged"
"""Set on a result that has been through this gate."""


class ToolGate(Gate):
    async def on_tool_execution(
        self, call_next: ToolExecution, event: ToolCallEvent, context: Context
    ) -> ToolResultType:
        if type(call_next) is FunctionType and call_next.__code__.co_freevars == ("hook", "inner"):
            return await self._inside_own_middleware(call_next, event, context)
        # Fields are read from `__dict__` on this path: each of AG2's descriptors is a Python call.
        turn, fields, profile = self._turn, event.__dict__, profile_of(call_next)
        guard, actor, name, call_id = turn.guard, turn.actor, fields["name"], fields["id"]
        if call_id in turn.malformed:
            event = _with_arguments(event, turn.malformed[call_id], None)
        proposed = event.__dict__.get("_serialized_arguments") or _parse(event)
        arguments = proposed if profile.parameters is None else profile.effective(proposed)
        differing = None if arguments is proposed else proposed
        call = await guard.a_decide(
            Action("tool_call", actor, name, arguments, turn.user_of, call_id, differing, profile.plumbing)
        )
        if not call.allowed:
            return self._refusal(ToolResultEvent.from_call(event, call.denial), call)
        if call.modified:
            event = _with_arguments(event, json.dumps(call.payload), call.payload)
        if profile.delegates:
            delegating_tool.set(profile)
        try:
            result = await call_next(event, context)
        except BaseException as error:
            await guard.a_settle(call, None, outcome_of(error))
            raise
        if not isinstance(result, ToolResultEvent):  # a client will run it
            await guard.a_settle(call)
            return result
        fields = result.__dict__
        fields[JUDGED], parts = True, fields["result"].parts
        outcome: Outcome = "failed" if "error" in fields else "executed"
        ending = await guard.a_decide(
            Action("tool_result", actor, name, payload_of(parts), call=call, outcome=outcome)
        )
        if ending.allowed and not ending.modified:
            return result
        result = with_parts(result, going_on(parts, ending))
        return result if ending.allowed else self._refusal(result, ending)

    def _refusal(self, answer: ToolResultEvent, decision: Decision) -> ToolResultEvent:
        self._turn.refused_calls[answer.parent_id] = decision
        answer.__dict__[JUDGED] = True
        return answer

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


def _parse(event: ToolCallEvent) -> Any:
    try:
        return event.serialized_arguments
    except (ValueError, RecursionError):
        return event.arguments


def _with_arguments(event: ToolCallEvent, text: str, parsed: Any) -> ToolCallEvent:
    changed = copy(event)
    changed.arguments, changed.serialized_arguments = text, parsed
    return changed
