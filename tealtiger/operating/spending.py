"""Spend against `cost_limit` policies, for an operator who has the store but not the policies.

Each guard stores its cost limits under its policy digest. The newest entries then say which sessions
are active and which digest governs each agent, so a limit that was edited away stops showing.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tealtiger.actions import GovernanceMode
from tealtiger.audit.record import Row, read_row
from tealtiger.audit.trail import read_lines
from tealtiger.ledger.store import Store, Transaction
from tealtiger.ledger.tables import Table
from tealtiger.spend.accounts import SPENT, day_account, narrowed, session_account
from tealtiger.spend.budgets import Limit, free_charge
from tealtiger.spend.money import to_dollars

if TYPE_CHECKING:
    from tealtiger.engine import TealEngine
    from tealtiger.policies.cost_limit import CostLimit

RECENT_ENTRIES = 1000
MAX_SESSIONS = 10
_SCOPES = {"daily": "day", "session": "session", "agent": "agent", "per-request": "request"}

COST_LIMITS = Table("costlimits", list[dict[str, Any]], cached=False)


@dataclass(frozen=True, slots=True)
class Spending:
    scope: str
    """day, session, agent or request."""
    name: str | None
    """That of the session or the agent."""
    spent: float | None
    """None for a limit on each request."""
    limit: float | None = None
    policy_id: str | None = None
    action: str | None = None
    """What happens past the limit. Outside ENFORCE, that is `flag`."""


def publish_limits(engine: "TealEngine", tx: Transaction) -> None:
    from tealtiger.policies.cost_limit import CostLimit

    limits = [
        policy.model_dump(include=CostLimit.model_fields.keys() - {"type"}, exclude_defaults=True)
        for policy in engine.policies
        if isinstance(policy, CostLimit)
    ]
    if limits and tx.fetch(COST_LIMITS, engine.digest) is None:
        tx.put(COST_LIMITS, engine.digest, limits)


def with_parts(store: Store, account: str) -> set[str]:
    """An account, and each part of it that a limit on some agents or tools counts."""
    written = (fields for _, limits in store.scan(COST_LIMITS) for fields in limits)
    selections = ((fields.get("agents"), fields.get("tools")) for fields in written)
    # A limit on each agent is narrowed by its tools alone.
    return {account} | {
        narrowed(account, some, tools) for agents, tools in selections for some in (agents, None)
    }


def recent_spending(store: Store) -> list[Spending]:
    """The day, then the latest sessions, then the limits on agents and on single requests."""
    decisions, now = _latest_decisions(store), store.now()
    sessions = list(dict.fromkeys(row.actor.session for row in decisions))[:MAX_SESSIONS]
    limited = _limits_on(store, [row for row in decisions if row.actor.session in sessions], now)
    totals = {day_account(now): ("day", None)} | {session_account(s): ("session", s) for s in sessions}
    accounts = [*totals, *(limit.account for limit in limited if limit.account)]
    counters = store.backend.counters([SPENT + account for account in accounts])
    spent: dict[str | None, float] = dict(zip(accounts, map(to_dollars, counters), strict=True))
    lines = []
    for limit, row in limited.items():
        totals.pop(limit.account or "", None)
        lines.append(_against(limit, row, spent.get(limit.account)))
    lines += [Spending(scope, name, spent[account]) for account, (scope, name) in totals.items()]
    order = list(_SCOPES.values())
    return sorted(lines, key=lambda line: (order.index(line.scope), line.name or "", line.policy_id or ""))


def _latest_decisions(store: Store) -> list[Row]:
    """The last one of each agent in each session, newest first."""
    lines = list(read_lines(store.backend, store.backend.log_span()[-RECENT_ENTRIES:]))
    latest: dict[tuple[str, str], Row] = {}
    for _, line in reversed(lines):
        row = read_row(line)
        if row.evaluation_us:  # an operator's act has none
            latest.setdefault((row.actor.agent, row.actor.session), row)
    return list(latest.values())


def _limits_on(store: Store, decisions: list[Row], now_ms: int) -> dict[Limit, Row]:
    """Each limit, with the newest decision of an agent that it binds."""
    digests: dict[str, str] = {}
    for row in decisions:
        digests.setdefault(row.actor.agent, row.policy_digest)
    policies = {digest: _published(store, digest) for digest in set(digests.values())}
    limits: dict[Limit, Row] = {}
    for row in decisions:
        agent = row.actor.agent
        binding = tuple(policy for policy in policies[digests[agent]] if policy.binds(agent))
        for limit in free_charge(row.actor, None, binding, now_ms).limits:
            limits.setdefault(limit, row)
    return limits


def _published(store: Store, digest: str) -> "list[CostLimit]":
    written = store.transact(lambda tx: tx.fetch(COST_LIMITS, digest))
    if written is None:
        return []
    from tealtiger.policies.cost_limit import CostLimit

    return [CostLimit.model_validate(fields) for fields in written]


def _against(limit: Limit, row: Row, spent: float | None) -> Spending:
    scope = _SCOPES[limit.label]
    name = {"session": row.actor.session, "agent": row.actor.agent}.get(scope)
    action = limit.effect if row.mode is GovernanceMode.ENFORCE else "flag"
    return Spending(scope, name, spent, to_dollars(limit.amount), limit.policy_id, action)
