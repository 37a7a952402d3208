"""The middleware around the model. It is the innermost, so it sees the request that really leaves."""

import json
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from ag2 import Context
from ag2.events import (
    BaseEvent,
    DrainedModelRequest,
    Input,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextInput,
    ToolCallEvent,
    ToolCallsEvent,
)
from ag2.middleware import LLMCall
from ag2.tools.final import FunctionToolSchema
from ag2.tools.schemas import ToolSchema
from ag2.utils import MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY as CONFIG_KEY

from ag2_tealtiger.billing import RequestRefused
from ag2_tealtiger.v1 import acp, hosted
from ag2_tealtiger.v1.chunks import Chunks
from ag2_tealtiger.v1.hidden_calls import Request, charged, model_behind
from ag2_tealtiger.v1.messages import judge_outgoing, remember_reply, under_present_policies
from ag2_tealtiger.v1.offers import screened
from ag2_tealtiger.v1.parts import changed, text_in
from ag2_tealtiger.v1.prompts import judge_prompt
from ag2_tealtiger.v1.providers import request_for
from ag2_tealtiger.v1.stamps import stamped_request
from ag2_tealtiger.v1.standing import standing_of
from ag2_tealtiger.v1.tools import spec_of
from ag2_tealtiger.v1.turn import Turn, TurnMiddleware
from ag2_tealtiger.v1.window import live_window
from tealtiger.actions import ApprovedCall, Decision, Resumed
from tealtiger.checks.notices import APPROVED

MAX_REFUSED_ROUNDS = 10
"""AG2 puts no limit on a turn, so it ends after this many replies in a row with every call refused."""
_STUCK = f"The turn was ended after {MAX_REFUSED_ROUNDS} replies in which every call was refused."


class ModelCallMiddleware(TurnMiddleware):
    _refused_rounds = 0

    async def on_llm_call(
        self, call_next: LLMCall, events: Sequence[BaseEvent], context: Context
    ) -> ModelResponse:
        turn = self._turn
        if self._is_stuck():
            denial = await turn.note("model_call", "LOOP_LIMIT_EXCEEDED", _STUCK, denied=True)
            return await self._refuse(turn.refused_calls[next(iter(turn.proposed))], context, denial)
        # With nothing inside this middleware, what comes next is the client, with its options bound.
        bound = cast("partial[Any]", call_next)
        for agent in turn.names:
            turn.guard.tools.declare(agent, map(spec_of, bound.keywords["tools"]))
        opening, turn.opening = turn.opening, None
        if opening is not None and (response := await self._resume(opening, context)):
            return response
        return await self._call(bound, list(events), context)

    async def _call(self, bound: "partial[Any]", events: list[BaseEvent], context: Context) -> ModelResponse:
        turn = self._turn
        events = await under_present_policies(turn, events, context)
        await judge_prompt(turn, context)
        live = await live_window(turn, events, context.prompt, bound.keywords, with_shared=True)
        if live.refusal is not None:
            return await self._refuse(live.refusal, context)
        model = model_behind(bound.func, context.dependencies.get(CONFIG_KEY) or turn.agent_config)
        is_acp = acp.is_acp(model)
        if refusal := await (acp.refusal_of_agent(turn) if is_acp else hosted.refusal_of_config(turn, model)):
            return await self._refuse(refusal, context)
        tools = await hosted.permitted(turn, model, bound.keywords["tools"])
        options = {**bound.keywords, "tools": await screened(turn, tools)}
        request, is_own = request_for(model, live.items, options), turn.actor.role != "subtask"
        action = turn.action("model_call", request=request, resumable=is_own)
        action.follows_person = _follows_person(turn, events)
        call = await turn.guard.a_decide(action)
        if call.resumed is not None:
            resumed = _within_reach(call.resumed, tools)
            turn.remember_resumed(resumed)
            events = [*events, *await self._announce(resumed.notices, context)]
            return await self._resume(resumed, context) or await self._call(bound, events, context)
        if not call.allowed:
            return await self._refuse(call, context)
        if turn.policies_changed:  # while the call waited, so the request must be made up again
            await turn.guard.a_settle(call, None, "cancelled")
            return await self._call(bound, events, context)
        send = partial(model.client, live.events, context, **options)
        send = partial(hosted.recording_silent_uses, turn, model, tools, send)
        if is_acp:
            send = partial(acp.prompt, turn, model, events, live.events, context, **options)
        elif type(model.client).__module__.startswith("ag2.a2a."):
            with stamped_request(turn.guard, live.events, context):
                return await self._ask(call, send, context)
        return await self._ask(call, send, context)

    async def _ask(self, call: Decision, request: Request, context: Context) -> ModelResponse:
        turn, chunks = self._turn, Chunks(self._turn, context)
        try:
            with chunks.governed():
                response = self._with_sound_calls(await charged(turn, call, request))
        except RequestRefused as refused:
            await chunks.finish("", denial := self._denial(refused.decision))
            return ModelResponse(ModelMessage(denial))
        said = response.content or ""
        judged = said and await judge_outgoing(turn, said, is_new=True)
        await chunks.finish(said, judged)
        return response if judged == said else changed(response, message=ModelMessage(judged))

    async def _resume(self, resumed: Resumed, context: Context) -> ModelResponse | None:
        if resumed.calls:
            return self._with_sound_calls(_proposal_of(resumed.calls))
        if resumed.reply is None:
            return None
        return await _say(await judge_outgoing(self._turn, resumed.reply, is_new=True), context)

    def _is_stuck(self) -> bool:
        turn = self._turn
        all_refused = turn.proposed and turn.proposed.keys() <= turn.refused_calls.keys()
        self._refused_rounds = self._refused_rounds + 1 if all_refused else 0
        return self._refused_rounds >= MAX_REFUSED_ROUNDS

    async def _refuse(self, refusal: Decision, context: Context, denial: str = "") -> ModelResponse:
        return await _say(self._denial(refusal, denial), context)

    def _denial(self, refusal: Decision, denial: str = "") -> str:
        denial = self._turn.as_reply(denial or refusal.denial)
        self._turn.refusal, self._turn.proposed = refusal, {}
        remember_reply(self._turn, denial)
        return denial

    async def _announce(self, notices: list[str], context: Context) -> list[BaseEvent]:
        if not notices:
            return []
        parts: list[Input] = [TextInput(notice) for notice in notices]
        self._turn.admitted += parts
        # This kind of request enters the history without starting another model call.
        request = DrainedModelRequest(parts)
        await context.send(request)
        return [request]

    def _with_sound_calls(self, response: ModelResponse) -> ModelResponse:
        """AG2 parses each call in the history for each request, so malformed arguments stay out of it."""
        turn = self._turn
        turn.proposed = {call.id: call for call in response.tool_calls.calls}
        turn.malformed = {}
        for call in response.tool_calls.calls:
            turn.refused_calls.pop(call.id, None)  # some providers number the calls of each reply from 0
            try:
                json.loads(call.arguments or "{}")
            except (ValueError, RecursionError):
                turn.malformed[call.id], call.arguments = call.arguments, "{}"
        return response


def _follows_person(turn: Turn, events: list[BaseEvent]) -> bool:
    """Whether the user spoke last. The message may have come with the history, and not with this turn."""
    for event in reversed(events) if turn.parent is None and turn.channel is None else ():
        if isinstance(event, (ModelResponse, DrainedModelRequest)):
            break
        if isinstance(event, ModelRequest) and any(texts := list(map(text_in, event.parts))):
            return standing_of(turn.guard, turn.actor, texts, None) is None
    return False


async def _say(text: str, context: Context) -> ModelResponse:
    message = ModelMessage(text)
    await context.send(message)
    return ModelResponse(message)


def _proposal_of(approved: list[ApprovedCall]) -> ModelResponse:
    calls = [
        ToolCallEvent(call.tool, id=call.call_id, arguments=json.dumps(call.arguments)) for call in approved
    ]
    return ModelResponse(tool_calls=ToolCallsEvent(calls))


def _within_reach(resumed: Resumed, tools: list[ToolSchema]) -> Resumed:
    """A call to a tool that only a subtask or an earlier turn had would use up its approval for nothing."""
    offered = {tool.function.name if isinstance(tool, FunctionToolSchema) else tool.type for tool in tools}
    calls = [call for call in resumed.calls if call.tool in offered]
    notices = [
        f"{APPROVED} Have {call.tool} called again, with exactly: {json.dumps(call.arguments)}"
        for call in resumed.calls
        if call.tool not in offered
    ]
    return Resumed([*resumed.notices, *notices], calls, resumed.reply)
