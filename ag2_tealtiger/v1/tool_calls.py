"""The middleware around each tool: the call is judged, then its result.

This is the hot path. It reads events through `__dict__`, since each of AG2's fields is a Python call.
"""

import json
from asyncio import CancelledError
from copy import copy
from functools import partial
from types import FunctionType
from typing import Any

from ag2 import Context
from ag2.events import TextInput, ToolCallEvent, ToolResultEvent
from ag2.middleware import ToolExecution, ToolMiddleware, ToolResultType

from ag2_tealtiger.patching import Original
from ag2_tealtiger.v1.iterators import read_and_renewed, with_iterators_named
from ag2_tealtiger.v1.memory import starts_with
from ag2_tealtiger.v1.messages import remember
from ag2_tealtiger.v1.parts import going_on, payload_of, sendable, text_in, with_notice, with_parts
from ag2_tealtiger.v1.standing import keep_decided
from ag2_tealtiger.v1.tools import ToolProfile, profile_of
from ag2_tealtiger.v1.turn import TurnMiddleware, delegating_tool
from tealtiger.actions import Action, Decision, Outcome, ToolFacts

_JUDGED = "_tealtiger_judged"
"""Holds a result's call id and payload as it left this middleware, until it is sent to the stream."""
_LAYER = "_tealtiger_layer"
"""Holds a tool's own middleware and what that wraps, on the function in which AG2 joins them."""


class ToolCallMiddleware(TurnMiddleware):
    async def on_tool_execution(
        self, call_next: ToolExecution, event: ToolCallEvent, context: Context
    ) -> ToolResultType:
        if type(call_next) is FunctionType and (layer := vars(call_next).get(_LAYER)):
            return await self._inside_own_middleware(layer[0], layer[1], event, context)
        turn, profile = self._turn, profile_of(call_next)
        guard, name, call_id = turn.guard, event.__dict__["name"], event.__dict__["id"]
        if guard.policy_set.tokenizes:  # so that it is not judged again as history
            remember(turn, [TextInput(event.arguments)], call_id)
        if call_id in turn.malformed:
            event = _with_arguments(event, turn.malformed[call_id], None)
        proposed = event.__dict__.get("_serialized_arguments") or _parse(event)
        if turn.has_other_middleware and type(proposed) is dict:
            proposed = self._without_iterators(event)
        arguments = profile.effective(proposed)
        differing = None if arguments is proposed else proposed
        action = Action("tool_call", turn.actor, name, arguments, None, call_id, differing, profile.plumbing)
        action.works_for, action.bound_by, action.outer = turn.works_for, turn.bound_by, turn.outer
        action.tool_facts = partial(self._facts, profile, context)
        action.convert, action.delegates = profile.effective, profile.delegates
        call = await guard.a_decide(action)
        if not call.allowed:
            return self._in_place(ToolResultEvent.from_call(event, call.denial), call)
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
        # A cursor that other middleware may want is left unread, and judged once that is done with it.
        payload = payload_of(fields["result"].parts, not turn.has_other_middleware or turn.enforcing)
        fields[_JUDGED] = call_id, payload
        outcome: Outcome = "failed" if "error" in fields else "executed"
        action = Action("tool_result", turn.actor, name, payload, call=call, outcome=outcome)
        action.works_for, action.bound_by, action.outer = turn.works_for, turn.bound_by, turn.outer
        ending = await guard.a_decide(action)
        if ending.allowed and not (ending.modified or call.notice) and ending.approval_id is None:
            return result
        parts = going_on(result.result.parts, ending)
        return self._in_place(with_parts(result, with_notice(parts, call.notice)), ending)

    def _facts(self, profile: ToolProfile, context: Context, arguments: Any) -> ToolFacts:
        return profile.facts(arguments, context)

    async def _inside_own_middleware(
        self, hook: ToolMiddleware, inner: ToolExecution, event: ToolCallEvent, context: Context
    ) -> ToolResultType:
        """A tool's own middleware may rewrite or repeat the call, so the call is judged inside it."""
        self._turn.has_other_middleware = True
        judged = partial(self.on_tool_execution, inner)
        if self._denies(inner, event):  # or the middleware might ask a person, or do the work itself
            return await judged(event, context)
        return await hook(judged, event, context)

    def _without_iterators(self, event: ToolCallEvent) -> Any:
        """Middleware may put one among the arguments. Only a guard that enforces may read it."""
        if not self._turn.enforcing:
            return with_iterators_named(event.serialized_arguments)
        read, event.serialized_arguments = read_and_renewed(event.serialized_arguments)
        return read

    def _in_place(self, answer: ToolResultEvent, decision: Decision) -> ToolResultEvent:
        """An answer that the guard wrote or redacted, or that a reviewer approved."""
        turn = self._turn
        if not decision.allowed:
            turn.refused_calls[answer.parent_id] = decision
        if not decision.allowed or decision.approval_id is not None:
            texts = list(map(text_in, sendable(answer.result.parts, enforcing=turn.enforcing)))
            keep_decided(turn.guard, turn.actor, decision, texts, answer.parent_id)
            if answer.result.final:  # it becomes the agent's reply as well
                keep_decided(turn.guard, turn.actor, decision, texts)
        answer.__dict__[_JUDGED] = answer.parent_id, payload_of(answer.result.parts)
        return answer

    def _denies(self, tool: ToolExecution, event: ToolCallEvent) -> bool:
        while layer := getattr(tool, _LAYER, None):
            tool = layer[1]
        return self._turn.enforcing and self._turn.denies_name(event.name, profile_of(tool).plumbing)


class UnknownToolMiddleware(ToolCallMiddleware):
    def _facts(self, profile: ToolProfile, context: Context, arguments: Any) -> ToolFacts:
        return ToolFacts(exists=False)


def label_layer(original: Original, hook: ToolMiddleware, inner: ToolExecution) -> Any:
    joined = original(hook, inner)
    setattr(joined, _LAYER, (hook, inner))
    return joined


def was_judged(result: ToolResultEvent) -> bool:
    """It came through this middleware, and no other has changed it since."""
    call_id, then = vars(result).pop(_JUDGED, (None, None))
    if call_id is None or call_id != result.parent_id:
        return False
    now = payload_of(result.result.parts)
    if type(then) is type(now) is list:
        return len(then) == len(now) and starts_with(then, now)
    return then is now


def outcome_of(error: BaseException) -> Outcome:
    return "cancelled" if isinstance(error, CancelledError) else "failed"


def _parse(event: ToolCallEvent) -> Any:
    try:
        return event.serialized_arguments
    except (ValueError, RecursionError):
        return event.arguments


def _with_arguments(event: ToolCallEvent, text: str, parsed: Any) -> ToolCallEvent:
    """AG2 keeps both forms, and a tool is run with the second."""
    event = copy(event)
    event.arguments, event.serialized_arguments = text, parsed
    return event
