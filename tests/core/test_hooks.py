import asyncio
import json
import subprocess
import sys

import pytest

from tealtiger.actions import Action
from tests.support.core import SSN, guard_with

REVIEW = {"type": "tool_blocklist", "blocked": ["pay"], "action": "refer"}


@pytest.mark.parametrize("caller", ["sync", "async", "sync in a loop"])
def test_callbacks_hear_of_decisions_and_cannot_change_them(caller):
    guard, heard = guard_with(REVIEW), []

    @guard.on_decision
    def meddle(entry):
        entry.reason_codes.clear()
        raise RuntimeError

    @guard.on_decision
    async def fail(entry):
        raise RuntimeError

    @guard.on_referral
    async def page(receipt):
        heard.append(receipt.tool_name)

    guard.on_decision(lambda entry: heard.append(entry.action))
    action = Action("tool_call", guard.actor("coder"), "pay", {})

    async def in_a_loop():
        decision = await guard.a_decide(action) if caller == "async" else guard.decide(action)
        await asyncio.sleep(0)
        return decision

    decisions = [guard.decide(action) if caller == "sync" else asyncio.run(in_a_loop()) for _ in range(2)]

    assert [(decision.allowed, decision.reason_codes) for decision in decisions] == [
        (False, ["TOOL_BLOCKED"])
    ] * 2
    guard.flush()
    assert sorted(heard) == ["REFER", "REFER", "pay"]  # Each callback has a queue of its own.


def test_a_failing_callback_is_logged_without_what_it_was_given(caplog):
    guard = guard_with(REVIEW)
    guard.on_referral(lambda receipt: int(receipt.tool_arguments["to"]))

    guard.check_tool("coder", "pay", {"to": SSN})

    assert "raised ValueError" in caplog.text and "test_hooks.py" in caplog.text
    assert SSN not in caplog.text


# In a process of its own, since a provider can be set only once.
TRACED = f"""
import json
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from tealtiger import Governor, TealEngine

guard = Governor(TealEngine([{{"type": "pii_block"}}]), tool_costs={{"search": 0.5}})
spans, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
with trace.get_tracer("app").start_as_current_span("request"):
    guard.check_tool("coder", "send", {{"to": "{SSN}"}})
    guard.check_tool("coder", "search")
counters = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
print(json.dumps({{
    "spans": [json.loads(span.to_json()) for span in spans.get_finished_spans()],
    "counters": {{one.name: sum(point.value for point in one.data.data_points) for one in counters}},
    "trace_ids": [entry.trace_id for entry in guard.audit_trail],
}}))
"""


def test_spans_and_counters_carry_the_trace_and_no_values():
    output = subprocess.run([sys.executable, "-c", TRACED], capture_output=True, text=True, check=True).stdout
    seen = json.loads(output)

    denied, *_, request = seen["spans"]
    assert denied["name"] == "tealtiger.tool_call" and denied["parent_id"] == request["context"]["span_id"]
    assert denied["attributes"]["tealtiger.reason_codes"] == ["PII_DETECTED"]
    assert seen["trace_ids"] == [request["context"]["trace_id"].removeprefix("0x")] * 3
    assert seen["counters"] == {"tealtiger.decisions": 3, "tealtiger.cost": 0.5}
    assert SSN not in output
