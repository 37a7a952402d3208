"""Policies are compared with the tools of real agents, on both AG2s."""

from decimal import Decimal
from typing import Any, Literal

import pytest
from pydantic import BaseModel

from ag2_tealtiger.testing import Call, ScriptedModel
from tealtiger import TealEngine
from tealtiger.policies import PolicyError
from tealtiger.policies.tools import ArgumentUse, ToolSpec
from tests.support.core import entries_with, guard_with


class Item(BaseModel):
    price: Decimal
    parts: list["Item"] = []


def refund(amount: float, note: str = "", items: list[Item] | None = None, rush=False) -> str:
    return "refunded"


def lookup(order: int, kind: Literal["open", "closed"] = "open", extra: dict[str, int] | None = None) -> str:
    return "found"


def anything(first: int, **options: Any) -> str:
    return "done"


def limit(path, tools=("refund",), **checks):
    return {"type": "arg_validation", "tools": tools, "constraints": {path: checks or {"max": 100}}}


def when(expression, **fields):
    return {"type": "condition", "tools": ["refund"], "when": expression, **fields}


@pytest.mark.parametrize(
    ("policy", "says"),
    [
        (limit("ammount"), "Tool 'refund' has no argument 'ammount'. Did you mean 'amount'"),
        (limit("total"), "no argument 'total'. Choose from: amount, items"),
        (limit("Amount", ["ref*"]), "Did you mean 'amount'"),
        (limit("ammount", None), "Did you mean 'amount'"),
        (limit("total", ["refund", "lookup"]), "no argument 'total'"),
        (limit("items.*.parts[0].prise"), "Did you mean 'price'"),
        (limit("items.price"), "no argument 'items.price'"),
        (limit("amount.value"), "no argument 'amount.value'"),
        (limit("amount", pattern="[0-9]+"), "takes 'amount' as number, and the policy needs string"),
        (limit("note", max_items=3), "takes 'note' as string"),
        (limit("order", ["lookup"], allowed_values=["1"]), "takes 'order' as integer"),
        (when("has(args.ammount) && args.ammount > 100"), "Did you mean 'amount'"),
        (when("args['ammount'] > 100"), "Did you mean 'amount'"),
        (when("args.items.exists(i, i.prise > 100)"), "Did you mean 'price'"),
        (when("args.note > 100"), "takes 'note' as string"),
        (when("args.amount == '100'"), "takes 'amount' as number"),
    ],
)
def test_a_policy_that_cannot_fit_is_refused(desk, policy, says):
    with pytest.raises(PolicyError, match=says):
        desk(guard_with(policy), ScriptedModel([]), refund, lookup)


@pytest.mark.parametrize(
    "policy",
    [
        limit("items.*.parts.*.price"),
        limit("rush", type="bool"),
        limit("note"),
        limit("extra.any", ["lookup"]),
        limit("ammount", ["anything"]),
        limit("ammount") | {"agents": ["auditor"]},
        limit("ammount", ["*"]) | {"except_tools": ["refund"]},
        limit("amount")
        | {"tools": ["refund", "lookup"], "constraints": {"amount": {"max": 1}, "order": {"min": 1}}},
        when("args.note == 'args.other' && size(args.note) > 1 && args.items.all(i, double(i.price) < 5)"),
        {"type": "tool_blocklist", "blocked": ["shell", "refund", "refunds"], "agents": ["clerk", "clerk_2"]},
    ],
)
def test_a_policy_that_fits_is_accepted_in_silence(desk, policy, caplog):
    desk(guard_with(policy), ScriptedModel([]), refund, lookup, anything)
    assert [record.message for record in caplog.records if record.name == "tealtiger"] == []


@pytest.mark.parametrize(
    ("policy", "says"),
    [
        (limit("amount", ["refunds"]), "'refunds' matches no tool so far. Did you mean 'refund'?"),
        (limit("amount", ["refnd*"]), "Did you mean 'refund'?"),
        (limit("amount") | {"agents": ["clerks"]}, "Did you mean 'clerk'?"),
        ({"type": "tool_allowlist", "allowed": ["Refund"]}, "Did you mean 'refund'?"),
        ({"type": "pii_block", "except_tools": ["look_up"]}, "Did you mean 'lookup'?"),
        (limit("amount", ["refund", "lookup"]), "Tool 'lookup' has no argument 'amount'"),
        (limit("total", ["refund", "pay"]), "No tool so far has an argument 'total'"),
        (limit("ammount") | {"action": "flag"}, "Did you mean 'amount'?"),
    ],
)
def test_a_likely_slip_is_reported_once(desk, policy, says, caplog):
    guard = guard_with(policy)
    for _ in range(2):
        desk(guard, ScriptedModel([]), refund, lookup)
    assert caplog.text.count(says) == 1


def test_a_later_engine_that_cannot_fit_leaves_the_earlier_one(desk):
    guard = guard_with(limit("amount"))
    clerk = desk(guard, ScriptedModel([]), refund)
    with pytest.raises(PolicyError, match="ammount"):
        guard.engine = TealEngine([limit("ammount")])
    assert not guard.check_tool("clerk", "refund", {"amount": 2500}).allowed
    guard.detach(clerk.agent)
    guard.engine = TealEngine([limit("ammount")])


@pytest.mark.parametrize(("action", "ran"), [("deny", ["lookup"]), ("flag", ["lookup", "refund"])])
async def test_a_later_tool_that_a_policy_cannot_fit_is_denied(desk, action, ran):
    guard = guard_with(limit("ammount") | {"action": action})
    model = ScriptedModel([Call("lookup", {"order": 1}), Call("refund", {"amount": 2500})] * 2)
    clerk = desk(guard, model, lookup)
    clerk.add(refund)
    await clerk.ask("Refund it.")
    assert [entry.tool_name for entry in guard.audit_trail if entry.action_kind == "tool_result"] == ran * 2
    assert len(entries_with(guard, "POLICY_MISMATCH")) == 2
    guard.engine = TealEngine([limit("amount")])
    assert guard.check_tool("clerk", "refund", {"amount": 5}).allowed


def test_the_guard_knows_what_a_tool_can_be_called_with(desk):
    guard = guard_with()
    desk(guard, ScriptedModel([]), refund, lookup, anything)
    assert guard.tools.get("clerk", "refunds") is None
    assert guard.tools.get("clerk", "refund").description == "The tool refund."
    for tool, arguments, fault in [
        ("refund", {"amount": "12", "items": None, "stray": 1}, None),
        ("refund", {"amount": 1, "items": [{"price": "9.50"}]}, None),
        ("anything", {"first": 1, "other": 2}, None),
        ("refund", {}, "Argument 'amount' is required."),
        ("refund", {"amount": "lots"}, "Argument 'amount' must be of type number."),
        ("refund", {"amount": 1, "items": [{}]}, "Argument 'items.*.price' is required."),
        ("lookup", {"order": 1.5}, "Argument 'order' must be of type integer."),
        ("lookup", {"order": 1, "kind": "lost"}, "Argument 'kind' must be one of ['open', 'closed']."),
    ]:
        assert guard.tools.get("clerk", tool).fault_in(arguments) == fault


@pytest.mark.parametrize(
    "odd",
    [
        True,
        {"$ref": "#/$defs/Circle"},
        {"$ref": "#/nowhere"},
        {"properties": ["b"]},
        {"type": "object", "anyOf": 3},
        {"allOf": [{"properties": {"c": {}}}, {"properties": {"b": {}}}]},
        {"properties": {}, "patternProperties": {"^b": {}}},
    ],
)
def test_a_schema_that_cannot_be_followed_rules_nothing_out(odd):
    spec = ToolSpec("t", "", {"properties": {"a": odd}, "$defs": {"Circle": {"$ref": "#/$defs/Circle"}}})
    assert spec.mismatch(ArgumentUse(("a", "b"))) is None
    assert spec.fault_in({"a": {"b": 1}}) is None
