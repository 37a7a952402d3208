"""The gate around the model. It is the innermost middleware, so it sees the request that really leaves."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

from ag2 import Context
from ag2.events import (
    BaseEvent,
    DrainedModelRequest,
    Input,
    ModelMessage,
    ModelMessageChunk,
    ModelResponse,
    TextInput,
    ToolCallEvent,
    ToolCallsEvent,
)
from ag2.middleware import LLMCall
from ag2.utils import MODEL_CONFIG_CONTEXT_DEPENDENCY_KEY as CONFIG_KEY

from ag2_tealtiger.v1.content import outgoing, remember
from ag2_tealtiger.v1.hidden_calls import GovernedClient, charged
from ag2_tealtiger.v1.history import changed
from ag2_tealtiger.v1.provider_tools import permitted
from ag2_tealtiger.v1.providers import request_for
from ag2_tealtiger.v1.turn import Gate
from ag2_tealtiger.v1.window import live_events
from tealtiger.actions import Action, ApprovedCall, Decision, Resumed

MAX_REFUSED_ROUNDS = 10
"""AG2 puts no limit on a turn, so it ends after this many replies in a row with every call refused."""


class ModelGate(Gate):
    _refused_rounds = 0

    async def on_llm_call(
        self, call_next: LLMCall, events: Sequence[BaseEvent], context: Context
    ) -> ModelResponse:
        turn, bound = self._turn, cast("partial[Any]", call_next)
        if refusal := await self._stuck_on():
            return await self._refuse(refusal.denial, context, refusal)
        live = await live_events(turn, events, context.prompt)
        if isinstance(live, str):
            return await self._refuse(live, context)
        # Else an agent built on its parent's config would be charged twice.
        client = bound.func.client if isinstance(bound.func, GovernedClient) else bound.func
        options = {**bound.keywords, "tools": await permitted(turn, bound.keywords["tools"])}
        request = request_for(turn, client, context.dependencies.get(CONFIG_KEY), live, context, options)
        is_own = turn.actor.role != "subtask"
        call = await turn.guard.a_decide(
            Action("model_call", turn.actor, executor=turn.user_of, request=request, resumable=is_own)
        )
        if call.resumed is not None:
            events = [*events, *await self._announce(call.resumed.notices, context)]
            return await self._resume(call.resumed, context) or await self.on_llm_call(bound, events, context)
        if not call.allowed:
            return await self._refuse(call.denial, context, call)
        with self._holding_back() as held:
            response = await charged(turn, call, client(live, context, **options))
        return await self._judge_reply(self._with_sound_calls(response), held, context)

    @contextmanager
    def _holding_back(self) -> Iterator[list[BaseEvent]]:
        turn, held = self._turn, list[BaseEvent]()
        if turn.enforcing and turn.guard.engine.may_withhold("message", turn.actor.agent):
            turn.held = held
        try:
            yield held
        finally:
            turn.held = None

    async def _resume(self, resumed: Resumed, context: Context) -> ModelResponse | None:
        if resumed.calls:
            return self._with_sound_calls(_proposal_of(resumed.calls))
        if resumed.reply is None:
            return None
        reply = ModelMessage(resumed.reply)
        return await self._judge_reply(ModelResponse(reply), [reply], context)

    async def _stuck_on(self) -> Decision | None:
        turn = self._turn
        refusals = [turn.refused_calls.get(call_id) for call_id in turn.proposed]
        self._refused_rounds = self._refused_rounds + 1 if refusals and all(refusals) else 0
        if self._refused_rounds < MAX_REFUSED_ROUNDS:
            return None
        reason = f"The turn was ended after {MAX_REFUSED_ROUNDS} replies in which every call was refused."
        await turn.note("model_call", "LOOP_LIMIT_EXCEEDED", reason, denied=True)
        return refusals[0]

    async def _refuse(self, denial: str, context: Context, refusal: Decision | None = None) -> ModelResponse:
        self._turn.refusal, self._turn.proposed = refusal, {}
        remember(self._turn, [TextInput(denial)])
        message = ModelMessage(denial)
        await context.send(message)
        return ModelResponse(message)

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

    async def _judge_reply(
        self, response: ModelResponse, held: list[BaseEvent], context: Context
    ) -> ModelResponse:
        said = response.content or ""
        text = said and await outgoing(self._turn, said, is_new=True)
        if text != said:
            response = changed(response, message=ModelMessage(text))
        chunks = [event.content for event in held if isinstance(event, ModelMessageChunk)]
        messages = [event.content for event in held if isinstance(event, ModelMessage)]
        # A provider may stream more than it puts in the response, and only the response was judged.
        if "".join(chunks) not in text or not all(message in text for message in messages):
            held = [ModelMessageChunk(text)] if chunks and text else []
            held += [response.message] if response.message else []
        for event in held:
            await context.send(event)
        return response


def _proposal_of(approved: list[ApprovedCall]) -> ModelResponse:
    calls = [
        ToolCallEvent(call.tool, id=call.call_id, arguments=json.dumps(call.arguments)) for call in approved
    ]
    return ModelResponse(tool_calls=ToolCallsEvent(calls))
