"""Spend against `cost_limit` policies, for an operator who has the store but not the policies.

Each guard stores its cost limits under its policy digest. The newest entries then say which sessions
are active and which digest governs each agent, so a limit that was edited away stops showing.
"""

from dataclasses import dataclass
from typing import Any

from tealtiger.actions import GovernanceMode, Limit, Row, read_row
from tealtiger.audit.trail import read_lines
from tealtiger.checks.accounts import PUBLISHED, SPENT, Published, charge_for, day_account, session_account
from tealtiger.money import to_dollars
from tealtiger.store.store import Store

RECENT_ENTRIES = 1000
MAX_SESSIONS = 10
_SCOPES = ("day", "session", "agent", "request")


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


def recent_spending(store: Store) -> list[Spending]:
    """The day, then the latest sessions, then the limits on agents and on single requests."""
    decisions, now = _latest_decisions(store), store.now()
    sessions = list(dict.fromkeys(row.actor.session for row in decisions))[:MAX_SESSIONS]
    limited = _limits_on(store, [row for row in decisions if row.actor.session in sessions], now)
    totals = {day_account(now): ("day", None)} | {session_account(s): ("session", s) for s in sessions}
    accounts = [*totals, *(account for _, account in limited if account)]
    counters = store.backend.counters([SPENT + account for account in accounts])
    spent = dict(zip(accounts, map(to_dollars, counters), strict=True))
    lines = []
    for (limit, account), row in limited.items():
        totals.pop(account, None)
        name = {"session": row.actor.session, "agent": row.actor.agent}.get(limit.per)
        action = limit.effect if row.mode is GovernanceMode.ENFORCE else "flag"
        scope, most = limit.period or limit.per, to_dollars(limit.most)
        lines.append(Spending(scope, name, spent.get(account), most, limit.policy_id, action))
    lines += [Spending(scope, name, spent[account]) for account, (scope, name) in totals.items()]
    return sorted(lines, key=lambda line: (_SCOPES.index(line.scope), line.name or "", line.policy_id or ""))


def _latest_decisions(store: Store) -> list[Row]:
    """The last one of each agent in each session, newest first."""
    lines = list(read_lines(store.backend, store.backend.log_span()[-RECENT_ENTRIES:]))
    latest: dict[tuple[str, str], Row] = {}
    for _, line in reversed(lines):
        row = read_row(line)
        if row.evaluation_us:  # an operator's act has none
            latest.setdefault((row.actor.agent, row.actor.session), row)
    return list(latest.values())


def _limits_on(store: Store, decisions: list[Row], now_ms: int) -> dict[tuple[Limit, str], Row]:
    """Each limit and its account, with the newest decision of an agent that it binds."""
    digests = {row.actor.agent: row.policy_digest for row in reversed(decisions)}
    stored = {digest: store.read(PUBLISHED, [digest]) for digest in set(digests.values())}
    limited: dict[tuple[Limit, str], Row] = {}
    for row in decisions:
        for published in stored[digests[row.actor.agent]]:
            for bound in charge_for(
                row.actor, _limits_of(published, row.actor.agent), published, now_ms
            ).limits:
                limited.setdefault(bound, row)
    return limited


def _limits_of(published: Published, agent: str) -> list[Limit]:
    from tealtiger.policies.limits import (
        CostLimit,  # Pydantic is slow to import, and most commands need none.
    )

    # They are not validated again, since an earlier release accepted names that this one refuses.
    written: list[dict[str, Any]] = [
        {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
        for fields in published
    ]
    policies = [CostLimit.model_construct(**fields) for fields in written]
    return [limit for policy in policies if policy.binds(agent) for limit in policy.limits()]
