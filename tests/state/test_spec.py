"""The specification's examples, from the states that they describe."""

import pytest

import tealtiger
from tealtiger import Governor, TealEngine
from tealtiger.state import ProvenanceRecord, TealState
from tests.state.support import add, ids_in

SIZE = {"enabled": True, "max_tokens": 8192, "warning_threshold": 0.8, "on_exceeded": "deny"}
PROVENANCE = {
    "enabled": True,
    "require_source": True,
    "trust_levels": {
        "system": "trusted",
        "user": "verified",
        "tool_output": "verified",
        "web_search": "unverified",
        "agent_generated": "unverified",
    },
}
TTL = {
    "enabled": True,
    "default_ttl": "1h",
    "by_source": {"web_search": "15m", "tool_output": "30m", "user": "24h"},
}
MUTATIONS = {
    "require_justification": False,
    "max_entries": 200,
    "allowed_mutations": ["add", "update", "remove"],
}
BOT = "support-bot-001"


async def add_the_balance(state):
    entry = {
        "id": "ctx-entry-001",
        "content": "Customer account balance: $4,521.00",
        "source": "tool_output",
        "tool": "account_lookup",
        "tokens": 12,
        "priority": "high",
        "ttl": "30m",
    }
    ctx = {"agent_id": BOT, "correlation_id": "req-001", "current_context_tokens": 6000}
    return await state.evaluate_mutation(mutation={"type": "add", "entry": entry}, ctx=ctx)


async def test_the_first_mutation_and_its_provenance(store_url):
    state = TealState(size_governance=SIZE, provenance=PROVENANCE, backend=store_url)
    decision = await add_the_balance(state)
    assert (decision.allowed, decision.new_context_size, decision.budget_remaining) == (True, 6012, 2180)

    record = await state.get_provenance("ctx-entry-001")
    assert isinstance(record, ProvenanceRecord)
    assert (record.source, record.trust_level, record.tool) == ("tool_output", "verified", "account_lookup")
    assert (record.added_by, record.correlation_id, record.modifications) == (BOT, "req-001", [])
    assert record.added_at < record.expires_at and len(record.content_hash) == 32


async def test_the_budget_and_the_audit(store_url):
    state = TealState(SIZE, PROVENANCE, TTL, MUTATIONS, backend=store_url)
    for number, source in enumerate(["system"] * 5 + ["user"] * 29 + ["web_search"] * 7):
        await add(state, tokens=100, source=source, ttl="4m" if number < 3 else None, ctx={"agent_id": BOT})
    await add_the_balance(state)

    budget = await state.get_context_budget(BOT)
    assert (budget.max_tokens, budget.used_tokens, budget.remaining_tokens) == (8192, 6012, 2180)
    assert (budget.utilization_pct, budget.warning, budget.entries) == (73.4, False, 42)
    audit = await state.audit_context(BOT)
    assert (audit.total_entries, audit.total_tokens, audit.expiring_soon) == (42, 6012, 3)
    assert audit.by_trust_level == {"trusted": 5, "verified": 30, "unverified": 7}
    assert audit.untrusted_entries == []


@pytest.mark.parametrize("require_source", [False, True])
async def test_the_eviction_holds_when_no_source_is_required(store_url, require_source):
    size = SIZE | {"on_exceeded": "truncate_lowest_priority"}
    state = TealState(
        size, PROVENANCE | {"require_source": require_source}, TTL, MUTATIONS, backend=store_url
    )
    for name, tokens, priority in [("kept", 6700, "high"), ("old-1", 100, "low"), ("old-2", 1000, "low")]:
        await add(state, f"ctx-entry-{name}", tokens, priority=priority, ctx={"agent_id": "bot-001"})

    decision = await state.evaluate_mutation(
        mutation={"type": "add", "entry": {"content": "...", "tokens": 500, "priority": "medium"}},
        ctx={"agent_id": "bot-001", "current_context_tokens": 7800},
    )
    if require_source:
        assert decision.reason_codes == ["SOURCE_REQUIRED"] and len(await ids_in(state, "bot-001")) == 3
    else:
        assert decision.allowed and decision.new_context_size == 7200
        assert decision.evicted == ["ctx-entry-old-1", "ctx-entry-old-2"]


async def test_a_modules_sections_win_and_the_policy_supplies_the_rest(store_url):
    sections = {
        "size_governance": {"enabled": True, "max_tokens": 4096, "on_exceeded": "deny"},
        "provenance": {"enabled": True, "require_source": True},
        "ttl": {"enabled": True, "default_ttl": "1h"},
    }
    levels = {"system": "trusted", "user": "verified"}
    state = tealtiger.TealState(size_governance=SIZE, provenance=PROVENANCE | {"trust_levels": levels})
    guard = Governor(TealEngine(policy={"state": sections}, modules=[state]), backend=store_url)

    assert (await add(state, "a", source="tool_output")).budget_remaining == 8182
    (record,) = (await state.audit_context("bot")).untrusted_entries
    assert record.entry_id == "a" and record.expires_at is not None
    assert guard.audit_trail[-1].reason_codes == ["CONTEXT_ENTRY_ADDED"]


async def test_a_policy_alone_makes_a_module():
    state = TealEngine(policy={"state": {"size_governance": {"max_tokens": 5}}}).state
    assert (await add(state)).reason_codes == ["CONTEXT_SIZE_EXCEEDED"]
