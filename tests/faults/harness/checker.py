"""Compares a store with what the tools, the model and the callers saw. Each check yields its violations."""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from math import inf

from tealtiger.actions import read_row
from tealtiger.audit.trail import read_lines
from tealtiger.checks.account_names import agent_account, session_account
from tealtiger.checks.accounts import SPENT, USED
from tealtiger.checks.holds import HOLDS
from tealtiger.store.expiry import sweep_all
from tests.faults.harness.clerk import DESKS
from tests.faults.harness.rules import (
    BOARD,
    CONTEXT_TOKENS,
    FRAMING_NANOS,
    PLANTED,
    SESSION_NANOS,
    STATE,
    open_guard,
)
from tests.faults.harness.witness import Testimony, met_an_outage
from tests.faults.support import Later
from tests.support.core import stored_bytes


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _kind_of_long_call(call):
    own = "a cap of their own" if call.has_own_cap else "no cap"
    return f"calls with {own}, {'capped by the guard' if call.is_capped else 'left alone'}"


def _kind_of_hang_up(call):
    seen, figure = "output" if call.seen else "nothing", "a late" if call.is_reported else "no"
    return f"calls cancelled with {seen} seen and {figure} figure"


def standing_estimates(rows):
    made = sum("USAGE_ESTIMATED" in row.codes for row in rows)
    return made - sum("replaces_estimate" in (row.metadata or ()) for row in rows)


class Checker:
    def __init__(self, urls, folder):
        self.url, self.folder = urls[0], folder
        for url in urls:  # A later guard writes what the last workers left in an outage file.
            with open_guard(url, folder) as guard:
                guard.flush()
        self.seen = Testimony(folder)
        self.guard = open_guard(Later(self.url), folder)
        sweep_all(self.guard.store)
        self.backend = self.guard.store.backend
        self.rows = [read_row(line) for _, line in read_lines(self.backend, self.backend.log_span())]
        self.by_id = grouped(self.rows, lambda row: row.decision_id)
        self.by_conversation = grouped(self.rows, lambda row: row.actor.conversation)
        self.acts = grouped(self.seen["acted"], lambda act: act.conversation)
        self.finished = {event.conversation for event in self.seen["finished"]}
        self.turns = {event.call for event in self.seen["turn ended"]}
        self.by_call = grouped(self.rows, lambda row: row.correlation_id or row.decision_id)
        self.figures = Counter(code for row in self.rows for code in row.codes)
        self.figures |= {"operations": len(self.seen["finished"]), "entries": len(self.rows)}
        self.figures["interrupts"] = len(self.seen["interrupted"])
        self.figures.update(map(_kind_of_long_call, self.seen["long call"]))
        self.figures.update(map(_kind_of_hang_up, self.seen["hung up"]))

    def violations(self):
        checks = [self.crashes, self.denials, self.freezes, self.entries, self.chains, self.bills]
        checks += [self.limits, self.holds, self.approvals, self.context, self.leaks]
        return {check.__name__: found for check in checks if (found := list(check()))}

    def crashes(self):
        yield from (event.text for event in self.seen["crashed"])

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
                if allowed[act.kind] < 0:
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
                could_know = act.enforcing or not met_an_outage(act)
                if act.at < lifted and freeze.agent in (act.agent, "*") and could_know:
                    yield f"{act} ran after {freeze}."

    def entries(self):
        yield from (f"Entry {id} is doubled." for id, rows in self.by_id.items() if len(rows) > 1)
        for event in self.seen["decided"] + self.seen["mutated"]:
            rows = self.by_id.get(event.id)
            if rows is None:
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
        billed = grouped((act for act in self.seen["acted"] if act.nanos), lambda act: act.call)
        for call, (act, *others) in billed.items():
            rows = self.by_call.get(call, [])
            self.figures["nanos billed"] += act.nanos
            if others or not self._is_charged_rightly(act, rows):
                yield f"{[act, *others]} was charged {[(row.cost, row.codes) for row in rows]}."
        for call, rows in self.by_call.items():
            if call not in billed and (charged := sum(row.cost for row in rows)):
                # Nobody can know that a process died just before it sent a call, and not just after.
                self.figures["calls charged although cut short before they were sent"] += 1
                if self._has_ended(call, rows[0].actor.conversation) or standing_estimates(rows) != 1:
                    yield f"Call {call} was never billed, and was charged {charged}."
        for account, cost in self._costs_by_account().items():
            if [cost] != (spent := self.backend.counters([SPENT + account])):
                yield f"The entries of {account} sum to {cost}, but its spend is {spent}."

    def _is_charged_rightly(self, act, rows):
        charged, estimates = sum(row.cost for row in rows), standing_estimates(rows)
        has_ended = self._has_ended(act.call, act.conversation)
        has_figure = any(row.kind.endswith("_result") and "USAGE_ESTIMATED" not in row.codes for row in rows)
        if act.has_figure and (has_ended or has_figure):
            self.figures["calls charged their true figure"] += 1
            if any("HOLD_EXPIRED" in row.codes for row in rows):
                self.figures["calls charged their true figure after their hold expired"] += 1
            return charged == act.nanos and estimates == 0
        if has_ended:
            self.figures["cancelled calls charged an estimate"] += 1
            return act.least <= charged <= act.least + FRAMING_NANOS and estimates == 1
        self.figures["calls cut short and charged an estimate"] += 1
        return charged >= max(act.least, act.nanos if act.enforcing else 0) and estimates == 1

    def _has_ended(self, call, conversation):
        """Whether a call's operation ran to its end, with no death or interrupt."""
        return call in self.turns if conversation in DESKS else conversation in self.finished

    def _costs_by_account(self):
        costs = Counter()
        for row in self.rows:
            costs[agent_account(row.actor.agent)] += row.cost
            costs[session_account(row.actor.session)] += row.cost
        return costs

    def limits(self):
        """By what was really billed, whatever became of each call."""
        billed = Counter()
        for act in self.seen["acted"]:
            if act.enforcing:
                billed[act.session] += act.nanos
        self.figures["sessions billed over 99% of their limit"] = sum(
            nanos > 0.99 * SESSION_NANOS for nanos in billed.values()
        )
        yield from (f"{name} was billed {nanos}." for name, nanos in billed.items() if nanos > SESSION_NANOS)

    def holds(self):
        yield from (f"{hold} never expired." for hold in self.guard.store.scan(HOLDS))
        for account in self._costs_by_account():
            spent, used = self.backend.counters([SPENT + account, USED + account])
            if spent != used:
                yield f"{account} still has {used - spent} held."
        for call, (*_, last) in self.by_call.items():
            if "HOLD_EXPIRED" in last.codes and self._has_ended(call, last.actor.conversation):
                yield f"Call {call} ended, and left its hold behind."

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
        self.figures["model calls of real agents"] = sum(
            act.kind == "model" and act.tokens > 0 for act in self.seen["acted"]
        )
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
            "an outage file": b"".join(
                path.read_bytes() for path in (self.folder / STATE).rglob("*") if path.is_file()
            ),
            "the export": export.read_bytes(),
            "a log, an exception or a denial": b"".join(self.seen.texts),
        }
        for place, data in places.items():
            yield from (f"{value} is in {place}." for value in PLANTED if value.encode() in data)
