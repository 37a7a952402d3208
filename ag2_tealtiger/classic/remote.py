"""Agents in other processes (A2A): the caller's side, and the server's.

The caller says where the request belongs, in AG2's context variables, with a signature that only a guard on
the same store can make. Without that signature, a server trusts nothing and judges everything itself.
"""

import hmac
import json
from collections.abc import AsyncIterator
from copy import copy
from typing import Any

import msgspec
from autogen.agentchat.remote import ServiceResponse

from ag2_tealtiger.classic import arguments
from ag2_tealtiger.classic.agents import Agent, name_of
from ag2_tealtiger.classic.call_style import ASYNC
from ag2_tealtiger.classic.chats import Chat, ClassicTurn, during, guard_of
from ag2_tealtiger.classic.judging import Refused, check_history
from ag2_tealtiger.classic.messages import Message, calls_in, calls_with_ids, parts_of, text_in
from ag2_tealtiger.hosted import may_not_be_said
from ag2_tealtiger.patching import Original
from ag2_tealtiger.serving import served_conversation
from tealtiger.actions import Actor, GovernanceMode
from tealtiger.enforcer import Enforcer
from tealtiger.scope import Scope

_KEY = "tealtiger"


def sign_request(turn: ClassicTurn, messages: list[Message]) -> None:
    for identity in turn.chat.identities(turn.agent)[:1]:
        place = msgspec.json.encode([identity.actor, _rules(identity.guard)]).decode()
        turn.agent.context_variables.set(_KEY, f"{_signature(identity.guard, place, messages)} {place}")


def remove_signature(turn: ClassicTurn) -> None:
    for agent in (turn.agent, turn.sender):  # a server without a guard sends it back
        if hasattr(agent, "context_variables"):
            agent.context_variables.remove(_KEY)


def _rules(guard: Enforcer) -> str:
    return f"{guard.mode} {guard.engine.digest}"


def _signature(guard: Enforcer, place: str, messages: list[Message]) -> str:
    return guard.keyed_hash(json.dumps([place, _texts(messages)]).encode())


def _texts(messages: list[Message]) -> list[str]:
    return [text_in(part) for message in messages for part in parts_of(message)]


def _chat_of(agent: Agent, guard: Enforcer, request: Any) -> Chat:
    chat = Chat([agent])
    chat.is_async = True
    chat.conversation = chat.scope.conversation or served_conversation() or chat.conversation
    signature, _, place = str((request.context or {}).pop(_KEY, "")).partition(" ")
    if hmac.compare_digest(ascii(signature), ascii(_signature(guard, place, request.messages))):
        actor, rules = msgspec.json.decode(place, type=tuple[Actor, str])
        chat.scope = Scope(actor.session, actor.conversation, actor.context, actor.labels)
        chat.conversation, chat.group, chat.turns = actor.conversation, actor.group_chat, actor.turn - 1
        if rules == _rules(guard) and actor.agent == name_of(agent):
            chat.verdicts.judged_elsewhere = True
            for text in _texts(request.messages):
                chat.verdicts.know(text)
    return chat


async def serve(original: Original, service: Any, request: Any) -> AsyncIterator[Any]:
    """Takes the place of `AgentService.__call__`, whose own loop never calls `generate_reply`."""
    agent, guard = service.agent, guard_of(service.agent)
    if guard is None:
        async for response in original(service, request):
            yield response
        return
    turn = ClassicTurn(agent, _chat_of(agent, guard, request), messages=request.messages, serving=True)
    denials: list[str] = []
    service = _with_governed_tools(service, turn, denials)
    try:
        await check_history(ASYNC, turn.chat, agent, request.messages, None)
        if guard.mode is GovernanceMode.ENFORCE and not turn.chat.verdicts.judged_elsewhere:
            await guard.off_loop(_blank_restated_calls, guard, request.messages)
        responses = original(service, request)
        while response := await _next_in(turn, responses):
            if not turn.chat.verdicts.judged_elsewhere:
                await _judge_client_calls(turn, response.message, request.client_tool_names)
            yield response
            if len(denials) > agent.max_consecutive_auto_reply():  # AG2's loop has no limit of its own
                raise Refused(denials[-1])
    except Refused as refused:
        yield ServiceResponse(message={"role": "assistant", "name": agent.name, "content": str(refused)})


def _blank_restated_calls(guard: Enforcer, messages: list[Message]) -> None:
    """A client sends the model's earlier calls back, and can write anything in their arguments."""
    for call in (call for message in messages for call in calls_in(message)):
        if may_not_be_said(guard, str(call.get("arguments"))):
            call["arguments"] = "{}"


async def _judge_client_calls(turn: ClassicTurn, message: Message | None, client_tools: set[str]) -> None:
    """A reply that calls a client's tool goes to the client whole, and no executor here sees its calls."""
    calls = calls_with_ids(message)
    for call, call_id in calls if any(call.get("name") in client_tools for call, _ in calls) else ():
        for identity in turn.chat.identities(turn.agent):
            action = identity.action("tool_call", call.get("name"), arguments.read(call.get("arguments"))[0])
            action.call_id = call_id
            decision = await identity.guard.a_decide(action)
            if not decision.allowed:
                raise Refused(decision.denial)
            await identity.guard.a_settle(decision)
            if decision.modified:
                call["arguments"] = arguments.as_text(decision.payload)


async def _next_in(turn: ClassicTurn, responses: AsyncIterator[Any]) -> Any:
    with during(turn):
        return await anext(responses, None)


def _with_governed_tools(service: Any, outer: ClassicTurn, denials: list[str]) -> Any:
    """A copy for one request, whose hidden executor acts in the served agent's chat."""
    execute, service = service._try_execute_local_tool, copy(service)

    def execute_in_turn(executor: Agent, message: Message) -> Any:
        turn, verdicts = ClassicTurn(executor, outer.chat, outer.agent, [message]), outer.chat.verdicts
        with during(turn):
            results, variables, asks_user = execute(executor, message)
        if results is not None:
            verdicts.know_results(results)
        if turn.call_denial is not None:
            denials.append(turn.call_denial)
        return results, variables, asks_user

    service._try_execute_local_tool = execute_in_turn
    return service
