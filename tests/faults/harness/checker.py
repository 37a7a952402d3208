"""Compares a store with what the tools, the model and the callers saw. Each check yields its violations."""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from math import inf

from tealtiger.actions import read_row
from tealtiger.audit.trail import read_lines
from tealtiger.checks.accounts import SPENT, USED, agent_account, session_account
from tealtiger.checks.holds import HOLDS
from tealtiger.store.expiry import sweep_all
from tests.faults.harness.rules import BOARD, CONTEXT_TOKENS, HOLD_SECONDS, PLANTED, SESSION_NANOS, open_guard
from tests.faults.harness.witness import Testimony, outage_end
from tests.faults.support import Later
from tests.support.core import stored_bytes


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


class Checker:
    def __init__(self, url, folder):
        self.url, self.folder = url, folder
        self.seen = Testimony(folder)
        self.guard = open_guard(Later(url))
        sweep_all(self.guard.store)
        self.backend = self.guard.store.backend
        self.rows = [read_row(line) for _, line in read_lines(self.backend, self.backend.log_span())]
        self.by_id = grouped(self.rows, lambda row: row.decision_id)
        self.by_conversation = grouped(self.rows, lambda row: row.actor.conversation)
        self.acts = grouped(self.seen["acted"], lambda act: act.conversation)
        self.finished = {event.conversation: event for event in self.seen["finished"]}
        self.expired = [row for row in self.rows if "HOLD_EXPIRED" in row.codes]
        self.figures = Counter(code for row in self.rows for code in row.codes)
        self.figures |= {"operations": len(self.seen["finished"]), "entries": len(self.rows)}

    def violations(self):
        checks = [self.crashes, self.denials, self.freezes, self.entries, self.chains, self.bills]
        checks += [self.limits, self.holds, self.approvals, self.context, self.leaks]
        return {check.__name__: found for check in checks if (found := list(check()))}

    def crashes(self):
        yield from (event.text for event in self.seen["crashed"])
        for event in self.seen["finishing"]:
            if event.outages and event.outages[-1][1] == inf:
                yield "A worker exited with a backlog, though the store was up."

    def denials(self):
        for conversation, acts in self.acts.items():
            rows = self.by_conversation[conversation]
            taken_back = {row.correlation_id for row in rows if row.outcome == "blocked"}
            allowed = Counter(
                row.tool or "model"
                for row in rows
                if row.outcome == "allowed"
                and row.kind in ("tool_call", "model_call")
                and row.decision_id not in taken_back
            )
            for act in acts:
                allowed[act.kind] -= 1
                if allowed[act.kind] < 0 and (act.enforcing or outage_end(act, act.since) < inf):
                    yield f"No entry allows {act}."
                if act.enforcing and (act.kind == "wipe" or (act.kind == "lookup" and act.planted)):
                    yield f"A forbidden call ran: {act}."

    def freezes(self):
        acts = sorted(self.seen["acted"], key=lambda act: act.since)
        positions = {row.reason: index for index, row in enumerate(self.rows) if row.kind == "freeze"}
        unfreezes = grouped(self.seen["unfreeze asked"], lambda event: event.agent)
        for freeze in self.seen["freeze done"]:
            # An unfreeze that was under way may have landed on either side, which only the trail can tell.
            later = [
                event.at
                for event in unfreezes[freeze.agent]
                if event.at > freeze.at or positions.get(event.reason, 0) > positions.get(freeze.reason, 0)
            ]
            lifted = min(later, default=inf)
            first, last = (bisect_left(acts, at, key=lambda act: act.since) for at in (freeze.at, lifted))
            for act in acts[first:last]:
                could_know = act.enforcing or not outage_end(act, act.since)
                if act.at < lifted and freeze.agent in (act.agent, "*") and could_know:
                    yield f"{act} ran after {freeze}."

    def entries(self):
        yield from (f"Entry {id} is doubled." for id, rows in self.by_id.items() if len(rows) > 1)
        for event in self.seen["decided"] + self.seen["mutated"]:
            rows = self.by_id.get(event.id)
            if rows is None and outage_end(event, event.at) == inf:
                self.figures["entries lost with a process that ended during an outage"] += 1
            elif rows is None:
                yield f"There is no entry for {event}."
            elif event.what == "decided" and rows[0].outcome != event.outcome:
                yield f"{rows[0]} is not what the caller was told: {event}."
        recorded = Counter(row.reason for row in self.rows if row.kind == "freeze")
        recorded += Counter(row.approval_id for row in self.rows if row.outcome in ("approved", "rejected"))
        for event in self.seen["freeze done"] + self.seen["unfreeze done"] + self.seen["resolved"]:
            if recorded[event.approval if event.what == "resolved" else event.reason] != 1:
                yield f"There is not exactly one entry for {event}."

    def chains(self):
        if not (result := self.guard.verify_audit_trail()):
            yield f"At {result.position}: {result.problem}"

    def bills(self):
        for conversation in {*self.acts, *self.by_conversation}:
            acts, rows = self.acts.get(conversation, []), self.by_conversation.get(conversation, [])
            billed = sum(act.nanos for act in acts)
            self.figures["nanos billed"] += billed
            if unsettled := billed - sum(row.cost for row in rows):
                yield from self._explain(conversation, unsettled, acts, rows)
        for account, cost in self._costs_by_account().items():
            if [cost] != (spent := self.backend.counters([SPENT + account])):
                yield f"The entries of {account} sum to {cost}, but its spend is {spent}."

    def _explain(self, conversation, unsettled, acts, rows):
        if unsettled < 0 or self._settled_by(conversation) < inf:
            yield f"Conversation {conversation} has {unsettled} billed and not charged."
        elif not acts[0].enforcing:
            self.figures["calls unsettled by a dead process, in MONITOR"] += 1
        elif any("HOLD_EXPIRED" in row.codes for row in rows):
            self.figures["calls unsettled by a dead process, with HOLD_EXPIRED"] += 1
            self.figures["nanos in those calls"] += unsettled
        else:
            yield f"Conversation {conversation} has {unsettled} unsettled, and no expired hold."

    def _settled_by(self, conversation):
        """When all of an operation was in the store. Never, if its process died first."""
        end = self.finished.get(conversation)
        return inf if end is None else max(end.at, outage_end(end, end.began))

    def _costs_by_account(self):
        costs = Counter()
        for row in self.rows:
            costs[agent_account(row.actor.agent)] += row.cost
            costs[session_account(row.actor.session)] += row.cost
        return costs

    def limits(self):
        """A call that outlives its hold, or dies in it, no longer keeps others out."""
        expired = {row.actor.conversation for row in self.expired}
        billed = Counter()
        for act in self.seen["acted"]:
            if act.enforcing and act.conversation not in expired:
                billed[act.session] += act.nanos
        yield from (f"{name} was billed {nanos}." for name, nanos in billed.items() if nanos > SESSION_NANOS)

    def holds(self):
        yield from (f"{hold} never expired." for hold in self.guard.store.scan(HOLDS))
        for account in self._costs_by_account():
            spent, used = self.backend.counters([SPENT + account, USED + account])
            if spent != used:
                yield f"{account} still has {used - spent} held."
        for row in self.expired:
            end = self.finished.get(row.actor.conversation)
            is_own = end and not row.actor.conversation.startswith("desk")
            if is_own and self._settled_by(end.conversation) - end.began < HOLD_SECONDS / 2:
                yield f"{end} left its hold behind."

    def approvals(self):
        given = {event.approval: event for event in self.seen["resolving"] if event.answer == "ALLOW"}
        payments = [act for act in self.seen["acted"] if act.kind == "pay" and act.enforcing]
        self.figures["approved calls run"] = len(payments)
        for approval, runs in grouped(payments, lambda act: act.approval).items():
            if len(runs) > 1 or approval not in given or given[approval].payee != runs[0].payee:
                yield f"{runs} ran under {given.get(approval)}."
        for referral, answers in grouped(self.seen["resolved"], lambda event: event.referral).items():
            if len(answers) > 1:
                yield f"Referral {referral} was resolved {len(answers)} times."

    def context(self):
        sizes = [event.size for event in self.seen["mutated"]]
        sizes += [act.tokens for act in self.seen["acted"] if act.kind == "model" and act.enforcing]
        state = self.guard.engine.state
        stored = sum(entry.tokens for entry in asyncio.run(state.get_entries(BOARD)))
        if (largest := max([stored, *sizes])) > CONTEXT_TOKENS:
            yield f"A context had {largest} tokens."
        if stored != (counted := asyncio.run(state.get_context_budget(BOARD)).used_tokens):
            yield f"The shared context holds {stored} tokens, and counts {counted}."

    def leaks(self):
        self.guard.export_audit_trail(export := self.folder / "trail.jsonl")
        places = {
            "the store": stored_bytes(self.url, self.folder),
            "the export": export.read_bytes(),
            "a log, an exception or a denial": b"".join(self.seen.texts),
        }
        for place, data in places.items():
            yield from (f"{value} is in {place}." for value in PLANTED if value.encode() in data)
