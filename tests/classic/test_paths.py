import pytest

from tests.classic.lab import entries, spend, verdicts
from tests.classic.paths import PATHS, Scene
from tests.support.core import guard_with

POLICIES = [
    {"type": "tool_allowlist", "allowed": ["lookup", "execute_code"]},
    {"type": "condition", "tools": ["execute_code"], "when": "args.blocks[0].code.contains('pay')"},
    {"type": "cost_limit", "max_per_session": 1},
]


@pytest.mark.parametrize("frozen", [False, True], ids=["free", "frozen"])
@pytest.mark.parametrize("name", PATHS)
def test_every_path_is_governed(lab, name, frozen):
    guard = guard_with(*POLICIES)
    if frozen:
        guard.freeze("assistant")
    run, arguments = PATHS[name]

    run(Scene(lab, guard), *arguments)

    assert spend(guard) == lab.bill
    allowed = [entry for entry in entries(guard, "model_call") if entry.action == "ALLOW"]
    assert len(allowed) == sum(len(model.requests) for model in lab.models.values())
    assert guard.get_budget_state("assistant").current_spend == pytest.approx(lab.models["assistant"].bill)
    if frozen:
        assert (lab.ran, lab.requests()) == ([], [])
        return
    assert lab.ran == [("lookup", "weather")]
    calls = [(agent, verdict) for agent, tool, verdict in verdicts(guard) if not tool.startswith("transfer_")]
    assert calls == [("assistant", "ALLOW"), ("assistant", "DENY")]
    assert len(entries(guard, "tool_result")) == len(verdicts(guard)) - 1
    said = [(e.agent_id, e.teec.conversation_id, e.teec.params_hash) for e in entries(guard, "message")]
    assert len(said) == len(set(said))
