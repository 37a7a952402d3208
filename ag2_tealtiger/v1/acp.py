"""A coding agent behind ACP, which is one model call to AG2, however much it does in that call.

What it asks this machine to do is judged as a tool call. Its own tools are one tool to the policies.
"""

import os
import shlex
from collections.abc import Awaitable, Callable
from copy import copy
from functools import partial
from importlib import import_module
from typing import Any

from ag2 import Context
from ag2.events import BaseEvent, Input, ModelRequest, ModelResponse, TextInput, ToolResult, ToolResultEvent

from ag2_tealtiger.patching import Original
from ag2_tealtiger.v1.messages import judge_result
from ag2_tealtiger.v1.outside_calls import Arguments, Withheld, run_judged
from ag2_tealtiger.v1.parts import text_in
from ag2_tealtiger.v1.providers import Model
from ag2_tealtiger.v1.turn import Turn
from ag2_tealtiger.v1.window import items_of
from tealtiger.actions import Decision

OWN_TOOL, READ, WRITE, TERMINAL = "acp_tool", "read_text_file", "write_text_file", "terminal"
_TOOLS_BY_KIND = {
    "read": READ,
    "search": READ,
    "edit": WRITE,
    "delete": WRITE,
    "move": WRITE,
    "execute": TERMINAL,
    "fetch": "web_fetch",
}
_HAS_OWN_TOOLS = (
    f"An ACP agent can run tools of its own without asking. To accept that, allow {OWN_TOOL!r} by name."
)
_RECAP = "The conversation so far, which has been answered:"
_GOVERNED = "_tealtiger"
"""A bridge's attribute."""


def is_acp(model: Model) -> bool:
    return type(model.client).__module__ == "ag2.acp.client"


async def refusal_of_agent(turn: Turn) -> Decision | None:
    if turn.enforcing and turn.denies_name(OWN_TOOL):
        return await turn.refuse("TOOL_NOT_ALLOWED", _HAS_OWN_TOOLS, OWN_TOOL)
    return None


async def prompt(
    turn: Turn, model: Model, events: list[BaseEvent], live: list[BaseEvent], context: Context, **options: Any
) -> ModelResponse:
    """`live` are the `events` that TealState lets the agent read, after any shared context.

    A session keeps all that it was sent. Once it holds what the agent may no longer read, another is begun.
    """
    client: Any = copy(model.client)
    sessions, key = client.config._sessions, context.stream.id
    known, kept = set(map(id, events)), set(map(id, live))
    shared = [event for event in live if id(event) not in known]
    requests = [event for event in events if isinstance(event, ModelRequest)]
    reading = (_policies_on_text(turn), len(known - kept), _lines(turn, shared))
    session, bridge = sessions.get(key), _Bridge(turn, context, reading)
    sent = session.sent_count if session else 0
    if session is not None and session.started:
        earlier = vars(session.bridge).get(_GOVERNED)
        if turn.enforcing and (earlier.reading != reading if earlier else turn.guard.engine.policies):
            await sessions.pop(key).close()
        else:
            bridge = earlier or bridge
            bridge.turn, bridge.context = turn, context
    new = [event for event in requests[sent:] if id(event) in kept]
    if key in sessions and sessions[key].started:
        sessions[key].sent_count = 0  # AG2 counts the requests that it is given, and these are all new.
    else:
        old = [event for event in live if id(event) in known and not any(event is each for each in new)]
        lines = _lines(turn, old) if sent else []
        recap: list[Input] = [TextInput("\n\n".join([_RECAP, *lines]))]
        new = [*shared, *([ModelRequest(recap)] if lines else []), *new]  # type: ignore[list-item]
    client.config, turn.hosted_as = _Config(client.config, bridge), OWN_TOOL
    try:
        response: ModelResponse = await client(new, context, **options)
    finally:
        if session := sessions.get(key):
            session.sent_count = len(requests) if session.sent_count else sent
    return response


def _policies_on_text(turn: Turn) -> str | None:
    """Others may withhold text that these let through."""
    engine = turn.guard.engine
    withholds = any(engine.may_withhold("message", agent) for agent in turn.names)
    return engine.digest if withholds and turn.enforcing else None


def _lines(turn: Turn, events: list[BaseEvent]) -> list[str]:
    return [f"{item.role}: {item.text}" for event in events for item in items_of(turn, event)]


class _Config:
    """The agent's config, but a bridge is governed before its connection opens and looks up its methods."""

    def __init__(self, config: Any, governed: "_Bridge") -> None:
        self._config, self._governed = config, governed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)

    def _open_connection(self, bridge: Any) -> Any:
        self._governed.cover(bridge)
        return self._config._open_connection(bridge)


class _Bridge:
    """Each method takes the place of the bridge's own, for as long as the session lasts."""

    def __init__(self, turn: Turn, context: Context, reading: object) -> None:
        self.turn, self.context, self.reading = turn, context, reading
        self._state: Any = None
        self._notices: dict[str, str] = {}

    def cover(self, bridge: Any) -> None:
        self._state, vars(bridge)[_GOVERNED] = bridge.state, self
        for name in (READ, WRITE, "create_terminal", "terminal_output", "request_permission"):
            setattr(bridge, name, partial(self._answer, getattr(self, name), getattr(bridge, name)))

    async def _answer(self, judged: Callable[..., Awaitable[Any]], original: Original, **asked: Any) -> Any:
        if self._state.context is not self.context:  # A turn that is not governed has taken the session over.
            return await original(**asked)
        try:
            return await judged(partial(original, **asked), asked)
        except Withheld as withheld:
            raise import_module("acp").RequestError(-32603, str(withheld)) from None

    def _path(self, given: str) -> str:
        return os.path.join(os.path.abspath(self._state._fs_root), given)

    async def read_text_file(self, original: Original, asked: Arguments) -> Any:
        async def read(arguments: Arguments) -> Any:
            return (await original(path=arguments["path"])).content

        ran = await run_judged(self.turn, self.context, READ, {"path": self._path(asked["path"])}, read)
        return import_module("acp").ReadTextFileResponse(content=ran.value)

    async def write_text_file(self, original: Original, asked: Arguments) -> Any:
        async def write(arguments: Arguments) -> None:
            await original(**arguments)

        arguments = {"path": self._path(asked["path"]), "content": asked["content"]}
        if notice := (await run_judged(self.turn, self.context, WRITE, arguments, write)).notice:
            raise Withheld(notice)  # Only an error can tell the agent.
        return import_module("acp").WriteTextFileResponse()

    async def create_terminal(self, original: Original, asked: Arguments) -> Any:
        schema = import_module("acp.schema")

        async def start(arguments: Arguments) -> Any:
            command, *rest = shlex.split(arguments["command"])
            env = [schema.EnvVariable(name=name, value=value) for name, value in arguments["env"].items()]
            return (await original(command=command, args=rest, cwd=arguments["cwd"], env=env)).terminal_id

        arguments = {
            "command": shlex.join([asked["command"], *(asked.get("args") or ())]),
            "cwd": self._path(asked.get("cwd") or ""),
            "env": {variable.name: variable.value for variable in asked.get("env") or ()},
        }
        terminal, notice = await run_judged(self.turn, self.context, TERMINAL, arguments, start)
        if notice:
            self._notices[terminal] = f"\n\n{notice}"
        return schema.CreateTerminalResponse(terminal_id=terminal)

    async def terminal_output(self, original: Original, asked: Arguments) -> Any:
        response = await original()
        result = ToolResult(response.output)
        event = ToolResultEvent(parent_id=asked["terminal_id"], name=TERMINAL, result=result)
        with self.turn.running():
            response.output = text_in((await judge_result(self.turn, event)).result.parts[0])
        response.output += self._notices.get(asked["terminal_id"], "")
        return response

    async def request_permission(self, original: Original, asked: Arguments) -> Any:
        """The agent runs the tool as it proposed it, so a call that would be redacted is refused."""
        turn, call, schema = self.turn, asked["tool_call"], import_module("acp.schema")
        alike = _TOOLS_BY_KIND.get(call.kind)
        tool = alike if alike and turn.denies_name(alike) else OWN_TOOL
        arguments = {"kind": call.kind or "other", "title": call.title or "", "input": call.raw_input}
        with turn.running():
            decision = await turn.guard.a_decide(turn.action("tool_call", tool=tool, payload=arguments))
        if not decision.allowed or decision.modified:
            if decision.allowed:
                await turn.guard.a_settle(decision, None, "cancelled")
            refusals = [option.option_id for option in asked["options"] if option.kind == "reject_once"]
            outcome = (
                schema.AllowedOutcome(outcome="selected", option_id=refusals[0])
                if refusals
                else schema.DeniedOutcome(outcome="cancelled")
            )
            return schema.RequestPermissionResponse(outcome=outcome)
        await turn.guard.a_settle(decision)
        if not (turn.enforcing and turn.guard.engine.policies):
            return await original()
        # After "always", the agent would not ask again.
        return await original(options=[each for each in asked["options"] if each.kind != "allow_always"])
