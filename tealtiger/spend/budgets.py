"""Which limits bound an action, and whether its cost fits them."""

from typing import TYPE_CHECKING

from msgspec import Struct

from tealtiger.actions import Actor, Effect, Violation
from tealtiger.ledger.store import Transaction
from tealtiger.spend import holds
from tealtiger.spend.accounts import SPENT, USED, agent_account, day_account, narrowed, session_account
from tealtiger.spend.money import to_dollars, to_nanos

if TYPE_CHECKING:
    from tealtiger.policies.cost_limit import CostLimit

_RISK = 80
_POLL_SECONDS = 0.025


class Limit(Struct, frozen=True):
    amount: int
    label: str
    policy_id: str
    effect: Effect
    account: str | None = None
    """None for a limit on a single call."""

    def violation(self, code: str, reason: str, retry_after: float = 0.0, patience: float = 0.0) -> Violation:
        return Violation(self.policy_id, self.effect, code, reason, _RISK, retry_after, patience)

    def exceeded(self, detail: str, retry_after: float = 0.0, patience: float = 0.0) -> Violation:
        reason = f"The {self.label} budget of ${to_dollars(self.amount):g} {detail}."
        return self.violation("BUDGET_EXCEEDED", reason, retry_after, patience)


class Charge(Struct, frozen=True):
    """Where an action's cost is counted, and the most that it is expected to be."""

    accounts: tuple[str, ...]
    limits: tuple[Limit, ...]
    amount: int = 0
    input_tokens: int = 0
    held: bool = False

    def within(self, limits: tuple[Limit, ...]) -> "Charge":
        """Also bounded by these limits, and counted toward them."""
        accounts = (*self.accounts, *(limit.account for limit in limits if limit.account))
        return Charge(tuple(dict.fromkeys(accounts)), tuple(dict.fromkeys((*self.limits, *limits))))

    def objections(self, refused: dict[str, int], patience: float) -> list[Violation]:
        """What stands against the amount, given the counters that a refused commit came back with."""
        found = []
        for limit in self.limits:
            if limit.account is None:
                if self.amount > limit.amount:
                    found.append(limit.exceeded(f"is less than this call's ${to_dollars(self.amount):g}"))
            # Even a free action needs something left.
            elif refused.get(SPENT + limit.account, 0) + max(self.amount, 1) > limit.amount:
                wanted = f"cannot cover this call's ${to_dollars(self.amount):g}"
                found.append(limit.exceeded(wanted if self.amount else "is spent"))
            elif self.amount and refused.get(USED + limit.account, 0) + self.amount > limit.amount:
                waits = patience if limit.effect != "flag" else 0.0
                found.append(limit.exceeded("is taken up by calls in flight", _POLL_SECONDS, waits))
        return found

    def require_room(self, tx: Transaction) -> None:
        """Make the commit fail unless the amount fits each limit that has not already objected."""
        for limit in self.limits:
            if limit.account is not None:
                spent = SPENT + limit.account
                room = limit.amount - max(self.amount, 1)
                tx.add(spent, 0, room if tx.refused.get(spent, 0) <= room else None)

    def hold(self, tx: Transaction, decision_id: str, actor: Actor, seconds: float) -> None:
        holds.place(
            tx, decision_id, holds.Hold(actor, self.amount, self.accounts, tx.now + int(seconds * 1000))
        )
        for limit in self.limits:
            if (
                limit.account is not None
                and tx.refused.get(USED + limit.account, 0) + self.amount <= limit.amount
            ):
                tx.add(USED + limit.account, 0, limit.amount)

    def settle(self, tx: Transaction, decision_id: str, cost: int) -> None:
        if self.held:
            holds.release(decision_id, tx)
        if cost:
            for account in self.accounts:
                tx.add(SPENT + account, cost)
                tx.add(USED + account, cost)


def free_charge(actor: Actor, budget: int | None, policies: "tuple[CostLimit, ...]", now_ms: int) -> Charge:
    """An actor's accounts and limits. Three accounts always count, so a later limit sees past spend."""
    own, session, day = agent_account(actor.agent), session_account(actor.session), day_account(now_ms)
    limits = [] if budget is None else [Limit(budget, "agent", "set_budget", "deny", own)]
    for policy in policies:
        for dollars, label, account in (
            (policy.max_per_request, "per-request", None),
            (policy.max_per_agent, "agent", narrowed(own, None, policy.tools)),
            (policy.max_per_session, "session", narrowed(session, policy.agents, policy.tools)),
            (policy.max_per_day, "daily", narrowed(day, policy.agents, policy.tools)),
        ):
            if dollars is not None:
                limits.append(
                    Limit(to_nanos(dollars), label, policy.id or policy.type, policy.action, account)
                )
    return Charge((own, session, day), ()).within(tuple(limits))
