"""Registers a guard with an agent or a hub, and keeps the patches in place while anything needs them.

Any number of agents can be given one middleware without our knowing, so the patches stay until it is freed.
"""

from functools import partial
from typing import Any

from ag2 import Agent, Plugin
from ag2.network import Hub

from ag2_tealtiger.names import valid_name
from ag2_tealtiger.v1.middleware import GuardMiddleware, put_first, registered_on, sole_middleware, take_out
from ag2_tealtiger.v1.network.hub import GovernedArbiter, GroupChatListener
from ag2_tealtiger.v1.patches import PATCHES
from ag2_tealtiger.v1.tools import schemas_in, spec_of
from tealtiger.actions import Decision
from tealtiger.enforcer import Enforcer
from tealtiger.scope import Run, Scope


class GuardPlugin(Plugin):
    """What `guard.plugin` returns. It collects the actions that were stopped in the turns that it governs."""

    def __init__(self, middleware: GuardMiddleware, run: Run) -> None:
        super().__init__(middleware=[middleware])
        self._run = run

    @property
    def denied(self) -> list[Decision]:
        """The decisions that denied an action, oldest first."""
        return self._run.denied

    @property
    def pending(self) -> list[Decision]:
        """The decisions that referred an action, oldest first. Each `decision_id` is a referral's id."""
        return self._run.pending


def plugin(guard: Enforcer, scope: Scope) -> GuardPlugin:
    run = Run(guard, is_users=True)
    middleware = GuardMiddleware(guard, scope, (run,))
    PATCHES.add_user(middleware)
    return GuardPlugin(middleware, run)


def attach(guard: Enforcer, agent: Agent[Any]) -> None:
    middleware = sole_middleware(agent, [*registered_on(agent), GuardMiddleware(guard)])
    guard.tools.declare(valid_name(agent.name), map(spec_of, schemas_in(agent.tools)), attaching=True)
    PATCHES.add_user(middleware)
    put_first(agent, middleware)


def detach(guard: Enforcer, agent: Agent[Any]) -> None:
    for middleware in registered_on(agent):
        if middleware.guard is guard:
            take_out(agent, middleware)
            guard.tools.forget(valid_name(agent.name))


def attach_hub(guard: Enforcer, hub: Hub, turn_timeout: float) -> None:
    if not isinstance(hub, Hub):
        raise TypeError(f"Expected an ag2.network.Hub, not a {type(hub).__name__}.")
    if type(turn_timeout) not in (int, float) or not turn_timeout > 0:
        raise ValueError(f"turn_timeout must be a number of seconds above 0, not {turn_timeout!r}.")
    if isinstance(hub.arbiter, GovernedArbiter):
        if hub.arbiter.listener.guard is not guard:
            raise ValueError("Another guard governs this hub already.")
        hub.arbiter.listener.turn_timeout = turn_timeout
        return
    PATCHES.add_user(hub)
    listener = GroupChatListener(guard, hub, turn_timeout)
    hub.register_listener(listener)
    hub.register_arbiter(GovernedArbiter(listener, hub.arbiter))
    # Closing a hub cancels its sweepers, which is the only sign of it that AG2 gives.
    hub.register_sweeper("tealtiger", 0.001, partial(listener.run, partial(PATCHES.remove_user, hub)))
