import asyncio
from collections import Counter

import pytest
from autogen import ConversableAgent, GroupChat
from autogen.agentchat import a_initiate_group_chat, initiate_group_chat
from autogen.agentchat.group import AgentNameTarget, AgentTarget, OnCondition, ReplyResult, StringLLMCondition
from autogen.agentchat.group.patterns import DefaultPattern, RoundRobinPattern

from ag2_tealtiger import GovernedGroupChat, TealTigerAuditAgent
from ag2_tealtiger.testing import Call
from tests.classic.lab import (
    LOOKUP,
    NO_SSN,
    ONLY_LOOKUP,
    both_paces,
    chat,
    entries,
    manager_of,
    spend,
    verdicts,
)
from tests.support.core import SSN, entries_with, guard_with

NAMES = ["ann", "bob", "cyd", "dan"]


def talkers(lab, names=NAMES):
    return [lab.agent(name, lambda _: "more") for name in names]


def speakers(messages):
    return [message.get("name") for message in messages[1:]]


def run(lab, guard, members, pace="sync", method="round_robin", manager=None, rounds=7, **rules):
    group = GovernedGroupChat(
        members, guard=guard, speaker_selection_method=method, max_round=rounds, **rules
    )
    chat(lab.user(), manager_of(group, **manager or {}), pace=pace)
    return speakers(group.messages)


def test_with_no_manager_it_gives_the_next_eligible_agent_in_order(monkeypatch):
    ann, bob, cyd, dan = members = [ConversableAgent(name) for name in NAMES]
    guard = guard_with({"type": "speaker", "blocked": ["dan"]})
    asked, evaluate = [], guard.engine.evaluate
    monkeypatch.setattr(guard.engine, "evaluate", lambda a: asked.append(a.actor.agent) or evaluate(a))
    group = GovernedGroupChat(agents=members, guard=guard)
    assert [group.select_speaker(last_speaker=last) for last in members] == [bob, cyd, ann, ann]

    guard.freeze("bob")
    guard.set_budget("cyd", 0)
    asked.clear()
    assert group.select_speaker(last_speaker=ann) is ann
    assert asked == ["dan", "ann"]

    guard.freeze("ann")
    assert group.select_speaker(last_speaker=dan) is None
    assert asyncio.run(group.a_select_speaker(dan)) is None
    assert len(entries_with(guard, "ALL_SPEAKERS_DENIED")) == 2


@both_paces
@pytest.mark.parametrize("method", ["round_robin", "random", "manual", "auto", "function", "function-auto"])
def test_each_selection_method_skips_a_frozen_agent(lab, monkeypatch, pace, method):
    members, guard = talkers(lab), guard_with()
    guard.freeze("bob")
    monkeypatch.setattr("builtins.input", lambda _: "2")
    method = {"function": lambda *_: members[1], "function-auto": lambda *_: "auto"}.get(method, method)
    manager = {"llm_config": lab.config("manager", lambda _: "bob")}

    spoke = run(lab, guard, members, pace, method, manager, rounds=4)

    assert (len(spoke), "bob" in spoke, lab.requests("bob")) == (3, False, [])
    assert all("bob" not in request["messages"][0]["content"] for request in lab.requests("manager"))
    assert spend(guard) == lab.bill


@both_paces
def test_nobody_starves(lab, pace):
    guard = guard_with({"type": "speaker", "blocked": ["bob"]})
    assert run(lab, guard, talkers(lab), pace) == ["ann", "cyd", "dan"] * 2


def test_random_stand_ins_are_not_always_the_next_in_line():
    members, guard = [ConversableAgent(name) for name in NAMES], guard_with()
    guard.freeze("ann")
    guard.freeze("bob")
    group = GovernedGroupChat(members, guard=guard, speaker_selection_method="random")
    counts = Counter(group.select_speaker(members[0]).name for _ in range(1000))
    assert 400 < counts["cyd"] < 600


@both_paces
@pytest.mark.parametrize("kind", ["allowed", "disallowed"])
def test_a_stand_in_keeps_to_the_transition_rules(lab, pace, kind):
    ann, bob, cyd, dan = members = talkers(lab)
    graph = {ann: [bob, dan], bob: [cyd], cyd: [ann], dan: [ann]}
    if kind == "disallowed":
        graph = {agent: [other for other in members if other not in graph[agent]] for agent in members}
    guard = guard_with()
    guard.freeze("bob")
    rules = {"allowed_or_disallowed_speaker_transitions": graph, "speaker_transitions_type": kind}
    assert run(lab, guard, members, pace, rounds=5, **rules) == ["ann", "dan"] * 2
    guard.freeze("dan")
    assert run(lab, guard, members, pace, **rules) == ["ann"]


def test_a_stand_in_keeps_to_no_repeats_and_eligibility_policies(lab):
    class NotCyd:
        def is_eligible(self, agent, context):
            return agent.name != "cyd"

    members, guard = talkers(lab), guard_with()
    guard.freeze("bob")
    assert run(
        lab, guard, members, method=lambda *_: members[1], rounds=2, eligibility_policies=[NotCyd()]
    ) == ["dan"]
    assert run(lab, guard, members[:2], allow_repeat_speaker=False) == ["ann"]


@both_paces
def test_an_agent_that_cannot_afford_its_next_call_is_skipped(lab, pace):
    guard = guard_with(mode="ENFORCE")
    guard.set_budget("ann", 0.0004)
    assert run(lab, guard, talkers(lab, NAMES[:2]), pace, rounds=6) == ["ann", "bob", "bob", "bob", "bob"]


@both_paces
def test_a_spent_budget_ends_the_chat_though_a_user_proxy_is_left(lab, pace):
    guard, user = guard_with({"type": "cost_limit", "max_per_session": 0.002}), lab.user()
    members = [user, *talkers(lab, NAMES[:2])]
    group = GovernedGroupChat(members, guard=guard, speaker_selection_method="round_robin", max_round=100)
    chat(user, manager_of(group), pace=pace)
    assert len(group.messages) < 20
    assert len(entries_with(guard, "ALL_SPEAKERS_DENIED")) == 1
    assert 0.001 < lab.bill <= 0.002


@both_paces
@pytest.mark.parametrize("obstacle", ["frozen", "blocked"])
def test_a_call_is_answered_even_if_its_only_executor_may_not_speak(lab, pace, obstacle):
    assistant, executor = lab.agent("assistant", [LOOKUP]), lab.user("executor")
    lab.equip(assistant, executor)
    guard = guard_with({"type": "speaker", "blocked": ["executor" if obstacle == "blocked" else "nobody"]})
    if obstacle == "frozen":
        guard.freeze("executor")

    assert run(lab, guard, [assistant, executor], pace) == ["assistant", "executor", "assistant"]
    assert (lab.ran, verdicts(guard)) == ([], [("assistant", "lookup", "DENY")])
    assert lab.results()[0].startswith("[GOVERNANCE DENIAL] Tool: lookup")


def test_another_executor_stands_in_for_a_frozen_one(lab):
    assistant, first, second = lab.agent("assistant", [LOOKUP]), lab.user("first"), lab.user("second")
    lab.equip(assistant, first)
    second.register_function(first.function_map)
    guard = guard_with()
    guard.freeze("first")
    assert run(lab, guard, [assistant, first, second]) == ["assistant", "second", "assistant"]
    assert lab.ran == [("lookup", "weather")]


def test_members_with_their_own_guards_obey_the_groups_too(lab):
    members, guard = [lab.agent(name, lambda _: "more", TealTigerAuditAgent) for name in NAMES], guard_with()
    guard.freeze("bob")
    members[2].guard.freeze("cyd")
    assert run(lab, guard, members, rounds=4) == ["ann", "dan", "ann"]
    assert spend(guard) == lab.bill
    assert {entry.teec.group_chat_id for entry in entries(guard, "message")} == {"chat_manager"}


def test_a_plain_group_skips_frozen_agents_and_an_observer_changes_no_request(lab):
    def requests(guard):
        members = talkers(lab)
        manager = manager_of(GroupChat(members, max_round=4), llm_config=lab.config("manager", NAMES[::-1]))
        if guard:
            guard.attach(members[0])
        chat(members[0], manager)
        return lab.received()

    guard = guard_with()
    assert requests(None) == requests(guard)
    guard.freeze("dan")
    requests(guard)
    assert lab.requests("dan") == []


@both_paces
@pytest.mark.parametrize("frozen", ["ann", "bob"])
def test_a_pattern_skips_a_frozen_agent(lab, pace, frozen):
    members, guard = talkers(lab, NAMES[:3]), guard_with()
    guard.attach(members[2])
    guard.freeze(frozen)
    design = RoundRobinPattern(members[0], members)
    if pace == "async":
        result = asyncio.run(a_initiate_group_chat(design, "go", max_rounds=5))
    else:
        result = initiate_group_chat(design, "go", max_rounds=5)
    assert speakers(result[0].chat_history) == [name for name in NAMES[:3] if name != frozen] * 2


def handoff_chat(lab, guard, *tools):
    triage = lab.agent(
        "triage", [Call(tools[0].__name__ if tools else "transfer_to_refunds_1")], functions=list(tools)
    )
    refunds = lab.agent("refunds")
    triage.handoffs.add_llm_condition(
        OnCondition(target=AgentTarget(refunds), condition=StringLLMCondition("Always."))
    )
    guard.attach(triage)
    initiate_group_chat(DefaultPattern(triage, [triage, refunds]), "go")


def test_an_allowlist_need_not_name_a_handoff(lab):
    handoff_chat(lab, guard_with(ONLY_LOOKUP))
    assert len(lab.requests("refunds")) == 1


def test_a_denied_handoff_does_not_hand_off_and_the_model_is_told(lab):
    handoff_chat(lab, guard_with({"type": "tool_blocklist", "blocked": ["transfer_to_refunds*"]}))
    assert lab.requests("refunds") == []
    assert "[GOVERNANCE DENIAL] Tool: transfer_to_refunds_1" in lab.received("triage")


def test_a_users_tool_named_like_a_handoff_is_not_one(lab):
    def transfer_to_account() -> str:
        lab.ran.append("transferred")

    handoff_chat(lab, guard_with(ONLY_LOOKUP), transfer_to_account)
    assert lab.ran == []


@pytest.mark.parametrize(("action", "turns"), [("redact", 1), ("deny", 0)])
def test_a_result_keeps_its_handoff_unless_it_is_denied(lab, action, turns):
    def lookup() -> ReplyResult:
        return ReplyResult(message=SSN, target=AgentNameTarget("refunds"))

    handoff_chat(lab, guard_with({**NO_SSN, "action": action}), lookup)
    assert (len(lab.requests("refunds")), SSN in lab.received()) == (turns, False)


@pytest.mark.parametrize("is_ours", [False, True])
def test_a_plain_group_with_an_attribute_named_guard_skips_a_frozen_agent(lab, is_ours):
    members, guard = talkers(lab), guard_with()
    for member in members:
        guard.attach(member)
    guard.freeze("bob")
    group = GroupChat(members, speaker_selection_method="round_robin", max_round=4)
    group.guard = guard if is_ours else "the program's own"
    chat(lab.user(), manager_of(group))
    assert speakers(group.messages) == ["ann", "cyd", "dan"]


def test_a_group_needs_a_real_guard():
    with pytest.raises(TypeError, match="guard must be a TealTigerGuard"):
        GovernedGroupChat([ConversableAgent("ann")], guard=None)
