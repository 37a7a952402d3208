"""The end of a call: its hold is released, and what it cost is charged and recorded."""

import logging
from functools import partial

import msgspec
from msgspec.structs import replace

from tealtiger.actions import Charge, Decision, GovernanceMode, Outcome, Row, new_id
from tealtiger.audit import telemetry
from tealtiger.checks import holds
from tealtiger.checks.account_names import limit_name
from tealtiger.checks.accounts import Warnings
from tealtiger.checks.caps import NO_USABLE_REPLY
from tealtiger.checks.holds import HoldKeeper
from tealtiger.pipeline.step import ending_steps
from tealtiger.pricing import cost_of, warn_unpriced
from tealtiger.quotes import Quoter, estimated_usage, measure_text
from tealtiger.settings import Settings
from tealtiger.store.jobs import Job, Write
from tealtiger.store.store import Store
from tealtiger.store.transaction import Step
from tealtiger.usage import ModelRequest, Reply, TextSize

_UNFINISHED = "The request was sent and its usage never arrived, so the cost is an estimate."
_UNREPORTED = "The provider reported no usage, so the cost is an estimate."

logger = logging.getLogger("tealtiger")


class Settler:
    def __init__(self, store: Store, quoter: Quoter, keeper: HoldKeeper, settings: Settings) -> None:
        self.has_priced = False
        """The price list is loaded, which takes long enough to stall an event loop."""
        self._store = store
        self._quoter = quoter
        self._keeper = keeper
        self._warnings = Warnings(store)
        self._prices = settings.prices

    def as_sent(self, call: Decision, request: ModelRequest) -> Decision | None:
        """An allowed model call, with its request as it leaves. None if its hold does not cover that."""
        charge = call.charge
        assert charge is not None and call.row is not None
        sent = replace(call, subject=replace(call.subject, request=request))
        if call.row.mode is not GovernanceMode.ENFORCE or all(
            limit.effect == "flag" for limit, _ in charge.limits
        ):
            return sent
        if call.approval_id is not None and charge.cap is None:  # A person let it past the limit.
            return sent
        text = (
            charge.text if charge.text and _has_no_more_text(request, charge.text) else measure_text(request)
        )
        if (quote := self._quoter.quote(request, text)) is None:
            return None
        cap = charge.cap if charge.cap is not None and charge.cap < quote.window else None
        return (
            replace(sent, charge=replace(charge, cap=cap))
            if quote.cost(cap or quote.most_tokens) <= charge.amount
            else None
        )

    def settlement(
        self, call: Decision, reply: Reply, outcome: Outcome, *, is_late: bool = False
    ) -> Job[None]:
        # First, so that the hold of a call which cannot be priced runs out, and its estimate is charged.
        self._keeper.drop(call.decision_id)
        row = self._row(call, reply, outcome)
        steps = [holds.settlement(call.decision_id, call.charge or Charge((), ()), row, is_late=is_late)]
        steps += ending_steps(call, outcome, has_result=False)
        return Write(self._store.backlog, steps, partial(self._report, call, row))

    def _report(self, call: Decision, row: Row) -> None:
        self.after(call, row)
        if telemetry.active():
            telemetry.report(row)

    def ending(self, call: Decision, reply: Reply, outcome: Outcome) -> Step:
        """Only the charge, for the caller to commit later."""
        self._keeper.drop(call.decision_id)
        return holds.settlement(
            call.decision_id, call.charge or Charge((), ()), self._row(call, reply, outcome)
        )

    def _row(self, call: Decision, reply: Reply, outcome: Outcome) -> Row:
        action, charge = call.subject, call.charge or Charge((), ())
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
            mode=call.row.mode,
            approval_id=call.approval_id,
            trace_id=call.row.trace_id,
        )
        if reply.state != "free" and action.request is not None:
            self._price(row, action.request, charge, reply)
        elif reply.state == "answered":
            row.cost = charge.amount
        return row

    def after(self, call: Decision, row: Row) -> None:
        """Once the row that ends a call is written, or is waiting for the store."""
        self._keeper.drop(call.decision_id)
        if row.cost and call.charge is not None:
            self._warnings.warn_if_near(row.actor, call.charge, row.cost)

    def _price(self, row: Row, request: ModelRequest, charge: Charge, reply: Reply) -> None:
        usage, remarks = reply.usage, {}
        if usage is None or reply.state == "unfinished":
            if request.unbilled:
                return
            usage = estimated_usage(request, reply, charge.cap, rough=not charge.amount)
            remarks = {"USAGE_ESTIMATED": _UNFINISHED}
            if reply.state == "answered":
                remarks = {"USAGE_UNREPORTED": _UNREPORTED, "USAGE_ESTIMATED": ""}
        cost = cost_of(request, usage, self._prices)
        self.has_priced = True
        if cost is None:
            remarks["MODEL_UNPRICED"] = warn_unpriced(usage.model)
        elif remarks and charge.cap is not None:  # An estimate must not be what passes a limit.
            cost = min(cost, charge.amount)
        else:
            self._quoter.note_served(request, usage.model)
        if row.mode is not GovernanceMode.OBSERVE:  # Only now is it known what an uncapped call came to.
            for limit, account in charge.limits:
                if not account and (cost or 0) > limit.most:
                    remarks["BUDGET_EXCEEDED"] = f"The call cost more than the {limit_name(limit)}."
                    row.policy_ids = (*row.policy_ids, limit.policy_id)
        if reply.hit_cap and charge.cap is not None:
            remarks["OUTPUT_CAPPED"] = (
                NO_USABLE_REPLY
                if reply.is_unusable
                else f"The reply was cut at {usage.output_tokens} tokens, to keep it within a budget."
            )
            logger.warning("OUTPUT_CAPPED for %r: %s", row.actor.agent, remarks["OUTPUT_CAPPED"])
        row.cost, row.codes, row.reason = (
            max(0, cost or 0),
            tuple(remarks),
            " ".join(filter(None, remarks.values())),
        )
        fields = msgspec.structs.asdict(usage)
        row.metadata = {
            **fields.pop("details"),
            **{name: value for name, value in fields.items() if value is not None},
        }


def _has_no_more_text(sent: ModelRequest, counted: TextSize) -> bool:
    """As near as length can tell. A provider's format wraps each message and each tool."""
    if sent.stored_tokens != 0:  # What was counted may be the history that the provider keeps.
        return False
    most = 1.1 * counted.characters + 90 * counted.parts
    return (sent.size is not None and sent.size <= most) or sum(map(len, sent.input_parts())) <= most
