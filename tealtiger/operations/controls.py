"""The operator's side of a guard: freezes, budgets, referrals and the trail."""

import os
from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial
from typing import Any, Self, Unpack

from tealtiger.actions import EVERYONE, Actor
from tealtiger.audit import trail
from tealtiger.audit.entry import AuditEntry
from tealtiger.audit.extract import extract
from tealtiger.audit.filter import Filter, Question
from tealtiger.audit.prune import prune
from tealtiger.audit.search import search
from tealtiger.audit.trail import AuditTrail, Progress, read_lines, unpruned
from tealtiger.audit.verify import Verification, verify
from tealtiger.checks import agents
from tealtiger.checks.accounts import agent_account, day_account, reset_spend, session_account
from tealtiger.money import check_dollars
from tealtiger.names import check_agent, check_name
from tealtiger.operations import reports
from tealtiger.operations.notes import clean_note
from tealtiger.operations.referrals import ReferralControls
from tealtiger.operations.reports import AgentStatus, BudgetState
from tealtiger.store.store import Store
from tealtiger.store.tables import DAY_MS


class Controls(ReferralControls):
    """Each method acts on the shared store, and raises `BackendUnavailable` when it cannot."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def freeze(self, agent_id: str, reason: str = "") -> None:
        """Block every action of an agent, in every mode and process. `"*"` freezes all agents."""
        self.store.transact(partial(agents.set_freeze, _name(agent_id), True, clean_note(reason)))

    def unfreeze(self, agent_id: str, reason: str = "") -> None:
        """Lift one freeze. Those of single agents and that of `"*"` are lifted separately."""
        self.store.transact(partial(agents.set_freeze, _name(agent_id), False, clean_note(reason)))

    def is_frozen(self, agent_id: str) -> bool:
        return self.store.transact(partial(agents.frozen_objection, agent=_name(agent_id))) is not None

    def set_budget(self, agent_id: str, limit: float | None) -> None:
        """Limit what an agent may spend, counting from its last reset. None removes the limit."""
        nanos = None if limit is None else check_dollars("A budget", limit)
        self.store.transact(partial(agents.set_budget, check_agent(agent_id), nanos))

    def reset_budget(self, agent_id: str | None = None, *, session: str | None = None) -> None:
        """Start the spend of an agent, or of a session, from zero. Limits stay."""
        if session is not None and agent_id is None:
            actor = Actor(EVERYONE, check_name("session", session), role="operator")
            account = session_account(session)
        elif agent_id is not None and session is None:
            actor, account = Actor(check_agent(agent_id), role="operator"), agent_account(agent_id)
        else:
            raise ValueError("Name either an agent or a session to reset.")
        self.store.transact(partial(reset_spend, actor, account))

    def get_budget_state(self, agent_id: str) -> BudgetState:
        return self.agent_status(agent_id).budget

    def session_spend(self, session: str) -> float:
        return reports.spend(self.store, session_account(session))

    def day_spend(self, days_ago: int = 0) -> float:
        """What all agents spent in one UTC day."""
        return reports.spend(self.store, day_account(self.store.now() - days_ago * DAY_MS))

    def agents(self) -> list[AgentStatus]:
        """Every agent that has acted, been frozen or been given a budget, by name."""
        return reports.agent_statuses(self.store, None)

    def agent_status(self, agent_id: str) -> AgentStatus:
        return reports.agent_statuses(self.store, [check_agent(agent_id)])[0]

    @property
    def audit_trail(self) -> AuditTrail:
        return AuditTrail(self.store.backend)

    @property
    def summary(self) -> dict[str, Any]:
        return trail.summarize(self.audit_trail)

    def search_audit_trail(
        self, *, limit: int | None = None, **question: Unpack[Question]
    ) -> list[AuditEntry]:
        """The entries that match, oldest first. With a `limit`, only that many of the newest."""
        most = len(self.audit_trail) if limit is None else limit
        return [hit.entry for hit in reversed(search(self.store.backend, Filter(**question), most).hits)]

    def follow(self, *, after: int | None = None, **question: Unpack[Question]) -> AsyncIterator[AuditEntry]:
        """Every process's entries, from now on or after a `position`, until this guard is closed."""
        from tealtiger.audit.follow import follow  # asyncio is slow to import, and few commands need it

        return follow(self.store, Filter(**question), after)

    def export_audit_trail(
        self, path: str | os.PathLike[str], *, progress: Progress | None = None, **question: Unpack[Question]
    ) -> int:
        """Write the trail, or the entries that match, as JSON lines, and return how many."""
        wanted = Filter(exact_ids=True, **question)
        self.store.backlog.flush()
        select = partial(extract, self.store, wanted) if wanted.question else trail.everything
        return trail.export(self.store.backend, path, select, progress)

    def verify_audit_trail(
        self, checkpoint: str | None = None, *, progress: Progress | None = None
    ) -> Verification:
        def read(span: range) -> Verification:
            lines = read_lines(self.store.backend, span), read_lines(self.store.backend, span, progress)
            return verify(span, *lines, self.store.hasher, checkpoint)

        return unpruned(self.store.backend, read)

    def prune_audit_trail(
        self,
        *,
        before: datetime | None = None,
        keep: int | None = None,
        past_break: bool = False,
        progress: Progress | None = None,
    ) -> int:
        """Drop the entries older than `before`, apart from the newest `keep`, and return how many.

        Entries that do not verify are dropped only with `past_break`, and the break is then recorded.
        """
        if (before is None and keep is None) or (keep or 0) < 0:
            raise ValueError(
                "Pruning needs a time `before`, or a number of entries to `keep` that is 0 or more."
            )
        return prune(
            self.store,
            None if before is None else int(before.timestamp() * 1000),
            keep or 0,
            past_break,
            progress,
        )

    def flush(self) -> None:
        """Write what waited out an outage on this machine now. Guards also do that by themselves."""
        self.store.backlog.flush()
        self.store.backlog.write_all_filed()

    def close(self) -> None:
        """Optional: nothing is buffered while the store is up."""
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _name(agent: str) -> str:
    return check_name("An agent's name", agent)
