"""Takes the tools that the guard withholds out of a request."""

from ag2.tools.final import FunctionToolSchema
from ag2.tools.schemas import ToolSchema

from ag2_tealtiger.schemas import copied
from ag2_tealtiger.v1.turn import Turn
from tealtiger.policies.tools import ToolSpec


async def screened(turn: Turn, schemas: list[ToolSchema]) -> list[ToolSchema]:
    guard = turn.guard
    if not guard.policy_set.screens_tools:
        return schemas
    # They are changed below, and the agent keeps its own.
    copies = iter(copied([each for each in schemas if isinstance(each, FunctionToolSchema)]))
    schemas = [next(copies) if isinstance(each, FunctionToolSchema) else each for each in schemas]
    functions = [each.function for each in schemas if isinstance(each, FunctionToolSchema)]
    specs = [ToolSpec(each.name, each.description or "", each.parameters) for each in functions]
    withheld = await guard.off_loop(guard.withheld_tools, turn.action("model_call"), specs)
    for function in functions:
        function.description = withheld.get(function.name) or function.description
    left_out = {name for name, description in withheld.items() if description is None}
    return [s for s in schemas if not (isinstance(s, FunctionToolSchema) and s.function.name in left_out)]
