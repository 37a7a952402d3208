"""A LlamaIndex agent, which calls its own model and runs its own tools out of AG2's sight."""

from functools import partial
from typing import Any

from ag2_tealtiger.classic.chats import ClassicTurn
from ag2_tealtiger.classic.identity import Identity
from ag2_tealtiger.classic.judging import Refused
from ag2_tealtiger.hosted import would_be_missed
from tealtiger.usage import ModelRequest

NAME = "llama_index"
"""Of its model, and of any tools that it does not list."""
_REASON = (
    "LlamaIndex would run this out of a policy's reach. Register it with an AG2 agent, or leave this agent"
    " out of the policy with except_agents."
)


async def admit(turn: ClassicTurn, inner: Any) -> None:
    """Refuses the turn if a policy would be got round. Otherwise each tool counts as used."""
    for identity in turn.chat.identities(turn.agent):
        await turn.style.use_store(identity.guard, _admit, identity, _tools_of(inner))


def _admit(identity: Identity, tools: list[str]) -> None:
    guard = identity.guard
    note = partial(guard.note, identity.actor, "tool_call")
    for tool in tools:
        if would_be_missed(guard, identity.enforced_names, tool):
            raise Refused(note("TOOL_NOT_ALLOWED", _REASON, denied=True, tool=tool))
    action = identity.action("model_call")
    action.request = ModelRequest(NAME, tuple, 1)  # A budget refuses it for having no price.
    call = guard.decide(action, wait_for_review=False)
    if not call.allowed:
        raise Refused(call.denial)
    guard.settle(call)
    for tool in tools:
        note("PROVIDER_TOOL_USED", "LlamaIndex could run this itself.", tool=tool)
        guard.decide(identity.action("tool_result", tool), wait_for_review=False)


def _tools_of(inner: Any) -> list[str]:
    names = []
    for agent in getattr(inner, "agents", {"": inner}).values():
        names += [tool.metadata.name for tool in getattr(agent, "tools", None) or ()]
        if getattr(agent, "tool_retriever", None) or not hasattr(agent, "tools"):
            names.append(NAME)
    return names
