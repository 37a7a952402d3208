"""Three ways to send tool calls past governance. The tool's body is left out: it answers at once."""

import json
from itertools import cycle
from typing import Any

from ag2 import Context, MemoryStream, tool
from ag2.events import ToolCallEvent, ToolResultEvent
from ag2.extensions.tealtiger import GovernancePolicy, TealTigerMiddleware
from ag2.tools.final import FunctionTool

from ag2_tealtiger.v1.tool_calls import ToolCallMiddleware
from ag2_tealtiger.v1.turn import Turn
from benchmarks.inputs import SSN
from benchmarks.timing import for_each, on_loop
from tealtiger.governor import enforcer_of

ANSWER = "Three pages match. The first is a guide to the tigers of the northern hills."
_ANSWERS = [f"{ANSWER} ({number})" for number in range(500)]


def search(query: str, limit: int, language: str = "en") -> str:
    return ANSWER


def any_tool(**arguments: Any) -> str:
    return ANSWER


class _InstantTool(FunctionTool):
    """A real tool's signature, so that its arguments are converted before they are judged."""

    def __init__(self, function, answers):
        super().__init__(tool(function).model, name="search", description="", schema={})
        self.results = [ToolResultEvent.from_call(ToolCallEvent("search"), answer) for answer in answers]
        self._upcoming = cycle(self.results)

    async def __call__(self, event, context):
        return next(self._upcoming)


class _Seam:
    def job(self, calls):
        """A job that makes each call, once the seam has shown that it governs and lets these through."""
        if self.allows("search", {"query": f"My number is {SSN}.", "limit": 1}):
            raise RuntimeError("An SSN got through, so this side is not governing.")
        if not all(self.allows(name, arguments) for name, arguments in calls):
            raise RuntimeError("A call was denied, so the two sides would not do the same work.")
        return self.unchecked_job(calls)


class _Middleware(_Seam):
    def __init__(self, factory, function, answers):
        self._context = Context(stream=MemoryStream())
        self._middleware = factory(ToolCallEvent("search"), self._context)
        self._tool = _InstantTool(function, answers)

    def allows(self, name, arguments):
        answer = on_loop(self._send([_event(name, arguments)]))
        return id(answer) in map(id, self._tool.results)

    def unchecked_job(self, calls):
        events = [_event(name, arguments) for name, arguments in calls]
        return lambda: on_loop(self._send(events))

    async def _send(self, events):
        execute, instant_tool, context = self._middleware.on_tool_execution, self._tool, self._context
        for event in events:
            result = await execute(instant_tool, event, context)
        return result


def _event(name, arguments):
    return ToolCallEvent(name, arguments=json.dumps(arguments))


def ours(guard, function=search, *, answers=_ANSWERS):
    with guard.scope(conversation="1f0c7a52-3d9e-4b61-8a47-c5e2d90b6f13"):  # as long as a generated one
        turn = Turn(enforcer_of(guard), enforcer_of(guard).actor("assistant"))
    return _Middleware(
        lambda event, context: ToolCallMiddleware(event, context, turn=turn), function, answers
    )


def bundled(function=search, allowed=("search", "read_*"), *, answers=_ANSWERS, **options):
    policies = [
        GovernancePolicy.tool_allowlist(list(allowed)),
        GovernancePolicy.pii_block(),
        GovernancePolicy.secret_detection(),
        GovernancePolicy.cost_limit(1e6),
        GovernancePolicy.output_scan(),
    ]
    return _Middleware(TealTigerMiddleware(policies, mode="ENFORCE", **options), function, answers)


class Classic(_Seam):
    def __init__(self, guard, answers=_ANSWERS):
        from autogen import ConversableAgent

        agent = ConversableAgent("assistant")
        agent.register_for_execution()(search)
        results = cycle([(True, {"content": answer}) for answer in answers])
        agent.execute_function = lambda call, call_id: next(results)
        guard.attach(agent)
        self._execute = agent.execute_function

    def allows(self, name, arguments):
        return self._execute({"name": name, "arguments": json.dumps(arguments)})[0]

    def unchecked_job(self, calls):
        return for_each(self._execute, [{"name": name, "arguments": json.dumps(a)} for name, a in calls])


def searches(batch):
    return [("search", arguments) for arguments in batch]
