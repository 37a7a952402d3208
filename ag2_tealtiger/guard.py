"""TealTigerGuard: the Governor, with a way into each AG2."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Unpack

from tealtiger.governor import Governor
from tealtiger.scope import Names, Run, Scope

if TYPE_CHECKING:
    from ag2 import Agent
    from ag2.network import Hub
    from autogen import ConversableAgent

    from ag2_tealtiger.v1.attaching import GuardPlugin


class TealTigerGuard(Governor):
    """Governs the agents that are attached to it and those that they hand work to, on either AG2.

    `engine` holds the policies. `mode` defaults to ENFORCE if there are any, and to OBSERVE otherwise.
    `backend` is a store's URL or an open `Backend`, and guards on the same store share freezes, limits,
    referrals and the audit trail. The other arguments are the settings in `docs/configuration.md`.

    One guard can serve many agents, threads and event loops. A method that reads or changes the store
    raises `BackendUnavailable` if it is down. Where a method takes `by`, that name goes into the audit
    trail.
    """

    def attach(self, agent: "ConversableAgent | Agent[Any]") -> None:
        """Govern an agent of either AG2 from now on. Attaching it again changes nothing.

        Raises `PolicyError` if a policy reads an argument that the agent's tools cannot have.
        """
        _adapter_for(agent).attach(self._enforcer, agent)

    def detach(self, agent: "ConversableAgent | Agent[Any]") -> None:
        """Stop governing an agent. Its spend, freezes and entries stay in the store."""
        _adapter_for(agent).detach(self._enforcer, agent)

    def add_to_agent(self, agent: "ConversableAgent") -> None:
        """The same as `attach`, under the name that Classic's capabilities use."""
        self.attach(agent)

    @contextmanager
    def scope(self, **names: Unpack[Names]) -> Iterator[Run]:
        if names.get("labels") and "ag2.network" in sys.modules:  # a person's client needs no `attach`
            from ag2_tealtiger.v1.patches import SENDING

            SENDING.add_user(self._enforcer)
        with super().scope(**names) as run:
            yield run

    def plugin(self, **names: Unpack[Names]) -> "GuardPlugin":
        """Make a plugin for `Agent(plugins=[...])` or one `ask(plugins=[...])` in AG2 1.x.

        It governs as `attach` does. It takes the same names as `scope`, and they win over a scope's.
        """
        from ag2_tealtiger import v1

        return v1.plugin(self._enforcer, Scope.named(**names))

    async def resume(self, agent: "ConversableAgent | Agent[Any]", decision_id: str, **options: Any) -> Any:
        """Run an approved referral now, under its own session, conversation and labels, and return the
        reply.

        Only one caller gets to run it. The others, and any for a referral that is not approved, get
        `ReferralError`. Pass the history, or the model sees only the approval, the call and its result.

        In AG2 1.x the options are those of `ask`, and the history is `stream`. In Classic the history is
        `messages`, which is extended, and the reply is text. Give an `executor` there if the call is code
        or another agent's function.
        """
        return await _adapter_for(agent).resume(self._enforcer, agent, decision_id, **options)

    def resume_blocking(self, agent: "ConversableAgent", decision_id: str, **options: Any) -> str:
        """`resume` for a Classic agent, in a program that is not async."""
        if not hasattr(adapter := _adapter_for(agent), "resume_blocking"):
            raise TypeError("An AG2 1.x agent is resumed with `await guard.resume(agent, id)`.")
        return str(adapter.resume_blocking(self._enforcer, agent, decision_id, **options))

    def attach_hub(self, hub: "Hub", *, turn_timeout: float = 120.0) -> None:
        """Govern the messages and speakers of an AG2 1.x network hub. Call it in the hub's process.

        A speaker that is silent for `turn_timeout` seconds loses its turn. To govern an agent's tools and
        spend, also `attach` it in its own process.
        """
        from ag2_tealtiger import v1

        v1.attach_hub(self._enforcer, hub, turn_timeout)


def _adapter_for(agent: object) -> Any:
    # An agent's own AG2 is loaded already, so the other one never needs to be.
    if isinstance(agent, getattr(sys.modules.get("autogen"), "ConversableAgent", ())):
        from ag2_tealtiger import classic

        return classic
    if isinstance(agent, getattr(sys.modules.get("ag2"), "Agent", ())):
        from ag2_tealtiger import v1

        return v1
    raise TypeError(f"Expected an autogen.ConversableAgent or an ag2.Agent, not a {type(agent).__name__}.")
