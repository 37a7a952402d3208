"""Spend against `cost_limit` policies, for an operator who has the store but not the policies.

Each guard stores its cost limits under its policy digest. The newest entries then say which sessions
are active and which digest governs each agent, so a limit that was edited away stops showing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tealtiger.actions import Actor, GovernanceMode, Limit, Row
from tealtiger.audit.trail import read_lines, readable_rows
from tealtiger.checks.account_names import (
    charge_for,
    day_account,
    limit_name,
    names_of,
    session_account,
    sharer_of,
)
from tealtiger.checks.accounts import SPENT
from tealtiger.checks.agents import LAST_QUOTES
from tealtiger.checks.limits import OWN_BUDGET
from tealtiger.checks.overrides import in_force
from tealtiger.checks.published import PUBLISHED, Published
from tealtiger.money import to_dollars, to_nanos
from tealtiger.operations.reports import AgentStatus
from tealtiger.store.store import Store
from tealtiger.store.transaction import Transaction

RECENT_ENTRIES = 1000
MAX_SESSIONS = 10
_ORDER = {"day": 0, "session": 1, "agent": 2, "request": 4}


@dataclass(frozen=True, slots=True)
class Spending:
    scope: str
    """Who shares the limit, such as session or user. Else its period, or `request`."""
    name: str | None
    """That of the session or the agent."""
    spent: float | None
    """None for a limit on each request."""
    limit: float | None = None
    policy_id: str | None = None
    action: str | None = None
    """What happens past the limit. Outside ENFORCE, that is `flag`."""


def recent_spending(store: Store, decisions: list[Row] | None = None) -> list[Spending]:
    """The day, then the latest sessions, then the limits on agents and on single requests."""
    decisions, now = latest_decisions(store) if decisions is None else decisions, store.now()
    sessions = list(dict.fromkeys(row.actor.session for row in decisions))[:MAX_SESSIONS]
    limited = store.transact(partial(_limits_on, [row for row in decisions if row.actor.session in sessions]))
    totals = {day_account(now): ("day", None)} | {session_account(s): ("session", s) for s in sessions}
    accounts = [*totals, *(account for _, account in limited if account)]
    counters = store.backend.counters([SPENT + account for account in accounts])
    spent = dict(zip(accounts, map(to_dollars, counters), strict=True))
    lines = []
    for (limit, account), row in limited.items():
        totals.pop(account, None)
        name = "/".join(names_of(row.actor)[each] for each in limit.per) or None
        action = limit.effect if row.mode is GovernanceMode.ENFORCE else "flag"
        scope = "request" if limit.is_per_request else "/".join(limit.per) or limit.period or "all"
        most = to_dollars(limit.most)
        lines.append(Spending(scope, name, spent.get(account), most, limit.policy_id, action))
    lines += [Spending(scope, name, spent[account]) for account, (scope, name) in totals.items()]
    return sorted(
        lines, key=lambda line: (_ORDER.get(line.scope, 3), line.scope, line.name or "", line.policy_id or "")
    )


def latest_decisions(store: Store, *, by_labels: bool = False) -> list[Row]:
    """The last one of each agent in each session, or also in each conversation and labels. Newest first."""
    lines = list(read_lines(store.backend, store.backend.log_span()[-RECENT_ENTRIES:]))
    latest: dict[object, Row] = {}
    for row in readable_rows(reversed(lines)):
        if row.evaluation_us:  # an operator's act has none
            actor = row.actor
            more = (actor.conversation, actor.labels) if by_labels else ()
            latest.setdefault((actor.agent, actor.session, more), row)
    return list(latest.values())


def by_agent(decisions: list[Row]) -> dict[str, Row]:
    """The first of each agent."""
    return {row.actor.agent: row for row in reversed(decisions)}


def conditions(
    store: Store, agents: Sequence[AgentStatus], latest: Mapping[str, Row]
) -> dict[str, tuple[str, str]]:
    """For each agent, whether it can act, in a word or three, and why not. `latest` has last decisions."""
    newest = max(latest.values(), key=lambda row: row.timestamp_ms, default=None)

    def step(tx: Transaction) -> dict[str, tuple[str, str]]:
        return {each.agent_id: _condition(each, latest.get(each.agent_id, newest), tx) for each in agents}

    return store.transact(step)


def _condition(agent: AgentStatus, last: Row | None, tx: Transaction) -> tuple[str, str]:
    if agent.frozen:
        state = "frozen" if agent.own_freeze else "frozen with all"
        return state if agent.seen else f"{state}, never seen", agent.freeze_reason or ""
    if not agent.seen:
        return "never seen", ""
    mode = last.mode if last else GovernanceMode.ENFORCE
    if not (spent := _spent_limit(agent, last, tx)):
        return "active", "" if mode is GovernanceMode.ENFORCE else f"In {mode}."
    if mode is GovernanceMode.ENFORCE:
        return "out of budget", spent
    return "over budget", f"{spent} It goes on, in {mode}."


def _spent_limit(agent: AgentStatus, last: Row | None, tx: Transaction) -> str:
    """One that cannot cover a model call like the agent's last. `last` may be another agent's decision."""
    name, budget = agent.agent_id, agent.budget.budget_limit
    published = (last and tx.fetch(PUBLISHED, last.policy_digest)) or []
    limits = [each for each in _limits_of(published, name) if each.effect == "deny" and not each.tools]
    if last is None or last.actor.agent != name:
        limits = [each for each in limits if "session" not in each.per]
    if budget is not None:
        limits.insert(0, Limit(OWN_BUDGET, "deny", "dollars", to_nanos(budget), ("agent",)))
    actor = Actor(name, last.actor.session if last else "default")
    bounds = [each for each in charge_for(actor, limits, published, tx.now).limits if each[1]]
    counts = tx.store.backend.counters([SPENT + account for _, account in bounds]) if bounds else []
    for (usual, _), spent in zip(bounds, counts, strict=True):
        limit, quote = in_force(usual, sharer_of(usual, names_of(actor)), tx), tx.get(LAST_QUOTES, name)
        if spent + (quote.amount if quote else 1) > limit.most:
            policy = "" if limit.policy_id == OWN_BUDGET else f" (policy {limit.policy_id!r})"
            state = "is spent" if spent >= limit.most else "cannot cover another call"
            return f"The {limit_name(limit)}{policy} {state}."
    return ""


def _limits_on(decisions: list[Row], tx: Transaction) -> dict[tuple[Limit, str], Row]:
    """Each limit and its account, with the newest decision of an agent that it binds."""
    digests = {row.actor.agent: row.policy_digest for row in reversed(decisions)}
    limited: dict[tuple[Limit, str], Row] = {}
    for row in decisions:
        published = tx.fetch(PUBLISHED, digests[row.actor.agent]) or []
        for limit, account in charge_for(
            row.actor, _limits_of(published, row.actor.agent), published, tx.now
        ).limits:
            limited.setdefault((in_force(limit, sharer_of(limit, names_of(row.actor)), tx), account), row)
    return limited


def _limits_of(published: Published, agent: str) -> list[Limit]:
    if not published:
        return []
    from tealtiger.policies.limits import (
        CostLimit,  # Pydantic is slow to import, and most commands need none.
    )

    # They are not validated again, since an earlier release accepted names that this one refuses.
    policies = [CostLimit.model_construct(**dict(map(_as_field, fields.items()))) for fields in published]
    return [limit for policy in policies if policy.binds(agent) for limit in policy.limits()]


def _as_field(stored: tuple[str, Any]) -> tuple[str, Any]:
    name, value = stored
    return name, tuple(value) if isinstance(value, list) else (value,) if name == "per" else value
