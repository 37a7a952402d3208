"""The end of a call: its hold is released, and its real cost is charged and recorded."""

import logging
from functools import cache, partial

from tealtiger.actions import Decision, Outcome, Usage
from tealtiger.audit.record import Row, new_id
from tealtiger.deciding import telemetry
from tealtiger.deciding.judge import without_data, write
from tealtiger.ledger.store import Store
from tealtiger.settings import Settings
from tealtiger.spend.budget_warnings import warn_if_near
from tealtiger.spend.pricing import cost_of, how_to_price
from tealtiger.spend.quotes import Quoter

logger = logging.getLogger("tealtiger")


class Settler:
    def __init__(self, store: Store, quoter: Quoter, settings: Settings) -> None:
        self.warm = False
        """The price list is loaded, which takes long enough to stall an event loop."""
        self._store = store
        self._quoter = quoter
        self._prices = settings.prices

    def settle(self, call: Decision, usage: Usage | None, outcome: Outcome) -> None:
        action, charge = call.subject, call.charge
        assert call.row is not None
        row = Row(
            new_id(),
            "tool_result" if action.request is None else "model_result",
            action.actor,
            outcome=outcome,
            source="budget",
            policy_digest=call.policy_digest,
            tool=call.row.tool,
            correlation_id=call.decision_id,
            timestamp_ms=self._store.now(),
            approval_id=call.approval_id,
            trace_id=call.row.trace_id,
        )
        if usage is not None and outcome != "cached":
            self._price(row, call, usage)
        elif outcome == "executed" and charge is not None:
            row.cost = charge.amount
            if action.request is not None:
                row.codes = ("USAGE_UNREPORTED",)
                row.reason = "The provider reported no usage, so the cost is the estimate, if one was made."
        self._store.eventually(partial(write, row, without_data(call)))
        if row.cost and charge is not None:
            warn_if_near(self._store, action.actor, charge.limits, row.cost)
        if telemetry.active():
            telemetry.report(row)

    def _price(self, row: Row, call: Decision, usage: Usage) -> None:
        request, charge = call.subject.request, call.charge
        assert request is not None and charge is not None
        cost = cost_of(request, usage, self._prices)
        self.warm = True
        row.metadata = {
            "model": usage.model,
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        }
        if cost is None:
            row.codes, row.reason = ("MODEL_UNPRICED",), how_to_price(usage.model)
            _warn_once(row.reason)
        else:
            row.cost = max(0, cost)
        self._quoter.learn(row.actor.agent, request, charge, usage)


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)
