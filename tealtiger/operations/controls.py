"""The operator's side of a guard: freezes, budgets, referrals and the trail."""

import os
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Self, Unpack

from tealtiger.actions import EVERYONE, Actor, operators_act
from tealtiger.audit.entry import AuditEntry
from tealtiger.audit.export import everything, export
from tealtiger.audit.extract import extract
from tealtiger.audit.filter import Filter, Question
from tealtiger.audit.prune import prune
from tealtiger.audit.search import search
from tealtiger.audit.trail import AuditTrail, Progress, read_lines, summarize, unpruned
from tealtiger.audit.verify import Verification, verify
from tealtiger.checks import accounts, agents, freezes, pushed
from tealtiger.checks.account_names import agent_account, day_account, session_account
from tealtiger.checks.freezes import Target
from tealtiger.checks.pushed import PushedPolicies
from tealtiger.money import check_dollars, dollar_text
from tealtiger.names import check_agent, check_by, check_name
from tealtiger.operations import reports
from tealtiger.operations.forgetting import forget
from tealtiger.operations.limits import LimitControls
from tealtiger.operations.notes import clean_note
from tealtiger.operations.pins import PinControls
from tealtiger.operations.referrals import ReferralControls
from tealtiger.operations.reports import AgentStatus, BudgetState
from tealtiger.scope import check_labels
from tealtiger.store.store import Store
from tealtiger.store.tables import DAY_MS
from tealtiger.store.transaction import Transaction


class Controls(PinControls, LimitControls, ReferralControls):
    """Each method acts on the shared store, and raises `BackendUnavailable` when it cannot."""

    def __init__(self, store: Store) -> None:
        self.store = store
        """Internal: the shared store."""

    def freeze(
        self,
        agent_id: str | None = None,
        reason: str = "",
        *,
        tool: str | None = None,
        labels: Mapping[str, str] | None = None,
        by: str | None = None,
    ) -> None:
        """Block every action of an agent, in every mode and process, until `unfreeze`. `"*"` freezes all
        agents.

        In place of an agent, name a `tool`, `labels` or both. That blocks the actions that match all of
        them. A call that was already let through finishes.
        """
        what = _frozen_thing(agent_id, tool, labels)
        self.store.transact(partial(freezes.set_freeze, what, True, clean_note(reason), check_by(by)))

    def unfreeze(
        self,
        agent_id: str | None = None,
        reason: str = "",
        *,
        tool: str | None = None,
        labels: Mapping[str, str] | None = None,
        by: str | None = None,
    ) -> None:
        """Lift one freeze, named just as it was to `freeze`. Any other that covers the same actions stays."""
        what = _frozen_thing(agent_id, tool, labels)
        self.store.transact(partial(freezes.set_freeze, what, False, clean_note(reason), check_by(by)))

    def is_frozen(
        self, agent_id: str | None = None, *, tool: str | None = None, labels: Mapping[str, str] | None = None
    ) -> bool:
        """Whether a freeze blocks this agent, or the actions with this tool and these labels."""
        what = _frozen_thing(agent_id, tool, labels)
        if isinstance(what, Target):
            return self.store.transact(partial(freezes.target_objection, of=what)) is not None
        return self.store.transact(partial(freezes.frozen_objection, actor=Actor(what))) is not None

    def set_budget(self, agent_id: str, limit: float | None, *, by: str | None = None) -> None:
        """Limit the dollars that an agent may spend, counting from its last reset. None removes the limit.

        The budget is stored, so it binds the agent in every process whose guard is in ENFORCE.
        """
        nanos = None if limit is None else check_dollars("A budget", limit)
        self.store.transact(partial(agents.set_budget, check_agent(agent_id), nanos, check_by(by)))

    def reset_budget(
        self, agent_id: str | None = None, *, session: str | None = None, by: str | None = None
    ) -> None:
        """Set the spend of an agent, or of a session, back to zero. Its limits stay."""
        if session is not None and agent_id is None:
            actor, whole = Actor(EVERYONE, check_name("session", session)), session_account(session)
        elif agent_id is not None and session is None:
            actor, whole = Actor(check_agent(agent_id)), agent_account(agent_id)
        else:
            raise ValueError("Name either an agent or a session to reset.")

        def step(tx: Transaction) -> None:
            spent = dollar_text(accounts.reset(accounts.with_parts(tx.store, whole), tx))
            tx.log(
                operators_act("budget", actor, "BUDGET_RESET", f"Spend was reset from {spent}.", check_by(by))
            )

        self.store.transact(step)

    def forget(self, *, labels: Mapping[str, str], by: str | None = None) -> int:
        """Remove the records that are stored under these labels, and return how many.

        The audit trail and totals that others share stay. This reads the whole store, so call it from a
        job.
        """
        if not (checked := check_labels(labels)):
            raise ValueError("Name the labels to forget, such as {'user': 'u-17'}.")
        return forget(self.store, checked, check_by(by))

    def rollback_policies(self, version: int | None = None, *, by: str | None = None) -> PushedPolicies:
        """Push an earlier `version` from `policy_history` again. By default, go back by one set."""
        if version is not None and type(version) is not int:
            raise ValueError(f"A version is a number from policy_history, not {version!r:.40}.")
        return self.store.transact(partial(pushed.roll_back, version, check_by(by)))

    def policy_history(self) -> list[PushedPolicies]:
        """List the last 100 pushes, oldest first. The last one is in force."""
        self.store.sync()
        return [each for _, each in self.store.scan(pushed.HISTORY, page_size=10)]

    def agents(self, *, after: str = "", limit: int | None = None) -> list[AgentStatus]:
        """List the agents that have acted, been frozen or been given a budget, sorted by name.

        To read in pages, give a `limit`, and pass the last name of one page as `after` for the next.
        """
        return reports.agent_page(self.store, after, limit)

    def get_budget_state(self, agent_id: str) -> BudgetState:
        """Read an agent's spend, and the budget that `set_budget` gave it."""
        return self.agent_status(agent_id).budget

    def session_spend(self, session: str) -> float:
        """The dollars that all agents have spent in a session since its last reset."""
        return reports.spend(self.store, session_account(session))

    def day_spend(self, days_ago: int = 0) -> float:
        """The dollars that all agents spent in one UTC day. By default, that is today."""
        return reports.spend(self.store, day_account(self.store.now() - days_ago * DAY_MS))

    def agent_status(self, agent_id: str) -> AgentStatus:
        """Read whether an agent is frozen and why, with its spend and budget."""
        return reports.agent_status(self.store, check_agent(agent_id))

    @property
    def audit_trail(self) -> AuditTrail:
        """Every process's entries, oldest first. It reads like a list, and pages from the store."""
        return AuditTrail(self.store.backend)

    @property
    def summary(self) -> dict[str, Any]:
        """Totals of the whole trail, which it reads each time.

        `tools` maps each tool to its `calls` and `cost`. `total_calls` counts the tool calls that were let
        through, and `total_cost` is in dollars and includes model calls.
        """
        return summarize(self.audit_trail)

    def search_audit_trail(
        self, *, limit: int | None = None, **question: Unpack[Question]
    ) -> list[AuditEntry]:
        """List the entries that match all the filters, oldest first.

        With a `limit`, it reads backwards and stops once it has that many of the newest.
        """
        most = len(self.audit_trail) if limit is None else limit
        return [hit.entry for hit in reversed(search(self.store.backend, Filter(**question), most).hits)]

    def follow(self, *, after: int | None = None, **question: Unpack[Question]) -> AsyncIterator[AuditEntry]:
        """Iterate with `async for` over every process's new entries that match, until this guard is closed.

        It waits out an outage. To go on after a restart, pass the last entry's `position` as `after`.
        """
        from tealtiger.audit.follow import Follower  # asyncio is slow to import, and few commands need it

        return Follower(self.store, Filter(**question), after).entries()

    def export_audit_trail(
        self, path: str | os.PathLike[str], *, progress: Progress | None = None, **question: Unpack[Question]
    ) -> int:
        """Write the trail, or the entries that match the filters, as JSON lines, and return how many.

        `verify_export` checks the file. `progress` is called now and then with the number of entries done
        since its last call. If the store has lost entries, this writes the rest and raises `ValueError`.
        """
        wanted = Filter(exact_ids=True, **question)
        self.store.backlog.flush()
        select = partial(extract, self.store, wanted) if wanted.question else everything
        return export(self.store.backend, path, select, progress)

    def verify_audit_trail(
        self, checkpoint: str | None = None, *, progress: Progress | None = None
    ) -> Verification:
        """Check the trail's hash chains, and report the first entry that was changed, moved or removed.

        Pass the `checkpoint` of an earlier verification to prove also that nothing up to it was rewritten.
        """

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
        by: str | None = None,
        progress: Progress | None = None,
    ) -> int:
        """Drop the entries older than `before`, apart from the newest `keep`, and return how many.

        Give either or both. Entries that do not verify are dropped only with `past_break`, and the break is
        then recorded.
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
            check_by(by),
            progress,
        )

    def flush(self) -> None:
        """Write what waited out an outage on this machine to the store, and wait for hooks to catch up."""
        self.store.backlog.flush()
        self.store.backlog.write_all_filed()

    def close(self) -> None:
        """Wait for hooks, and close the store. `with guard:` calls it.

        It is optional, since each turn has written all of its entries before it returns.
        """
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def push_document(store: Store, digest: str, document: str, by: str | None = None) -> PushedPolicies:
    """For `push_policies` and the command, which have checked it."""
    return store.transact(partial(pushed.push, digest, document, check_by(by), None))


def _frozen_thing(agent: str | None, tool: str | None, labels: Mapping[str, str] | None) -> str | Target:
    if agent is not None and tool is None and labels is None:
        return check_name("An agent's name", agent)
    target = Target(
        None if tool is None else check_name("tool", tool), check_labels({} if labels is None else labels)
    )
    if agent is not None or not target.values:
        raise ValueError("Name either an agent, or a tool, labels or both.")
    if "*" in (tool or ""):
        raise ValueError("A freeze names one tool, and is not a glob.")
    return target
