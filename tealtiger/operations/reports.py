"""Agents' freezes and spend, as an operator reads them."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from tealtiger.checks.accounts import SPENT, USED, WARNED, agent_account
from tealtiger.checks.agents import AGENTS, AgentState, agent_state
from tealtiger.money import to_dollars
from tealtiger.storage import BackendUnavailable
from tealtiger.store.expiry import sweep_all
from tealtiger.store.store import Store
from tealtiger.store.tables import Freeze
from tealtiger.store.transaction import Transaction

_PAGE = 500


@dataclass(frozen=True, slots=True)
class BudgetState:
    agent_id: str
    budget_limit: float | None
    current_spend: float
    remaining_budget: float | None
    warning_emitted: bool
    held: float
    """Set aside for calls in flight."""


@dataclass(frozen=True, slots=True)
class AgentStatus:
    agent_id: str
    frozen: bool
    """By its own freeze or by that of `"*"`."""
    own_freeze: bool
    freeze_reason: str | None
    seen: bool
    """False when no guard has governed an agent of this name."""
    budget: BudgetState


def catch_up(store: Store) -> None:
    """Before a report: read the clock, and end what has expired, such as the holds of dead processes."""
    store.sync()
    with suppress(BackendUnavailable):  # A store that is full can still be read.
        sweep_all(store)


def spend(store: Store, account: str) -> float:
    catch_up(store)
    return to_dollars(store.backend.counters([SPENT + account])[0])


def agent_statuses(store: Store, names: list[str] | None) -> list[AgentStatus]:
    catch_up(store)
    names = [name for name, _ in store.scan(AGENTS)] if names is None else names
    statuses = []
    for start in range(0, len(names), _PAGE):
        page = names[start : start + _PAGE]
        records = store.transact(partial(_read_records, page))
        spent = store.backend.counters([SPENT + agent_account(name) for name in page])
        used = store.backend.counters([USED + agent_account(name) for name in page])
        statuses += [
            _status(name, *record, *money)
            for name, record, *money in zip(page, records, spent, used, strict=True)
        ]
    return statuses


def _read_records(
    names: list[str], tx: Transaction
) -> list[tuple[AgentState, Freeze | None, tuple[int, ...]]]:
    everyone = tx.namespace.freeze
    return [(agent_state(tx, name), everyone, tx.get(WARNED, agent_account(name)) or ()) for name in names]


def _status(
    name: str, state: AgentState, everyone: Freeze | None, warned: tuple[int, ...], spent: int, used: int
) -> AgentStatus:
    limit, freeze = state.budget, state.freeze or everyone
    budget = BudgetState(
        agent_id=name,
        budget_limit=None if limit is None else to_dollars(limit),
        current_spend=to_dollars(spent),
        remaining_budget=None if limit is None else to_dollars(max(0, limit - spent)),
        warning_emitted=bool(warned) if limit is None else limit in warned,
        held=to_dollars(max(0, used - spent)),
    )
    reason = freeze.reason if freeze else None
    return AgentStatus(name, freeze is not None, state.freeze is not None, reason, state.seen, budget)
