"""Tools that a provider runs. Their calls cannot be judged, so each is offered or not, and its use noted."""

from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from ag2.events import ModelResponse
from ag2.tools.builtin.mcp_server import MCPServerToolSchema
from ag2.tools.schemas import ToolSchema

from ag2_tealtiger import hosted
from ag2_tealtiger.patching import Original, Patch, PatchTable
from ag2_tealtiger.v1.providers import Model, options_of
from ag2_tealtiger.v1.turn import Turn
from tealtiger.actions import Decision
from tealtiger.policies.fields import WILDCARD, covers

# AG2 runs the first two itself, and the last only finds other tools.
_NOT_RUN_BY_PROVIDER = ("function", "bash", "tool_search")
_ANTHROPIC = "ag2.config.anthropic."
_LEFT_OUT = "The provider would run this out of a policy's reach, so it was left out of the request."
_UNLISTED = (
    "A policy names tools that this server may have, so it was left out of the request."
    " List the server's tools in allowed_tools, or connect it with MCPToolkit."
)
_CONFIGURED = "The provider would run this out of a policy's reach. Remove it from the model's config."
_DROPPED = "AG2 drops Anthropic's mcp_tool_use blocks, and publishes no event for them."


async def permitted(turn: Turn, model: Model, schemas: list[ToolSchema]) -> list[ToolSchema]:
    if not turn.enforcing or all(schema.type in _NOT_RUN_BY_PROVIDER for schema in schemas):
        return schemas
    kept = [await _permitted(turn, model, schema) for schema in schemas]
    return [schema for schema in kept if schema is not None]


async def _permitted(turn: Turn, model: Model, schema: ToolSchema) -> ToolSchema | None:
    if schema.type in _NOT_RUN_BY_PROVIDER:
        return schema
    names = [schema.type]
    if schema.type == "skills":  # The client adds the tool that runs them.
        names.append("code_execution" if _is_anthropic(model) else "shell")
    if any(hosted.is_out_of_reach(turn.guard, turn.names, name) for name in names):
        await _note_left_out(turn, schema.type, _LEFT_OUT)
        return None
    return await _narrowed(turn, model, schema) if isinstance(schema, MCPServerToolSchema) else schema


async def _narrowed(turn: Turn, model: Model, server: MCPServerToolSchema) -> ToolSchema | None:
    """The server without the tools that a policy is aimed at."""
    aimed_at = tuple(sorted({glob for agent in turn.names for glob in turn.guard.engine.aimed_at(agent)}))
    if server.allowed_tools is not None:
        listed = [name for name in server.allowed_tools if not covers(aimed_at, name)]
        for name in sorted({*server.allowed_tools} - {*listed}):
            await _note_left_out(turn, name, _LEFT_OUT)
        # xAI reads an empty list as all tools.
        return replace(server, allowed_tools=listed) if listed else None
    unknown = hosted.names_a_server_may_have(turn.guard, turn.names)
    if aimed_at and _is_anthropic(model) and not any(map(WILDCARD.search, unknown)):
        return replace(server, blocked_tools=sorted({*aimed_at, *(server.blocked_tools or ())}))
    if unknown:
        await _note_left_out(turn, server.type, _UNLISTED)
        return None
    return server


async def _note_left_out(turn: Turn, tool: str, reason: str) -> None:
    if tool not in turn.memory.removed_tools:
        await turn.note("tool_call", "TOOL_NOT_ALLOWED", reason, tool, denied=True)
        turn.memory.removed_tools.add(tool)


async def refusal_of_config(turn: Turn, model: Model) -> Decision | None:
    """What a config asks for cannot be left out of one request, so the request is refused."""
    if not turn.enforcing:
        return None
    guard, settings = turn.guard, options_of(model)
    for tool in hosted.tools_in(settings):
        if hosted.may_not_be_configured(guard, turn.names, tool):
            return await turn.refuse("TOOL_NOT_ALLOWED", _CONFIGURED, tool)
    if hosted.names_stored_history(settings) and any(map(guard.engine.follows_history, turn.names)):
        return await turn.refuse("HISTORY_NOT_VISIBLE", hosted.STORED_HISTORY)
    return None


async def record_use(turn: Turn, tool: str) -> None:
    await turn.note("tool_call", "PROVIDER_TOOL_USED", "The provider ran this itself.", tool)
    # The model has read the result already. Only its source still matters, to `require_trust`.
    await turn.guard.a_decide(turn.action("tool_result", tool=tool))


async def recording_silent_uses(
    turn: Turn, model: Model, schemas: list[ToolSchema], send: Callable[[], Awaitable[ModelResponse]]
) -> ModelResponse:
    """A model call, and the uses in it that AG2 does not publish. A tool in the config counts as used."""
    used = hosted.tools_in(options_of(model))
    with ExitStack() as stack:
        if any(schema.type == hosted.MCP_SERVER for schema in schemas) and _is_anthropic(model):
            rows = (
                Patch(model.client, name, partial(read, used), _DROPPED) for name, read in _READERS.items()
            )
            patches = PatchTable(*rows)
            patches.add_user(turn)
            stack.callback(patches.remove_user, turn)
        response = await send()
    for tool in used:
        await record_use(turn, tool)
    return response


async def _read_blocks(used: list[str], original: Original, blocks: list[Any], *rest: Any) -> Any:
    used += _mcp_uses(blocks)
    return await original(blocks, *rest)


async def _read_message(used: list[str], original: Original, message: Any, *rest: Any) -> Any:
    used += _mcp_uses(message.content)
    return await original(message, *rest)


async def _read_stream(used: list[str], original: Original, stream: Any, *rest: Any) -> Any:
    response = await original(stream, *rest)
    used += _mcp_uses((await stream.get_final_message()).content)
    return response


_READERS: dict[str, Callable[..., Any]] = {
    "_emit_builtin_tool_events": _read_blocks,
    "_process_response": _read_message,
    "_process_stream": _read_stream,
}


def _mcp_uses(blocks: Iterable[Any]) -> list[str]:
    return [hosted.MCP_SERVER for block in blocks if block.type == "mcp_tool_use"]


def _is_anthropic(model: Model) -> bool:
    return any(kind.__module__.startswith(_ANTHROPIC) for kind in type(model.client).__mro__)
