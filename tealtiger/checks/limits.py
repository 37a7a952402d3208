"""The one check behind every limit and agents' budgets. Each limit is a bound on a counter."""

from datetime import UTC, datetime
from functools import partial

from msgspec.structs import replace

from tealtiger.actions import Action, Actor, Charge, Counted, GovernanceMode, Limit, Violation
from tealtiger.cache import BoundedCache
from tealtiger.checks.account_names import (
    OwnAccount,
    agent_account,
    charge_for,
    limit_name,
    names_of,
    sharer_of,
    sharer_text,
    whole_of,
)
from tealtiger.checks.accounts import SPENT, USED
from tealtiger.checks.agents import agent_state, last_quote, note_quote
from tealtiger.checks.caps import cap_for, least_cost, tokens_allowed
from tealtiger.checks.counts import Counts, when_it_ends
from tealtiger.checks.holds import HoldKeeper, hold_for, place_hold
from tealtiger.checks.overrides import in_force
from tealtiger.checks.published import PUBLISHED, Published
from tealtiger.checks.publishing import publish
from tealtiger.money import dollar_text
from tealtiger.pricing import warn_unpriced
from tealtiger.quotes import Quoter, measure_text, unseen_output_tokens
from tealtiger.settings import Settings
from tealtiger.store.tables import HOUR_MS
from tealtiger.store.transaction import Step, Transaction
from tealtiger.usage import ModelRequest

PRICED_KINDS = ("tool_call", "model_call", "speaker")
OWN_BUDGET = "set_budget"
"""Stands for a policy id, in the limit that `set_budget` gives an agent."""
_POLL_SECONDS = 0.025
_IN_FLIGHT = " is taken up by calls in flight. Try again when they have ended, or raise it."


class Budgets:
    """What all the limit checks of one policy set share."""

    def __init__(
        self,
        digest: str,
        written: Published,
        mode: GovernanceMode,
        quoter: Quoter,
        keeper: HoldKeeper,
        settings: Settings,
    ) -> None:
        self.quoter = quoter
        self.lease_ms = int(keeper.lease_seconds * 1000)
        self.outlives_process = keeper.outlives_process
        self.wait_seconds = settings.budget_wait_seconds
        self.enforcing = mode is GovernanceMode.ENFORCE
        self.objects = mode is not GovernanceMode.OBSERVE
        self._digest = digest
        self._written = written
        self._charges: BoundedCache[tuple[object, ...], tuple[Charge, object]] = BoundedCache(10_000)

    def publishing(self) -> list[Step]:
        return [partial(publish, self._digest, self._written)] if self._written else []

    def free_charge(self, actor: Actor, limits: tuple[Limit, ...], tx: Transaction) -> Charge:
        """The accounts and limits of an actor, with no amount yet."""
        charge = self._usual_charge(actor, limits, tx)
        if not (tx.namespace.overrides_ms and charge.limits):
            return charge
        names = names_of(actor)
        bounds = [(in_force(limit, sharer_of(limit, names), tx), account) for limit, account in charge.limits]
        return Charge(charge.accounts, tuple(bounds))

    def _usual_charge(self, actor: Actor, limits: tuple[Limit, ...], tx: Transaction) -> Charge:
        budget = agent_state(tx, actor.agent).budget
        stored = tx.get(PUBLISHED, self._digest) if self._written else None
        who = (actor.agent, actor.session, actor.labels, actor.conversation if limits else "")
        key = (who, budget, id(limits), id(stored), tx.now // HOUR_MS)
        if found := self._charges.get(key):
            return found[0]
        # Publishing with the decision, and not at the start, also covers an outage and an emptied store.
        published = publish(self._digest, self._written, tx) if self._written else self._written
        own = () if budget is None else (Limit(OWN_BUDGET, "deny", "dollars", budget, ("agent",)),)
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
        self.counted: Counted | None = None
        self._budgets = budgets
        self._limits = limits
        self._decision_id = decision_id
        self._counts: Counts | None = None
        self._least = 0
        """What a model call needs at the least, if a limit asked."""

    def check_state(self, action: Action, fingerprint: str, tx: Transaction) -> list[Violation]:
        budgets, actor = self._budgets, action.actor
        charge = budgets.free_charge(actor, self._limits, tx)
        for agent in action.bound_by:
            charge = _within(
                charge, budgets.free_charge(replace(actor, agent=agent), self._limits, tx), agent
            )
        self.charge = charge
        if action.request is not None and not action.request.unbilled:
            objections = self._check_model_call(action.request, charge, tx)
        else:
            objections = self._check_amount(action, self._fixed_amount(action, charge, tx), charge, tx)
        for limit in self._limits:
            if not limit.is_short_form and (objection := self._other_objection(limit, action, tx)):
                objections.append(objection)
        return objections

    def _other_objection(self, limit: Limit, action: Action, tx: Transaction) -> Violation | None:
        names = names_of(action.actor)
        if action.bound_by:
            names["agent"] = action.bound_by[0]
        if limit.is_per_request:
            return None
        if (sharer := sharer_of(limit, names)) is None:
            missing = " and ".join(repr(name) for name in limit.per if name not in names)
            reason = f"This action has no {missing}, which the policy {limit.policy_id!r} counts by."
            return replace(limit.failure("LABEL_MISSING", reason), advice="Name it in guard.scope.")
        if limit.measure == "dollars":
            return None
        self._counts = self._counts or Counts()
        return self._counts.objection(in_force(limit, sharer, tx), sharer, action, tx)

    def record(self, action: Action, fingerprint: str, tx: Transaction, passed: bool) -> None:
        actor = action.actor
        if action.resumable and self._least:
            note_quote(actor, self._least, passed, tx)
        if passed and self._counts:
            self.counted = self._counts.add(tx)
        if self.charge and self.charge.held and (passed or not self._budgets.enforcing):
            place_hold(self._decision_id, hold_for(actor, self.charge, tx), self._budgets.lease_ms, tx)

    def _fixed_amount(self, action: Action, charge: Charge, tx: Transaction) -> int:
        """A tool's cost, or what a speaker's last model call needed."""
        if action.tool is not None:
            return self._budgets.quoter.tool_costs.get(action.tool, 0)
        if action.kind == "speaker" and charge.limits and self._budgets.objects:
            return last_quote(action.actor, tx)
        return 0

    def _check_amount(self, action: Action, amount: int, charge: Charge, tx: Transaction) -> list[Violation]:
        budgets = self._budgets
        objections = _spend_objections(charge, amount, amount, tx) if budgets.objects else []
        if amount and action.tool is not None:
            reserved = amount if charge.limits and budgets.enforcing else 0
            estimate = amount if budgets.outlives_process else reserved
            self.charge = Charge(charge.accounts, charge.limits, amount, reserved, estimate)
            objections += self._in_flight_objections(charge, reserved, objections, tx)
        return objections

    def _check_model_call(self, request: ModelRequest, charge: Charge, tx: Transaction) -> list[Violation]:
        budgets = self._budgets
        is_limited = bool(charge.limits) and budgets.objects
        if not (is_limited or budgets.outlives_process):
            return []
        text = measure_text(request, rough=not is_limited)
        quote = budgets.quoter.quote(request, text)
        if quote is None:
            return [_unpriced(limit, request.model) for limit, _ in charge.limits if is_limited]
        expected = quote.cost(unseen_output_tokens(request, None))
        objections, reserved, cap = [], 0, None
        if is_limited:
            self._least = least_cost(quote) if request.can_cap else expected
            objections = _spend_objections(charge, self._least, expected, tx)
        if is_limited and budgets.enforcing:
            reserved = expected
            if request.can_cap and (binding := _binding(charge, objections)):
                has_own_cap = request.max_output_tokens is not None
                tokens = min(tokens_allowed(quote, has_own_cap, *each, tx) for each in binding)
                reserved, cap = quote.cost(tokens), cap_for(quote, tokens, binding, tx)
            objections += self._in_flight_objections(charge, reserved, objections, tx)
        # Under a limit, a dead process pays all that it may have been billed, so that none is spent twice.
        estimate = reserved or (expected if budgets.outlives_process else 0)
        self.charge = Charge(charge.accounts, charge.limits, reserved, reserved, estimate, cap, text)
        return objections

    def _in_flight_objections(
        self, charge: Charge, amount: int, objections: list[Violation], tx: Transaction
    ) -> list[Violation]:
        waiting = {"retry_after": _POLL_SECONDS, "patience": self._budgets.wait_seconds}
        return [
            replace(_over_budget(limit, _for_whom(limit, account, tx.now) + _IN_FLIGHT), **waiting)
            for limit, account in _binding(charge, objections)
            if account and amount and not tx.has_room(USED + account, amount, limit.most)
        ]


def _within(charge: Charge, other: Charge, agent: str) -> Charge:
    """Also bounded by another agent's limits, and counted toward them."""
    unbounded = {agent_account(agent)} - {account for _, account in other.limits}
    accounts = (*charge.accounts, *(account for account in other.accounts if account not in unbounded))
    return Charge(tuple(dict.fromkeys(accounts)), tuple(dict.fromkeys((*charge.limits, *other.limits))))


def _spend_objections(charge: Charge, least: int, expected: int, tx: Transaction) -> list[Violation]:
    """A limit that only flags never shortens a call, so it judges what the call is expected to cost."""
    objections = []
    for limit, account in charge.limits:
        amount = expected if limit.effect == "flag" else least
        # Even a free action needs something left.
        fits = tx.has_room(SPENT + account, amount or 1, limit.most) if account else amount <= limit.most
        if not fits:
            state = f"cannot cover this call's {dollar_text(amount)}" if amount else "is spent"
            whose = _for_whom(limit, account, tx.now)
            objections.append(_over_budget(limit, f"{whose} {state}. {_remedy(limit, tx.now)}"))
    return objections


def _binding(charge: Charge, objections: list[Violation]) -> list[tuple[Limit, str]]:
    """The limits that a call must stay within. One that objects is passed only with a person's approval."""
    objecting = {objection.policy_id for objection in objections}
    return [each for each in charge.limits if each[0].effect != "flag" and each[0].policy_id not in objecting]


def _over_budget(limit: Limit, detail: str) -> Violation:
    return Violation(limit.policy_id, limit.effect, "BUDGET_EXCEEDED", f"The {limit_name(limit)}{detail}", 80)


def _for_whom(limit: Limit, account: str, now_ms: int) -> str:
    if own := OwnAccount.read(account):
        whose = sharer_text(own.sharer)
    else:
        kind, name = whole_of(account)
        today = f"{datetime.fromtimestamp(now_ms / 1000, UTC):%Y-%m-%d}"
        whose = {"agent": f" for {name!r}", "session": f" for session {name!r}", "day": f" for {today}"}.get(
            kind, ""
        )
    return whose if limit.policy_id == OWN_BUDGET else f"{whose} (policy {limit.policy_id!r})"


def _remedy(limit: Limit, now_ms: int) -> str:
    if limit.is_per_request:
        return "Send less, or raise max_per_request."
    if not limit.is_short_form:
        return when_it_ends(limit, now_ms)
    if limit.period:
        return "It starts again at midnight UTC, or when max_per_day is raised."
    if limit.per == ("session",):
        return "Start a new session, reset this one with reset_budget, or raise max_per_session."
    raising = "it with set_budget" if limit.policy_id == OWN_BUDGET else "max_per_agent"
    return f"Reset it with reset_budget, or raise {raising}."


def _unpriced(limit: Limit, model: str) -> Violation:
    reason = "This model has no price, so its cost cannot be checked against the budget."
    return Violation(limit.policy_id, limit.effect, "MODEL_UNPRICED", reason, 80, advice=warn_unpriced(model))
