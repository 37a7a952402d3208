"""An `MCPServer`'s own tools, and A2UI actions. Each is judged as a call of the agent that is served."""

from copy import copy
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from ag2 import Agent, Context, MemoryStream
from pydantic_core import to_jsonable_python

from ag2_tealtiger.names import valid_name
from ag2_tealtiger.patching import Original
from ag2_tealtiger.serving import served_agent, served_conversation
from ag2_tealtiger.v1.iterators import SCALARS
from ag2_tealtiger.v1.middleware import GuardMiddleware, registered_on
from ag2_tealtiger.v1.outside_calls import Arguments, Withheld, run_judged
from ag2_tealtiger.v1.turn import Turn
from tealtiger.scope import current_scope


class _Served:
    """The key of a request's governed agent among its dependencies."""


async def request_context(original: Original, server: Any, request: Any) -> Any:
    context = await original(server, request)
    if registered_on(server.agent):
        session = getattr(request.request, "headers", {}).get("mcp-session-id")
        context.dependencies[_Served] = server.agent, valid_name(session or "mcp")
    return context


async def call_tool(
    original: Original, tool: Any, arguments: Any, context: Any = None, **options: Any
) -> Any:
    if served := getattr(context, "dependencies", {}).get(_Served):
        # The handler runs once, but a tool that asks its client for input is called for each answer.
        governed = copy(tool)
        object.__setattr__(governed, "handler", partial(_handle, tool, _turn_of(*served)))
        tool = governed
    return await original(tool, arguments, context, **options)


async def run_action(original: Original, action: Any, click: Any, *, context: Context) -> Any:
    """The model draws the button, and so chooses the action's arguments."""
    agent = served_agent()
    if agent is None or not registered_on(agent):
        return await original(action, click, context=context)
    parameters = action.model.flat_params
    defaults = {
        each.field_name: each.default_value for each in parameters if type(each.default_value) in SCALARS
    }

    async def run(judged: Arguments) -> Any:
        return to_jsonable_python(await original(action, replace(click, context=judged), context=context))

    turn = _turn_of(agent, served_conversation() or "a2ui")
    return (await run_judged(turn, context, click.name, defaults | click.context, run)).value


def _turn_of(agent: Agent[Any], conversation: str) -> Turn:
    ours = registered_on(agent)[0]
    guard, scope = ours.guard, current_scope.get().updated(ours.scope)
    actor = guard.actor(valid_name(agent.name), scope, conversation)
    return Turn(guard, actor, GuardMiddleware(guard), scope)


async def _handle(tool: Any, turn: Turn, given: Arguments, context: Any) -> Any:
    tools, errors = import_module("ag2.mcp.tools"), import_module("ag2.mcp.server")
    resolved = {name: given[name] for name in tool._resolved_params}
    properties = tool.input_schema.get("properties", {})
    defaults = {name: each["default"] for name, each in properties.items() if _has_default(each)}
    arguments = defaults | {name: value for name, value in given.items() if name not in resolved}
    returned: list[tuple[Any, Any]] = []

    async def run(judged: Arguments) -> Any:
        passed = given if judged == arguments else judged | resolved
        result = tools.to_call_result(await tools.call_user_fn(tool.handler, passed, context))
        returned.append((result, to_jsonable_python(result, by_alias=True, exclude_none=True)))
        return returned[0][1]

    try:
        judged, notice = await run_judged(turn, Context(MemoryStream()), tool.name, arguments, run)
    except Withheld as withheld:
        return errors.tool_error(str(withheld))
    result, dumped = returned[0]
    if notice:
        judged = {**judged, "content": [*judged["content"], {"type": "text", "text": notice}]}
    return result if judged is dumped else type(result).model_validate(judged)


def _has_default(schema: object) -> bool:
    return isinstance(schema, dict) and "default" in schema
