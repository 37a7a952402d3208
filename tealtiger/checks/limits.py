"""The one check behind `cost_limit`, `rate_limit` and agents' budgets. Each limit is a bound on a counter."""

import json

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Action, Actor, Charge, GovernanceMode, Limit, Violation
from tealtiger.cache import BoundedCache
from tealtiger.checks.accounts import (
    DAY_MS,
    PUBLISHED,
    SPENT,
    USED,
    Hold,
    Published,
    agent_account,
    budget_name,
    charge_for,
    place_hold,
    publish,
)
from tealtiger.checks.agents import agent_state
from tealtiger.checks.windows import Window
from tealtiger.money import to_dollars
from tealtiger.pricing import Quoter, how_to_price
from tealtiger.settings import Settings
from tealtiger.store.tables import Table
from tealtiger.store.transaction import Transaction

PRICED_KINDS = ("tool_call", "model_call", "speaker")
_POLL_SECONDS = 0.025


class LastQuote(Struct, frozen=True):
    """Lets a group chat in another process see that an agent cannot afford its next call."""

    conversation: str
    amount: int


LAST_QUOTES = Table("quotes", LastQuote)


class Budgets:
    """What all the limit checks of one policy set share."""

    def __init__(
        self, digest: str, written: Published, mode: GovernanceMode, quoter: Quoter, settings: Settings
    ) -> None:
        self.quoter = quoter
        self.hold_ms = int(settings.hold_seconds * 1000)
        self.wait_seconds = settings.budget_wait_seconds
        self.holds = mode is GovernanceMode.ENFORCE
        self.objects = mode is not GovernanceMode.OBSERVE
        self._digest = digest
        self._written = written
        self._charges: BoundedCache[tuple[object, ...], tuple[Charge, object]] = BoundedCache(10_000)

    def publish(self, tx: Transaction) -> Published:
        return publish(self._digest, self._written, tx) if self._written else self._written

    def free_charge(self, actor: Actor, limits: tuple[Limit, ...], tx: Transaction) -> Charge:
        """The accounts and limits of an actor, with no amount yet."""
        budget = agent_state(tx, actor.agent).budget
        stored = tx.get(PUBLISHED, self._digest) if self._written else None
        key = (actor.agent, actor.session, budget, id(limits), id(stored), tx.now // DAY_MS)
        if found := self._charges.get(key):
            return found[0]
        # Publishing with the decision, and not at the start, also covers an outage and an emptied store.
        published = self.publish(tx)
        own = () if budget is None else (Limit("set_budget", "deny", "dollars", budget, "agent"),)
        charge = charge_for(actor, (*own, *limits), published, tx.now)
        if published is stored or not published:
            self._charges.put(key, (charge, (limits, stored)))  # Keeping those keeps their ids from reuse.
        return charge


class LimitCheck:
    """Made for one run of one decision's step."""

    id = "budget"

    def __init__(self, budgets: Budgets, limits: tuple[Limit, ...], decision_id: str) -> None:
        self.charge: Charge | None = None
        """What the action's settlement will need."""
        self._budgets = budgets
        self._limits = limits
        self._decision_id = decision_id
        self._windows: list[Window] = []

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> list[Violation]:
        charge, objections = self._quote(action, tx)
        self.charge = charge
        if self._budgets.objects:
            for limit, account in charge.limits:
                if objection := self._spend_objection(limit, account, charge, tx):
                    objections.append(objection)
        for limit in self._limits:
            if limit.measure == "calls" and (objection := self._calls_objection(limit, action, tx)):
                objections.append(objection)
        return objections

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        charge, actor = self.charge, action.actor
        assert charge is not None
        if action.resumable and charge.input_tokens:
            tx.put(LAST_QUOTES, actor.agent, LastQuote(actor.conversation, charge.amount))
        if passed:
            for window in self._windows:
                window.add_call()
            if charge.held:
                hold = Hold(actor, charge.amount, charge.accounts, tx.now + self._budgets.hold_ms)
                place_hold(tx, charge.held, hold)

    def _quote(self, action: Action, tx: Transaction) -> tuple[Charge, list[Violation]]:
        """The charge, with objections if a limit applies to a model that has no price."""
        budgets, actor, request = self._budgets, action.actor, action.request
        charge = budgets.free_charge(actor, self._limits, tx)
        for agent in action.bound_by:
            charge = _within(
                charge, budgets.free_charge(replace(actor, agent=agent), self._limits, tx), agent
            )
        if action.tool is not None:
            amount, tokens = budgets.quoter.tool_costs.get(action.tool, 0), 0
        elif not (charge.limits and budgets.objects) or (request is not None and request.unbilled):
            return charge, []
        elif request is None:
            last = tx.get(LAST_QUOTES, actor.agent)
            is_known = last is not None and last.conversation == actor.conversation
            return (replace(charge, amount=last.amount) if last and is_known else charge), []
        else:
            quoted, tokens = budgets.quoter.quote(actor.agent, request)
            if quoted is None:
                advice = how_to_price(request.model)
                return charge, [_violation(limit, "MODEL_UNPRICED", advice) for limit, _ in charge.limits]
            amount = quoted
        if amount or tokens:
            held = self._decision_id if amount and charge.limits and budgets.holds else ""
            charge = Charge(charge.accounts, charge.limits, amount, tokens, held)
        return charge, []

    def _spend_objection(
        self, limit: Limit, account: str, charge: Charge, tx: Transaction
    ) -> Violation | None:
        amount = charge.amount
        if not account:
            if amount > limit.most:
                return _over_budget(limit, f"is less than this call's ${to_dollars(amount):g}")
        elif not tx.has_room(SPENT + account, amount or 1, limit.most):  # A free action needs something left.
            wanted = f"cannot cover this call's ${to_dollars(amount):g}"
            return _over_budget(limit, wanted if amount else "is spent")
        elif charge.held and not tx.has_room(USED + account, amount, limit.most):
            patience = 0.0 if limit.effect == "flag" else self._budgets.wait_seconds
            return replace(
                _over_budget(limit, "is taken up by calls in flight"),
                retry_after=_POLL_SECONDS,
                patience=patience,
            )
        return None

    def _calls_objection(self, limit: Limit, action: Action, tx: Transaction) -> Violation | None:
        agent = action.bound_by[0] if action.bound_by else action.actor.agent
        sharer = {"agent": agent, "session": action.actor.session}.get(limit.per, "")
        window = Window(limit, json.dumps([limit.policy_id, sharer]), tx)
        self._windows.append(window)
        if seconds := window.seconds_until_room():
            reason = f"The limit is {limit.most} calls in {limit.window_seconds:g} seconds."
            return Violation(
                limit.policy_id, limit.effect, "RATE_LIMIT_EXCEEDED", reason, 70, seconds, limit.patience
            )
        return None


def _within(charge: Charge, other: Charge, agent: str) -> Charge:
    """Also bounded by another agent's limits, and counted toward them."""
    unbounded = {agent_account(agent)} - {account for _, account in other.limits}
    accounts = (*charge.accounts, *(account for account in other.accounts if account not in unbounded))
    return Charge(tuple(dict.fromkeys(accounts)), tuple(dict.fromkeys((*charge.limits, *other.limits))))


def _violation(limit: Limit, code: str, reason: str) -> Violation:
    return Violation(limit.policy_id, limit.effect, code, reason, 80)


def _over_budget(limit: Limit, detail: str) -> Violation:
    return _violation(limit, "BUDGET_EXCEEDED", f"The {budget_name(limit)} {detail}.")
