"""Tools that the provider runs. Their calls cannot be judged, so they are offered or not, by name."""

from ag2.tools.schemas import ToolSchema

from ag2_tealtiger.v1.turn import Turn

# AG2 runs the first two itself, and the last only finds other tools.
_NOT_RUN_BY_PROVIDER = ("function", "bash", "tool_search")


async def permitted(turn: Turn, schemas: list[ToolSchema]) -> list[ToolSchema]:
    names = {schema.type for schema in schemas}.difference(_NOT_RUN_BY_PROVIDER)
    if not (names and turn.enforcing):
        return schemas
    forbidden = {
        name for name in names for agent in turn.names if turn.guard.engine.needs_to_see(agent, name)
    }
    for name in sorted(forbidden - turn.memory.removed_tools):
        reason = "The provider would run this out of a policy's reach, so it was left out of the request."
        await turn.note("tool_call", "TOOL_NOT_ALLOWED", reason, name, denied=True)
        turn.memory.removed_tools.add(name)
    return [schema for schema in schemas if schema.type not in forbidden]


async def record_use(turn: Turn, tool: str) -> None:
    await turn.note("tool_call", "PROVIDER_TOOL_USED", "The provider ran this itself.", tool)
    # The model has read the result already. Only its source still matters, to `require_trust`.
    await turn.guard.a_decide(turn.action("tool_result", tool=tool))
