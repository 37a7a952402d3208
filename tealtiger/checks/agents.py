"""Each agent's record, which all its decisions check, and the freezes in it."""

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import EVERYONE, Action, Actor, Violation, event
from tealtiger.money import to_dollars
from tealtiger.store.tables import NAMESPACE, NAMESPACE_KEY, Freeze, Table
from tealtiger.store.transaction import Transaction


class AgentState(Struct, frozen=True, omit_defaults=True):
    freeze: Freeze | None = None
    budget: int | None = None
    freeze_ms: int = 0
    budget_ms: int = 0
    seen: bool = False
    """A guard has governed this agent. A name that only operators have used may be a typo."""
    inbox: dict[str, tuple[str, str]] = {}
    """Resolved referrals that await this agent's next turn, each with its session and conversation."""


AGENTS = Table("agents", AgentState, restored=(("freeze_ms", "freeze"), ("budget_ms", "budget")))
_UNKNOWN = AgentState()


class FreezeCheck:
    """A freeze binds in every mode. An action that it stops meets no other check."""

    id = "freeze"

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> Violation | None:
        # A result passes: its tool has run, and hiding that invites a repeat.
        if action.call is not None or action.recalled:
            return None
        for agent in (action.actor.agent, action.executor, *action.works_for):
            if agent is not None and (frozen := frozen_objection(tx, agent)):
                return frozen
        return None

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        if action.call is None and not (state := agent_state(tx, action.actor.agent)).seen:
            tx.put(AGENTS, action.actor.agent, replace(state, seen=True))


def agent_state(tx: Transaction, agent: str) -> AgentState:
    return tx.get(AGENTS, agent) or _UNKNOWN


def frozen_objection(tx: Transaction, agent: str) -> Violation | None:
    """For the agent's own freeze, or everyone's."""
    if tx.namespace.freeze or agent_state(tx, agent).freeze:
        return Violation("freeze", "deny", "AGENT_FROZEN", f"Agent {agent!r} is frozen.", 100)
    return None


def set_freeze(agent: str, frozen: bool, reason: str, tx: Transaction) -> None:
    record = tx.namespace if agent == EVERYONE else agent_state(tx, agent)
    freeze = Freeze(reason, tx.now) if frozen else None
    record = replace(record, freeze=freeze, freeze_ms=tx.later_than(record.freeze_ms))
    if isinstance(record, AgentState):
        tx.put(AGENTS, agent, record)
    else:
        tx.put(NAMESPACE, NAMESPACE_KEY, record)
    tx.replicate = True
    code, done = ("AGENT_FROZEN", "Frozen.") if frozen else ("AGENT_UNFROZEN", "Unfrozen.")
    tx.log(event("freeze", Actor(agent, role="operator"), code, reason or done))


def set_budget(agent: str, limit: int | None, tx: Transaction) -> None:
    state = agent_state(tx, agent)
    tx.put(AGENTS, agent, replace(state, budget=limit, budget_ms=tx.later_than(state.budget_ms)))
    tx.replicate = True
    reason = "The budget was removed." if limit is None else f"The budget is now ${to_dollars(limit):g}."
    tx.log(event("budget", Actor(agent, role="operator"), "BUDGET_SET", reason))
