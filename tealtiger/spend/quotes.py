"""What an action is expected to cost, before it runs."""

from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from tealtiger.actions import Action, Actor, ModelRequest, Usage, Violation
from tealtiger.ledger.control import agent_state
from tealtiger.ledger.store import Transaction
from tealtiger.ledger.tables import Table
from tealtiger.settings import Settings
from tealtiger.spend.accounts import DAY_MS
from tealtiger.spend.budgets import Charge, free_charge
from tealtiger.spend.money import to_nanos
from tealtiger.spend.pricing import cost_of, how_to_price
from tealtiger.tokens import count_tokens, recall_tokens

if TYPE_CHECKING:
    from tealtiger.policies.cost_limit import CostLimit

UNCAPPED_OUTPUT_TOKENS = 1024
# Providers frame each message, tokenise in their own ways, and charge extra for writing a cache.
_TOKENS_PER_PART = 8
_INPUT_MARGIN = 1.25
_MAX_REMEMBERED = 10_000
_QUICK_TO_COUNT = 4000


class WouldBlock(Exception):
    """A step that runs on an event loop has met slow work, and must start again in a thread."""


class LastQuote(Struct, frozen=True):
    """Lets a group chat in another process see that an agent cannot afford its next call."""

    conversation: str
    amount: int


LAST_QUOTES = Table("quotes", LastQuote)


class Quoter:
    def __init__(self, settings: Settings, *, estimates: bool) -> None:
        self._estimates = estimates
        self._prices = settings.prices
        self._tool_costs = {tool: to_nanos(dollars) for tool, dollars in settings.tool_costs.items()}
        self._free: dict[tuple[object, ...], tuple[Charge, object]] = {}
        self._uncounted: dict[tuple[str, str], int] = {}
        self._quoted: set[str] = set()
        """The models for which the tokeniser and any price list are loaded."""

    def quote(
        self,
        tx: Transaction,
        action: Action,
        budget: int | None,
        policies: "tuple[CostLimit, ...]",
        on_loop: bool,
    ) -> tuple[Charge, list[Violation]]:
        """The charge, with objections if a limit applies to a model that has no price."""
        actor, request = action.actor, action.request
        charge = self._free_charge(actor, budget, policies, tx.now)
        for agent in action.bound_by:
            theirs = replace(actor, agent=agent), agent_state(tx, agent).budget
            charge = charge.within(self._free_charge(*theirs, policies, tx.now).limits)
        if action.tool is not None:
            cost = self._tool_costs.get(action.tool)
            return (replace(charge, amount=cost) if cost else charge), []
        if not (charge.limits and self._estimates) or (request is not None and request.unbilled):
            return charge, []
        if request is None:
            last = tx.get(LAST_QUOTES, actor.agent)
            known = last is not None and last.conversation == actor.conversation
            return (replace(charge, amount=last.amount) if last and known else charge), []
        counted = self._input_tokens(request, on_loop)
        expected = Usage(
            request.model,
            counted + self._uncounted.get((actor.agent, request.model), 0),
            request.max_output_tokens or UNCAPPED_OUTPUT_TOKENS,
        )
        amount = cost_of(request, expected, self._prices)
        if amount is None:
            return charge, [
                limit.violation("MODEL_UNPRICED", how_to_price(request.model)) for limit in charge.limits
            ]
        self._quoted.add(request.model)
        if action.resumable:
            tx.put(LAST_QUOTES, actor.agent, LastQuote(actor.conversation, amount))
        return replace(charge, amount=amount, input_tokens=counted), []

    def _input_tokens(self, request: ModelRequest, on_loop: bool) -> int:
        parts = list(request.input_parts())
        known, new = recall_tokens(parts)
        if on_loop and (request.model not in self._quoted or sum(map(len, new)) > _QUICK_TO_COUNT):
            raise WouldBlock
        return int((known + sum(map(count_tokens, new)) + len(parts) * _TOKENS_PER_PART) * _INPUT_MARGIN)

    def learn(self, agent: str, request: ModelRequest, charge: Charge, usage: Usage) -> None:
        """Input that only the provider sees, such as images, is added to the agent's next quote."""
        if charge.input_tokens:
            if len(self._uncounted) >= _MAX_REMEMBERED:
                self._uncounted.clear()
            self._uncounted[agent, request.model] = max(0, usage.input_tokens - charge.input_tokens)

    def _free_charge(
        self, actor: Actor, budget: int | None, policies: "tuple[CostLimit, ...]", now: int
    ) -> Charge:
        key = (actor.agent, actor.session, budget, id(policies), now // DAY_MS)
        found = self._free.get(key)
        if found is None:
            if len(self._free) >= _MAX_REMEMBERED:
                self._free.clear()
            # Keeping `policies` keeps its id from being reused.
            found = self._free[key] = (free_charge(actor, budget, policies, now), policies)
        return found[0]
