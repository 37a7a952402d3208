"""TealTigerAuditAgent: a Classic agent that comes with its guard."""

from typing import Any

from ag2_tealtiger.classic import ConversableAgent  # which says what to install, if Classic is missing
from ag2_tealtiger.guard import TealTigerGuard
from tealtiger.actions import GovernanceMode
from tealtiger.audit.trail import AgentTrail, summarize
from tealtiger.engine import TealEngine
from tealtiger.storage import Backend


class TealTigerAuditAgent(ConversableAgent):
    """A Classic `ConversableAgent` that is governed from the start.

    Give it a `guard`, or the `engine`, `mode`, `backend` and `session` for a new one. `budget_limit` sets
    its budget in dollars, and makes a new guard's mode default to ENFORCE. Other arguments go to AG2.
    """

    def __init__(
        self,
        name: str,
        *arguments: Any,
        engine: TealEngine | None = None,
        mode: GovernanceMode | str | None = None,
        budget_limit: float | None = None,
        backend: str | Backend | None = None,
        session: str | None = None,
        guard: TealTigerGuard | None = None,
        **options: Any,
    ) -> None:
        if guard is not None and any(given is not None for given in (engine, mode, backend, session)):
            raise ValueError("Give either a guard, or the engine, mode, backend and session for a new one.")
        super().__init__(name, *arguments, **options)
        if mode is None and budget_limit is not None:
            mode = GovernanceMode.ENFORCE  # a limit that blocks nothing is a trap
        self.guard = guard or TealTigerGuard(engine, mode, backend, session)
        """The guard that governs this agent."""
        if budget_limit is not None:
            self.guard.set_budget(name, budget_limit)
        self.audit_trail = AgentTrail(self.guard.store.backend, name)
        """This agent's entries and those of the calls that it ran for others, as a live `AuditTrail`."""
        self.guard.attach(self)

    @property
    def summary(self) -> dict[str, Any]:
        """Like `TealTigerGuard.summary`, for this agent's `audit_trail`."""
        return summarize(self.audit_trail)
