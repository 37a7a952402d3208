import asyncio
import re
import threading

import pytest

from ag2_tealtiger import GovernanceAction, GovernanceMode, TealTigerGuard
from tealtiger.actions import Action
from tests.support.core import SSN, entries_with, guard_with, model_call, race, spend

ALLOWLIST = {"type": "tool_allowlist", "allowed": ["search"], "id": "tools"}
PII = {"type": "pii_block", "categories": ["ssn"]}


def test_the_mode_follows_the_policies_unless_given():
    assert TealTigerGuard().mode is GovernanceMode.OBSERVE
    assert guard_with(ALLOWLIST).mode is GovernanceMode.ENFORCE
    assert guard_with(ALLOWLIST, mode="monitor").mode is GovernanceMode.MONITOR


@pytest.mark.parametrize(
    ("mode", "allowed", "recorded", "outcome"),
    [
        ("OBSERVE", True, "ALLOW", "allowed"),
        ("MONITOR", True, "DENY", "allowed"),
        ("ENFORCE", False, "DENY", "blocked"),
    ],
)
def test_only_enforce_acts_on_a_verdict(store_url, mode, allowed, recorded, outcome):
    guard = guard_with(ALLOWLIST, PII, mode=mode, backend=store_url)

    decision = guard.check_tool("coder", "shell", {"note": SSN})

    (entry,) = guard.audit_trail
    assert decision.allowed is allowed
    assert (entry.action, entry.mode, entry.teec.execution_outcome) == (recorded, mode, outcome)
    assert entry.pii_detected == ["ssn"]
    assert entry.decision_id == decision.decision_id


def test_a_denial_is_one_structured_line():
    decision = guard_with(ALLOWLIST).check_tool("coder", "shell", {})

    assert re.fullmatch(
        r"\[GOVERNANCE DENIAL\] Tool: shell \| Action: DENY \| Risk: \d+ \| Reason: .+"
        rf" \| Codes: TOOL_NOT_ALLOWED \| Decision: {decision.decision_id}",
        decision.denial,
    )
    assert decision.policy_ids == ("tools",)


@pytest.mark.parametrize(("mode", "changed"), [("ENFORCE", True), ("MONITOR", False)])
def test_redaction_changes_the_payload_only_in_enforce(mode, changed):
    decision = guard_with({**PII, "action": "redact"}, mode=mode).check_tool("coder", "search", {"q": SSN})

    assert decision.allowed and decision.action is GovernanceAction.MODIFY
    assert decision.modified is changed
    assert (SSN not in decision.payload["q"]) is changed


@pytest.mark.parametrize("mode", list(GovernanceMode))
def test_a_freeze_blocks_every_kind_of_action_in_every_mode(store_url, mode):
    guard = guard_with(mode=mode, backend=store_url)
    actor = guard.actor("coder")
    actions = [
        Action("tool_call", actor, "search", {}),
        Action("message", actor, payload="hello"),
        Action("speaker", actor),
        model_call(guard),
        Action("tool_call", guard.actor("other"), "search", {}, executor="coder"),
    ]

    guard.freeze("coder")
    frozen = [guard.decide(action) for action in actions]
    assert guard.check_tool("other", "search").allowed
    guard.unfreeze("coder")

    assert all(not decision.allowed and "AGENT_FROZEN" in decision.reason_codes for decision in frozen)
    assert all(guard.decide(action).allowed for action in actions)


def test_freezing_everyone_is_apart_from_single_freezes(store_url):
    guard = guard_with(backend=store_url)
    guard.freeze("coder")
    guard.freeze("*")
    assert not guard.check_tool("never seen", "search").allowed

    guard.unfreeze("*")

    assert guard.check_tool("never seen", "search").allowed
    assert guard.is_frozen("coder") and not guard.is_frozen("*")


def freeze_coder(url):
    TealTigerGuard(backend=url).freeze("coder", "runaway")


def test_a_freeze_from_another_process_holds_from_the_next_action(shared_url):
    guard = guard_with(backend=shared_url)
    assert guard.check_tool("coder", "search").allowed

    race(1, freeze_coder, shared_url)

    assert not guard.check_tool("coder", "search").allowed
    assert guard.agent_status("coder").freeze_reason == "runaway"


def test_the_result_of_a_tool_that_ran_passes_a_later_freeze():
    guard = guard_with()
    call = guard.check_tool("coder", "pay")
    guard.freeze("coder")

    assert guard.decide(Action("tool_result", call.subject.actor, "pay", "paid", call=call)).allowed


def test_frozen_and_broke_speakers_are_skipped_without_the_engine():
    guard = guard_with({"type": "cost_limit", "max_per_agent": 1.5})
    spend(guard, 1.0, "broke")
    guard.freeze("frozen")
    asked, evaluate = [], guard.engine.evaluate
    guard.engine.evaluate = lambda action: asked.append(action.actor.agent) or evaluate(action)

    allowed = [
        guard.decide(Action("speaker", guard.actor(name))).allowed for name in ("frozen", "broke", "fine")
    ]

    assert allowed == [False, False, True]
    assert asked == ["fine"]


class CountingBackend:
    def __init__(self, backend):
        self.backend, self.calls = backend, []

    def __getattr__(self, name):
        self.calls.append(name)
        return getattr(self.backend, name)


def test_a_decision_is_one_commit_and_a_model_call_two(store_url):
    from tealtiger.storage import open_backend

    backend = CountingBackend(open_backend(store_url, "counted"))
    guard = guard_with(ALLOWLIST, PII, {"type": "cost_limit", "max_per_session": 1000}, backend=backend)
    spend(guard, 1)
    backend.calls.clear()

    guard.check_tool("coder", "search", {"q": "weather"})
    assert backend.calls == ["commit"]
    spend(guard, 1)
    assert backend.calls == ["commit"] * 3


NAMES = [
    "a",
    "A",
    "a:b",
    "a}{b",
    "a*",
    "a?",
    "a\x00",
    "a\n",
    "\u00e9",
    "e\u0301",
    "\U0001f42f",
    "a/b",
    "agent:a",
]


def test_odd_names_never_collide(store_url):
    guard = guard_with(backend=store_url)
    for index, name in enumerate(NAMES):
        spend(guard, index + 1, name)
        guard.freeze(name)
        assert [guard.is_frozen(other) for other in NAMES] == [
            position <= index for position in range(len(NAMES))
        ]

    assert [guard.get_budget_state(name).current_spend for name in NAMES] == list(range(1, len(NAMES) + 1))


def test_namespaces_share_nothing(shared_url, tmp_path):
    one, two = (guard_with(backend=shared_url, namespace=f"{tmp_path.name}{end}") for end in ("}", "}:"))
    one.freeze("*")

    assert two.check_tool("coder", "search").allowed
    assert not entries_with(two, "AGENT_FROZEN")


@pytest.mark.parametrize("name", ["", "x" * 257, "\ud800", None, 7, "*"])
def test_a_bad_agent_name_is_refused(name):
    with pytest.raises(ValueError, match=r"agent"):
        guard_with().check_tool(name, "search")


@pytest.mark.parametrize("odd", [float("nan"), 10**5000, "\ud800", b"\xff", {1: {2}}, object()], ids=type)
def test_odd_values_neither_crash_nor_hide_a_finding(store_url, odd):
    guard = guard_with(PII, backend=store_url)

    assert guard.check_tool("coder", "search", {"odd": odd}).allowed
    assert not guard.check_tool("coder", "search\ud800", {"odd": odd, "\ud800": SSN}).allowed
    assert guard.verify_audit_trail().ok


def test_threads_and_successive_loops_share_one_guard(store_url):
    guard = guard_with(backend=store_url)
    action = Action("tool_call", guard.actor("coder"), "search", {})

    async def burst():
        await asyncio.gather(*(guard.a_decide(action) for _ in range(10)))

    threads = [threading.Thread(target=lambda: [asyncio.run(burst()) for _ in range(2)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    assert guard.verify_audit_trail().entries == 80
    assert len({entry.decision_id for entry in guard.audit_trail}) == 80
