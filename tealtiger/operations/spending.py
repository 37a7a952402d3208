"""Spend against `cost_limit` policies, for an operator who has the store but not the policies.

Each guard stores its cost limits under its policy digest. The newest entries then say which sessions
are active and which digest governs each agent, so a limit that was edited away stops showing.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from tealtiger.actions import GovernanceMode, Limit, Row, read_row
from tealtiger.audit.trail import read_lines
from tealtiger.checks.account_names import charge_for, day_account, names_of, session_account, sharer_of
from tealtiger.checks.accounts import SPENT
from tealtiger.checks.overrides import in_force
from tealtiger.checks.published import PUBLISHED, Published
from tealtiger.money import to_dollars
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


def recent_spending(store: Store) -> list[Spending]:
    """The day, then the latest sessions, then the limits on agents and on single requests."""
    decisions, now = _latest_decisions(store), store.now()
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


def _latest_decisions(store: Store) -> list[Row]:
    """The last one of each agent in each session, newest first."""
    lines = list(read_lines(store.backend, store.backend.log_span()[-RECENT_ENTRIES:]))
    latest: dict[tuple[str, str], Row] = {}
    for _, line in reversed(lines):
        row = read_row(line)
        if row.evaluation_us:  # an operator's act has none
            latest.setdefault((row.actor.agent, row.actor.session), row)
    return list(latest.values())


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
    from tealtiger.policies.limits import (
        CostLimit,  # Pydantic is slow to import, and most commands need none.
    )

    # They are not validated again, since an earlier release accepted names that this one refuses.
    policies = [CostLimit.model_construct(**dict(map(_as_field, fields.items()))) for fields in published]
    return [limit for policy in policies if policy.binds(agent) for limit in policy.limits()]


def _as_field(stored: tuple[str, Any]) -> tuple[str, Any]:
    name, value = stored
    return name, tuple(value) if isinstance(value, list) else (value,) if name == "per" else value
