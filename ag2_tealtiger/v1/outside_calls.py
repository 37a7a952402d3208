"""Calls that run for an agent without passing its middleware."""

import dis
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

from ag2 import Context
from ag2.events import DataInput, ToolCallEvent, ToolErrorEvent, ToolResult, ToolResultEvent
from ag2.tools.final import Toolkit

from ag2_tealtiger.v1.parts import payload_of, text_in
from ag2_tealtiger.v1.tool_calls import ToolCallMiddleware
from ag2_tealtiger.v1.turn import Turn
from tealtiger.actions import Decision

Arguments = dict[str, Any]


class Withheld(Exception):
    """Its text is a denial, a pending line or a redacted error."""


class Ran(NamedTuple):
    value: Any
    """What the tool gave, or a redacted copy of that."""
    notice: str = ""
    """For the caller, if the tool ran with other arguments."""


class _Keeping(ToolCallMiddleware):
    """Keeps the decision that changed the answer, since the answer itself becomes text for a model."""

    decision: Decision | None = None

    def _in_place(self, answer: ToolResultEvent, decision: Decision) -> ToolResultEvent:
        self.decision = decision
        return answer


async def run_judged(
    turn: Turn, context: Context, tool: str, arguments: Arguments, run: Callable[[Arguments], Awaitable[Any]]
) -> Ran:
    raised: list[Exception] = []

    async def execute(call: ToolCallEvent, context: Context) -> ToolResultEvent:
        try:
            result = ToolResult(parts=[DataInput(await run(call.serialized_arguments))])
        except Exception as error:
            raised.append(error)
            return ToolErrorEvent(parent_id=call.id, name=tool, error=error, result=ToolResult(str(error)))
        return ToolResultEvent(parent_id=call.id, name=tool, result=result)

    call = ToolCallEvent(tool, arguments=json.dumps(arguments))
    middleware = _Keeping(call, context, turn=turn)
    with turn.running():
        answer = await middleware.on_tool_execution(execute, call, context)
    assert isinstance(answer, ToolResultEvent)
    if (decision := middleware.decision) is None:
        if raised:
            raise raised[0]
        return Ran(payload_of(answer.result.parts))
    if raised or not decision.allowed:
        raise Withheld(text_in(answer.result.parts[0]))
    return Ran(decision.payload, decision.subject.call.notice if decision.subject.call else "")


def skipping_middleware(tools: Iterable[Any]) -> Iterator[str]:
    """The names of the tools whose own `register` never reads the middleware that it is given."""
    for tool in tools:
        if _skips_middleware(type(tool).register):
            yield tool.name
        if Toolkit in type(tool).__mro__:  # `isinstance` is slow on an abstract class
            yield from skipping_middleware(tool.tools)


@cache
def _skips_middleware(register: Callable[..., None]) -> bool:
    register = inspect.unwrap(register)
    if register.__module__.startswith("ag2."):
        return False
    holders = {"middleware", inspect.getfullargspec(register).varkw or "middleware"}
    loads = (each.argval for each in dis.get_instructions(register) if "LOAD_" in each.opname)
    return not any(holders.intersection(name if type(name) is tuple else [name]) for name in loads)


async def send_if_allowed(
    turn: Turn, send: Callable[..., Awaitable[None]], call: ToolCallEvent, context: Context
) -> None:
    """For such a tool, which runs as soon as the stream carries its call. Its result is judged there."""

    async def pass_on(call: ToolCallEvent, context: Context) -> Any:
        await send(call, context)

    answer = await ToolCallMiddleware(call, context, turn=turn).on_tool_execution(pass_on, call, context)
    if answer is not None:
        await context.send(answer)
