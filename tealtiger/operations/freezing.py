"""Freezes by hand, with a warning wherever the act does less than its name suggests."""

from dataclasses import dataclass
from textwrap import shorten

from tealtiger.actions import EVERYONE
from tealtiger.names import suggest
from tealtiger.operations.controls import Controls

_LONGEST_LIST = 300


@dataclass(frozen=True)
class FreezeOutcome:
    agent_id: str
    frozen: bool
    warnings: list[str]


def freeze(controls: Controls, agent: str, reason: str) -> FreezeOutcome:
    controls.freeze(agent, reason)
    return FreezeOutcome(agent, True, name_warnings(controls, agent))


def unfreeze(controls: Controls, agent: str, reason: str) -> FreezeOutcome:
    was_frozen = controls.is_frozen(agent)
    controls.unfreeze(agent, reason)
    frozen, warnings = controls.is_frozen(agent), name_warnings(controls, agent)
    if not (was_frozen or warnings):
        warnings.append(f"There was no freeze on {agent!r}.")
    if agent == EVERYONE:
        if names := ", ".join(repr(status.agent_id) for status in controls.agents() if status.frozen):
            warnings.append(f"Still frozen by name: {shorten(names, _LONGEST_LIST)}.")
    elif frozen:
        warnings.append(f"{agent!r} is still frozen, because all agents are. Unfreeze '*' to lift that.")
    return FreezeOutcome(agent, frozen, warnings)


def name_warnings(controls: Controls, agent: str) -> list[str]:
    """An act on a name that no guard has seen is kept for when one does, but it may well be a typo."""
    if agent == EVERYONE or controls.agent_status(agent).seen:
        return []
    seen = [status.agent_id for status in controls.agents() if status.seen]
    hint = shorten(suggest(agent, seen), _LONGEST_LIST) if seen else "No agent has acted yet."
    if "*" in agent:
        hint = f"A name is not a glob here. {hint}"
    return [f"No agent named {agent!r} has been seen. {hint}"]
