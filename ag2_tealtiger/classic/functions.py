"""Takes the place of `execute_function`, through which AG2 runs every function and MCP tool."""

import inspect
from collections.abc import Callable, Coroutine
from types import FunctionType
from typing import Any

from autogen.events.agent_events import ExecutedFunctionEvent
from autogen.io.base import IOStream
from msgspec import Struct

from ag2_tealtiger.classic import arguments
from ag2_tealtiger.classic.agents import Agent
from ag2_tealtiger.classic.finding import turn_of
from ag2_tealtiger.classic.messages import know_results
from ag2_tealtiger.classic.pace import ASYNC, Pace, run_now
from ag2_tealtiger.classic.patching import Original
from ag2_tealtiger.classic.proposals import proposal_of
from ag2_tealtiger.classic.texts import Message
from ag2_tealtiger.classic.tools import Panel, author_of, convene, run_judged
from ag2_tealtiger.classic.turn import Turn, current_turn

_HANDOFF = "_create_on_condition_handoff_function.<locals>.transfer_to_target"
_event_stream = IOStream._default_io_stream


def execute(
    original: Original, agent: Agent, func_call: Message, call_id: Any = None, verbose: bool = False
) -> Any:
    if (turn := _turn_for(agent, func_call, call_id)) is None:
        return original(func_call, call_id=call_id)
    call = _FunctionCall(turn.chat.blocking_pace, turn, original, func_call, call_id)
    return call.answer(*run_now(call.judged()))


async def a_execute(
    original: Original, agent: Agent, func_call: Message, call_id: Any = None, verbose: bool = False
) -> Any:
    if (turn := _turn_for(agent, func_call, call_id)) is None:
        return await original(func_call, call_id=call_id)
    call = _FunctionCall(ASYNC, turn, original, func_call, call_id)
    return call.answer(*await call.judged())


def _turn_for(agent: Agent, call: Message, call_id: object) -> Turn | None:
    """A call that is carried here by hand is run in a turn of its own, in its proposer's chat."""
    turn = turn_of(agent)
    if (turn is None or turn.sender is None) and (proposal := proposal_of(call, call_id)):
        if turn is None or not turn.messages:
            turn = Turn(agent, proposal.chat, by_hand=True)
        convene(turn, proposal.agent, proposal.chat)
    return turn


class _FunctionCall(Struct):
    """It stands in for the event stream while the tool runs: AG2 announces a result before it is judged."""

    pace: Pace
    turn: Turn
    original: Original
    call: Message
    call_id: str | None
    fault: str | None = None
    is_handoff: bool = False
    stream: Any = None
    announcement: Any = None

    def judged(self) -> Coroutine[Any, Any, tuple[bool, Any]]:
        tool = self.call.get("name") or ""
        function = self.turn.agent._function_map.get(tool)
        proposed, fault = arguments.read(self.call.get("arguments", "{}"))
        panel = _panel_for(self.turn)
        action = panel.call(tool, proposed)
        action.call_id = self.call_id
        if function is not None:
            self.fault = fault
            action.plumbing = self.is_handoff = tool.startswith("transfer_to_") and _is_handoff(function)
            if type(proposed) is dict:
                action.payload, action.proposed = arguments.as_they_will_run(function, proposed), proposed
        return run_judged(self.pace, self.turn, panel, action, self.run)

    async def run(self, changed: Any) -> tuple[bool, Any]:
        if self.fault:
            return False, self.fault
        call = self.call if changed is None else {**self.call, "arguments": arguments.as_text(changed)}
        self.stream = _event_stream.get() or IOStream.get_global_default()
        stream_token, turn_token = _event_stream.set(self), current_turn.set(self.turn)
        try:
            answer = self.original(call, call_id=self.call_id)
            succeeded, message = answer if self.pace.blocking else await answer
        finally:
            _event_stream.reset(stream_token)
            current_turn.reset(turn_token)
        return succeeded, message["content"]

    def answer(self, succeeded: bool, content: Any) -> tuple[bool, Message]:
        turn = self.turn
        if type(content) is str and not content.isascii():
            content = content.encode(errors="replace").decode()  # a lone surrogate cannot be printed or sent
        if (event := self.announcement) is not None:
            if event.content.content is not content:
                event.content.content = content
            self.stream.send(event)
        if self.is_handoff and not succeeded:  # AG2 hides handoffs from the model, which would try it again
            turn.chat.notices.setdefault(turn.payer.name, []).append(content)
        result = {"name": self.call.get("name", ""), "role": "function", "content": content}
        if turn.by_hand:
            know_results(turn.chat, result)
        return succeeded, result

    def send(self, event: Any) -> None:
        is_result = type(event) is ExecutedFunctionEvent and event.content.recipient == self.turn.agent.name
        if is_result and self.announcement is None and event.content.call_id == self.call_id:
            self.announcement = event
        else:
            self.stream.send(event)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def _panel_for(turn: Turn) -> Panel:
    return turn.panel or convene(turn, author_of(turn, turn.last_message), turn.chat)


def _is_handoff(function: Callable[..., Any]) -> bool:
    source: FunctionType = inspect.unwrap(function)
    return source.__module__.startswith("autogen.") and source.__qualname__ == _HANDOFF
