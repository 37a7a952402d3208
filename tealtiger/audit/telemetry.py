"""OpenTelemetry spans and counters, made from audit rows and so free of argument values."""

import time
from functools import cache

from opentelemetry import context, metrics, trace
from opentelemetry.metrics import _internal as metrics_state

from tealtiger.actions import Row
from tealtiger.money import to_dollars


def active() -> bool:
    """Whether the program has set a provider. Spans for nobody would double the cost of a decision."""
    # The public getters read the environment on each call, which is too slow here.
    # Should these names go away, the answer is yes, which only costs time.
    return bool(getattr(trace, "_TRACER_PROVIDER", True) or getattr(metrics_state, "_METER_PROVIDER", True))


def trace_id() -> str | None:
    if not (current := context.get_current()):
        return None
    span = trace.get_current_span(current).get_span_context()
    return trace.format_trace_id(span.trace_id) if span.is_valid else None


@cache
def _instruments() -> tuple[trace.Tracer, metrics.Counter, metrics.Counter]:
    meter = metrics.get_meter("tealtiger")
    return (
        trace.get_tracer("tealtiger"),
        meter.create_counter("tealtiger.decisions", description="Governed actions and their outcomes"),
        meter.create_counter("tealtiger.cost", unit="USD", description="Settled spend"),
    )


def report(row: Row) -> None:
    tracer, decisions, cost = _instruments()
    labels = {
        "tealtiger.kind": row.kind,
        "tealtiger.action": row.action.value,
        "tealtiger.mode": row.mode.value,
        "tealtiger.agent": row.actor.agent,
    }
    decisions.add(1, labels)
    if row.cost > 0:  # A counter cannot fall, so an estimate that was too high stays in it.
        cost.add(to_dollars(row.cost), labels)
    span = tracer.start_span(
        f"tealtiger.{row.kind}",
        start_time=time.time_ns() - row.evaluation_us * 1000,
        attributes={
            **labels,
            "tealtiger.tool": row.tool or "",
            "tealtiger.decision_id": row.decision_id,
            "tealtiger.reason_codes": row.codes,
            "tealtiger.policy_ids": row.policy_ids,
            "tealtiger.risk_score": row.risk,
        },
    )
    span.end()
