"""Runs an approval in a turn that no person has started."""

from typing import Any

from ag2 import Agent, AgentReply

from ag2_tealtiger.names import valid_name
from ag2_tealtiger.v1.attaching import plugin
from ag2_tealtiger.v1.tools import VARIABLES
from ag2_tealtiger.v1.turn import resuming
from tealtiger.enforcer import Enforcer
from tealtiger.scope import current_runs, inside


async def resume(
    guard: Enforcer, agent: Agent[Any], referral_id: str, **options: Any
) -> AgentReply[Any, Any]:
    """The `options` are those of `ask`."""
    claim = await guard.a_claim_referral(referral_id, valid_name(agent.name))
    token = resuming.set(claim)
    try:
        options["variables"] = claim.injected(VARIABLES) | (options.get("variables") or {})
        # An agent that this guard does not govern would run the call and leave its approval unused.
        options["plugins"] = [*options.get("plugins", ()), plugin(guard, claim.scope)]
        with inside(claim.scope, current_runs.get()):
            reply: AgentReply[Any, Any] = await agent.ask(*claim.opening.notices, **options)
        return reply
    finally:
        resuming.reset(token)
        await guard.off_loop(guard.release_referral, claim, options.get("stream") is not None)
