"""Tool calls: each is judged before it runs, as its proposer's, and its result is judged after."""

import inspect
import json
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from copy import deepcopy
from itertools import product
from typing import Any

from autogen.agentchat.group import ReplyResult
from autogen.agentchat.group.targets.transition_target import TransitionTarget
from autogen.events.agent_events import ExecutedFunctionEvent
from autogen.io.base import IOStream

from ag2_tealtiger.classic import pace
from ag2_tealtiger.classic.arguments import as_they_will_run, parse
from ag2_tealtiger.classic.chats import Agent, Chat, Message, Turn, turn_of
from tealtiger.actions import Action, Actor, Decision, GovernanceMode, Outcome
from tealtiger.governor import Governor

Run = Callable[[Any], Awaitable[tuple[bool, Any]]]
"""Takes the arguments if they were changed, or else None. Gives whether it succeeded, and its result."""

_MAX_PROPOSALS = 1024
_HANDOFF = "_create_on_condition_handoff_function.<locals>.transfer_to_target"

_proposals: OrderedDict[int, tuple[Message, Agent, Chat]] = OrderedDict()
"""By the id of a call: who proposed it, for callers that carry it to an executor by hand."""


def calls_in(message: Message) -> list[Message]:
    legacy = message.get("function_call")
    return [legacy] if legacy else [call.get("function", {}) for call in message.get("tool_calls") or ()]


def remember_proposals(turn: Turn, reply: object) -> None:
    for call in calls_in(reply) if isinstance(reply, dict) else ():
        _proposals[id(call)] = (call, turn.agent, turn.chat)
        if len(_proposals) > _MAX_PROPOSALS:
            _proposals.popitem(last=False)


def for_display(chat: Chat, sender: Agent, message: Any) -> Any:
    """AG2 prints and logs a call before it is judged, so what a policy will stop is scrubbed from a copy."""
    if not (isinstance(message, dict) and calls_in(message)):
        return message
    shown = deepcopy(message)
    for guard, call in product(chat.guards, calls_in(shown)):
        text = call.get("arguments")
        if guard.mode is GovernanceMode.ENFORCE and (scrubbed := guard.engine.scrub(str(text))) != text:
            action = Action("tool_call", chat.actor(guard, sender), call.get("name"), _read(text)[0])
            if any(violation.effect != "flag" for violation in guard.engine.evaluate(action).violations):
                call["arguments"] = scrubbed
    return shown


def convene(turn: Turn, proposer: Agent, chat: Chat) -> list[tuple[Governor, Actor]]:
    turn.payer, turn.proposed_in = proposer, chat
    guards = chat.guards_of(proposer, turn.agent) or turn.chat.guards
    turn.panel = [(guard, chat.actor(guard, proposer)) for guard in guards]
    return turn.panel


def author_of(turn: Turn, message: Message) -> Agent:
    """Only a group's manager stamps names. Between two agents, a name is whatever the sender wrote."""
    if turn.chat.manager is None and turn.sender is not None:
        return turn.sender
    return turn.chat.named(message.get("name")) or turn.agent


def _panel_for(turn: Turn, call: Message) -> list[tuple[Governor, Actor]]:
    if turn.sender is None and (proposal := _proposals.get(id(call))):
        return convene(turn, proposal[1], proposal[2])
    if turn.panel is not None and (turn.messages or turn.payer is turn.agent):
        return turn.panel
    return convene(turn, author_of(turn, turn.messages[-1] if turn.messages else {}), turn.chat)


async def run_judged(
    blocking: bool,
    turn: Turn,
    panel: list[tuple[Governor, Actor]],
    run: Run,
    tool: str,
    arguments: Any,
    call_id: str | None = None,
    proposed: Any = None,
    plumbing: bool = False,
) -> tuple[bool, Any]:
    """Whether it succeeded, and the result or the denial that the conversation gets."""
    if turn.agent in turn.chat.barred:
        return False, await _refuse_barred(blocking, turn, panel[0], tool)
    executor = None if turn.agent is turn.payer else turn.agent.name
    allowed: list[tuple[Governor, Decision]] = []
    changed, outcome = None, _CANCELLED
    try:
        for guard, actor in panel:
            action = Action(
                "tool_call", actor, tool, arguments, executor, call_id, proposed, plumbing=plumbing
            )
            call = guard.decide(action) if blocking else await guard.a_decide(action)
            if not call.allowed:
                turn.denial = call.denial
                return False, turn.denial
            allowed.append((guard, call))
            if call.modified:
                arguments = changed = call.payload
        try:
            succeeded, result = await run(changed)
        except Exception:
            outcome = "failed"
            raise
        outcome = "executed" if succeeded else "failed"
        while allowed:
            guard, call = allowed.pop()
            payload = result if type(result) is str else _readable(result)
            action = Action("tool_result", call.subject.actor, tool, payload, executor, call=call)
            action.outcome, action.plumbing = outcome, plumbing
            judged = guard.decide(action) if blocking else await guard.a_decide(action)
            if not judged.allowed:
                succeeded, result = False, judged.denial
            elif judged.modified:
                result = _redacted(result, judged.payload)
        return succeeded, result
    finally:
        for guard, call in allowed:
            await pace.settle(blocking, guard, call, outcome)


_CANCELLED: Outcome = "cancelled"


async def _refuse_barred(blocking: bool, turn: Turn, judge: tuple[Governor, Actor], tool: str) -> str:
    guard, actor = judge
    reason = f"Only {turn.agent.name!r} can run this, and it may not take a turn."
    code = turn.chat.barred[turn.agent]
    return await pace.call(
        blocking, guard, lambda: guard.note(actor, "tool_call", code, reason, denied=True, tool=tool)
    )


def _readable(result: Any) -> Any:
    """In a pattern, a result can carry a handoff. Only its message reaches a model."""
    return str(result) if isinstance(result, ReplyResult | TransitionTarget) else result


def _redacted(result: Any, payload: Any) -> Any:
    return result.model_copy(update={"message": payload}) if isinstance(result, ReplyResult) else payload


class _HeldResult:
    """Stands in for the event stream while a tool runs, since AG2 announces a result before it is judged."""

    __slots__ = ("event", "executor", "stream")

    def __init__(self, executor: Agent) -> None:
        self.stream, self.executor = IOStream.get_default(), executor
        self.event: Any = None

    def send(self, event: Any) -> None:
        is_result = type(event) is ExecutedFunctionEvent and event.content.recipient == self.executor.name
        if is_result and self.event is None:
            self.event = event
        else:
            self.stream.send(event)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


async def execute_function(
    blocking: bool,
    agent: Agent,
    original: Callable[..., Any],
    func_call: Message,
    call_id: str | None = None,
    verbose: bool = False,
) -> Any:
    turn = turn_of(agent)
    if turn is None:
        answer = original(func_call, call_id, verbose)
        return answer if blocking else await answer
    tool = func_call.get("name") or ""
    function = agent._function_map.get(tool)
    proposed, fault = _read(func_call.get("arguments", "{}"))
    is_known = function is not None
    arguments = as_they_will_run(function, proposed) if is_known and type(proposed) is dict else proposed
    held = _HeldResult(agent)

    async def run(changed: Any) -> tuple[bool, Any]:
        if fault and is_known:
            return False, fault
        call = func_call if changed is None else {**func_call, "arguments": _as_text(changed)}
        token = IOStream._default_io_stream.set(held)
        try:
            answer = original(call, call_id, verbose)
            succeeded, message = answer if blocking else await answer
        finally:
            IOStream._default_io_stream.reset(token)
        return succeeded, message["content"]

    plumbing = is_known and tool.startswith("transfer_to_") and _is_handoff(function)
    panel = _panel_for(turn, func_call)
    succeeded, content = await run_judged(
        blocking,
        turn,
        panel,
        run,
        tool,
        arguments,
        call_id,
        None if arguments == proposed else proposed,
        plumbing,
    )
    if type(content) is str and not content.isascii():
        content = content.encode(errors="replace").decode()  # a lone surrogate cannot be printed or sent
    if held.event is not None:
        if held.event.content.content is not content:
            held.event.content.content = content
        held.stream.send(held.event)
    if plumbing and not succeeded:  # AG2 hides handoffs from the model, which would then try this one again
        turn.chat.notices.setdefault(turn.payer.name, []).append(content)
    return succeeded, {"name": tool, "role": "function", "content": content}


def _read(text: Any) -> tuple[Any, str | None]:
    """The arguments, and an error to answer with where AG2 itself would crash on them."""
    try:
        arguments = parse(text)
    except json.JSONDecodeError:
        return text, None
    except (ValueError, TypeError, RecursionError):
        return text, "Error: The arguments cannot be read as JSON."
    return (
        (arguments, None)
        if type(arguments) is dict
        else (text, "Error: The arguments must be a JSON object.")
    )


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _is_handoff(function: Callable[..., Any]) -> bool:
    source = inspect.unwrap(function)
    return source.__module__.startswith("autogen.") and source.__qualname__ == _HANDOFF
