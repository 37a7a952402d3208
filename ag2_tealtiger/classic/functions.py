"""Takes the place of `execute_function`, through which AG2 runs every function and MCP tool."""

import inspect
from collections.abc import Callable, Coroutine
from copy import deepcopy
from types import FunctionType
from typing import Any

from autogen.events.agent_events import ExecutedFunctionEvent
from autogen.io.base import IOStream
from msgspec import Struct

from ag2_tealtiger.classic import arguments
from ag2_tealtiger.classic.chats import Agent, Chat, Panel, Turn
from ag2_tealtiger.classic.finding import proposer_of, turn_of
from ag2_tealtiger.classic.pace import run_now
from ag2_tealtiger.classic.texts import Message, calls_in
from ag2_tealtiger.classic.tools import author_of, convene, run_judged
from tealtiger.actions import Action, GovernanceMode

Original = Callable[..., Any]

_HANDOFF = "_create_on_condition_handoff_function.<locals>.transfer_to_target"
_event_stream = IOStream._default_io_stream


def execute(
    agent: Agent, original: Original, func_call: Message, call_id: Any = None, verbose: bool = False
) -> Any:
    call = _FunctionCall(True, agent, original, func_call, call_id)
    if (turn := turn_of(agent)) is None:
        return original(func_call, call_id=call_id)
    return call.answer(turn, *run_now(call.judged(turn)))


async def a_execute(
    agent: Agent, original: Original, func_call: Message, call_id: Any = None, verbose: bool = False
) -> Any:
    call = _FunctionCall(False, agent, original, func_call, call_id)
    if (turn := turn_of(agent)) is None:
        return await original(func_call, call_id=call_id)
    return call.answer(turn, *await call.judged(turn))


class _FunctionCall(Struct):
    """It stands in for the event stream while the tool runs: AG2 announces a result before it is judged."""

    blocking: bool
    agent: Agent
    original: Original
    call: Message
    call_id: str | None
    fault: str | None = None
    is_handoff: bool = False
    stream: Any = None
    announcement: Any = None

    def judged(self, turn: Turn) -> Coroutine[Any, Any, tuple[bool, Any]]:
        tool = self.call.get("name") or ""
        function = self.agent._function_map.get(tool)
        proposed, fault = arguments.read(self.call.get("arguments", "{}"))
        panel = _panel_for(turn, self.call)
        action = Action("tool_call", panel.judges[0][1], tool, proposed, panel.executor, self.call_id)
        if function is not None:
            self.fault = fault
            action.plumbing = self.is_handoff = tool.startswith("transfer_to_") and _is_handoff(function)
            if type(proposed) is dict:
                action.payload, action.proposed = arguments.as_they_will_run(function, proposed), proposed
        return run_judged(self.blocking, turn, panel, action, self.run)

    async def run(self, changed: Any) -> tuple[bool, Any]:
        if self.fault:
            return False, self.fault
        call = self.call if changed is None else {**self.call, "arguments": arguments.as_text(changed)}
        self.stream = _event_stream.get() or IOStream.get_global_default()
        token = _event_stream.set(self)
        try:
            answer = self.original(call, call_id=self.call_id)
            succeeded, message = answer if self.blocking else await answer
        finally:
            _event_stream.reset(token)
        return succeeded, message["content"]

    def answer(self, turn: Turn, succeeded: bool, content: Any) -> tuple[bool, Message]:
        if type(content) is str and not content.isascii():
            content = content.encode(errors="replace").decode()  # a lone surrogate cannot be printed or sent
        if (event := self.announcement) is not None:
            if event.content.content is not content:
                event.content.content = content
            self.stream.send(event)
        if self.is_handoff and not succeeded:  # AG2 hides handoffs from the model, which would try it again
            turn.chat.notices.setdefault(turn.payer.name, []).append(content)
        return succeeded, {"name": self.call.get("name", ""), "role": "function", "content": content}

    def send(self, event: Any) -> None:
        is_result = type(event) is ExecutedFunctionEvent and event.content.recipient == self.agent.name
        if is_result and self.announcement is None and event.content.call_id == self.call_id:
            self.announcement = event
        else:
            self.stream.send(event)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def _panel_for(turn: Turn, call: Message) -> Panel:
    if turn.sender is None and (proposer := proposer_of(call)):
        return convene(turn, *proposer)
    if turn.panel is not None and (turn.messages or turn.panel.executor is None):
        return turn.panel
    return convene(turn, author_of(turn, turn.messages[-1] if turn.messages else {}), turn.chat)


def _is_handoff(function: Callable[..., Any]) -> bool:
    source: FunctionType = inspect.unwrap(function)
    return source.__module__.startswith("autogen.") and source.__qualname__ == _HANDOFF


def for_display(chat: Chat, sender: Agent, message: Any) -> Any:
    """AG2 prints and logs a call before it is judged, so what a policy will stop is scrubbed from a copy."""
    for guard in chat.guards:
        for position, call in enumerate(calls_in(message)):
            text = str(call.get("arguments"))
            if guard.mode is not GovernanceMode.ENFORCE or (scrubbed := guard.engine.scrub(text)) == text:
                continue
            action = Action("tool_call", chat.actor(guard, sender), call.get("name"), arguments.read(text)[0])
            if any(violation.effect != "flag" for violation in guard.engine.evaluate(action).violations):
                message = deepcopy(message)
                calls_in(message)[position]["arguments"] = scrubbed
    return message
