"""Governs an AG2 1.x network.

`arbiter`, `chair` and `floor` run at the hub, and `member` and `outbox` in each agent's process.
"""

from ag2.network import Hub, HubArbiter

from ag2_tealtiger.v1.network.arbiter import GovernedArbiter
from ag2_tealtiger.v1.network.chair import Chair
from tealtiger.governor import Governor


def attach_hub(guard: Governor, hub: Hub, turn_timeout: float) -> None:
    if not isinstance(hub, Hub):
        raise TypeError(f"Expected an ag2.network.Hub, not a {type(hub).__name__}.")
    if type(turn_timeout) not in (int, float) or not turn_timeout > 0:
        raise ValueError(f"turn_timeout must be a number of seconds above 0, not {turn_timeout!r}.")
    if isinstance(hub.arbiter, GovernedArbiter):
        if hub.arbiter.guard is not guard:
            raise ValueError("Another guard governs this hub already.")
        hub.arbiter.chair.turn_timeout = turn_timeout
        return
    chair = Chair(guard, hub, turn_timeout)
    chair.take_seat()
    register = hub.register_arbiter

    def register_arbiter(arbiter: HubArbiter) -> None:
        register(GovernedArbiter(guard, hub, chair, arbiter))

    # A hub has one arbiter, so one that is registered later would silently put an end to governance.
    vars(hub)["register_arbiter"] = register_arbiter
    register_arbiter(hub.arbiter)
