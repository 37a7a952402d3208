"""Agents' freezes and spend, as an operator reads them."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from tealtiger.checks.account_names import agent_account
from tealtiger.checks.accounts import SPENT, USED, WARNED
from tealtiger.checks.agents import AGENTS, AgentState, agent_state
from tealtiger.money import to_dollars
from tealtiger.storage import BackendUnavailable
from tealtiger.store.expiry import sweep_all
from tealtiger.store.store import Store
from tealtiger.store.tables import Freeze

_PAGE = 500


@dataclass(frozen=True, slots=True)
class BudgetState:
    """An agent's spend and its budget, in dollars. For a `cost_limit` policy, see `LimitState`."""

    agent_id: str
    """The agent's name."""
    budget_limit: float | None
    """The limit that `set_budget` gave it, or None."""
    current_spend: float
    """What it has spent since its last reset."""
    remaining_budget: float | None
    """The limit less the spend, and never below zero. None if there is no limit."""
    warning_emitted: bool
    """Whether BUDGET_WARNING has been recorded, which happens at 80% of a limit."""
    held: float
    """What is set aside for calls in flight. It is not part of `current_spend`."""


@dataclass(frozen=True, slots=True)
class AgentStatus:
    """What the store knows of one agent."""

    agent_id: str
    """The agent's name."""
    frozen: bool
    """Whether it is frozen, by name or through `"*"`."""
    own_freeze: bool
    """Whether it is frozen by name."""
    freeze_reason: str | None
    """The reason that was given to `freeze`, or None if it is not frozen."""
    seen: bool
    """Whether any guard has governed an agent of this name. False may mean that it is misspelt."""
    budget: BudgetState
    """Its spend and budget."""


def catch_up(store: Store) -> None:
    """Before a report: read the clock, and end what has expired, such as the holds of dead processes."""
    store.sync()
    with suppress(BackendUnavailable):  # A store that is full can still be read.
        sweep_all(store)


def spend(store: Store, account: str) -> float:
    catch_up(store)
    return to_dollars(store.backend.counters([SPENT + account])[0])


def agent_status(store: Store, name: str) -> AgentStatus:
    catch_up(store)
    return _statuses(store, {name: store.transact(partial(agent_state, agent=name))})[0]


def agent_page(store: Store, after: str, limit: int | None) -> list[AgentStatus]:
    if limit is not None and limit < 1:
        raise ValueError("A page holds at least one agent.")
    catch_up(store)
    records, statuses = (
        islice(store.scan(AGENTS, after=after, page_size=min(limit or _PAGE, _PAGE)), limit),
        [],
    )
    while page := dict(islice(records, _PAGE)):
        statuses += _statuses(store, page)
    return statuses


def _statuses(store: Store, states: dict[str, AgentState]) -> list[AgentStatus]:
    accounts, backend = [agent_account(name) for name in states], store.backend
    warned = [
        WARNED.load(record)[1] or () for record in backend.get([(WARNED.name, each) for each in accounts])
    ]
    spent, used = (backend.counters([kind + account for account in accounts]) for kind in (SPENT, USED))
    everyone = store.offline().namespace.freeze
    return [
        _status(name, state, everyone, warnings, *money)
        for (name, state), warnings, *money in zip(states.items(), warned, spent, used, strict=True)
    ]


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
