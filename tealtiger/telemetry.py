"""OpenTelemetry spans and counters, made from audit rows and so free of argument values.

Nothing is loaded or recorded until the program loads an OpenTelemetry SDK or sets a tracer provider.
"""

import sys
import time
from functools import cache
from typing import TYPE_CHECKING

from tealtiger.audit.record import Row
from tealtiger.money import to_dollars

if TYPE_CHECKING:
    from opentelemetry.metrics import Counter
    from opentelemetry.trace import Tracer

_other_provider = False


def look_for_provider() -> None:
    """Vendors' own providers do not load the SDK. Asking for one is too slow to do on each decision."""
    global _other_provider
    if trace := sys.modules.get("opentelemetry.trace"):
        _other_provider = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def active() -> bool:
    return _other_provider or "opentelemetry.sdk" in sys.modules


def trace_id() -> str | None:
    if not active():
        return None
    from opentelemetry import trace

    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else None


@cache
def _instruments() -> "tuple[Tracer, Counter, Counter]":
    from opentelemetry import metrics, trace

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
    if row.cost:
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
