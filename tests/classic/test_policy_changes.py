"""A new mode or engine holds from the next decision, whatever the adapter remembers."""

import pytest
from autogen import GroupChat

from ag2_tealtiger import GovernedGroupChat, TealTigerAuditAgent
from ag2_tealtiger.testing import Call
from tealtiger import TealEngine
from tests.classic.lab import LOOKUP, NO_SSN, ONLY_LOOKUP, PAY, both_paces, chat, entries, manager_of, served
from tests.support.core import SSN, guard_with


@pytest.fixture(params=["mode", "engine"])
def lenient(request):
    """Gives a guard that lets everything through, and a function that makes it enforce the policies."""

    def make(*policies):
        if request.param == "mode":
            guard = guard_with(*policies, mode="MONITOR")
            return guard, lambda: setattr(guard, "mode", "ENFORCE")
        guard = guard_with(mode="ENFORCE")
        return guard, lambda: setattr(guard, "engine", TealEngine(list(policies)))

    return make


def last_request(lab, name="assistant"):
    return str(lab.requests(name)[-1])


@both_paces
def test_the_next_call_of_the_same_reply_is_denied(lab, lenient, pace):
    guard, tighten = lenient(ONLY_LOOKUP)

    def lookup(query: str) -> str:
        tighten()
        return "found"

    script = [PAY, [LOOKUP, PAY]]
    assistant, user = lab.pair(script, lookup, lab.tools()[1], kind=TealTigerAuditAgent, guard=guard)
    chat(user, assistant, pace=pace)
    assert lab.ran == [("pay", 13)]


@both_paces
def test_history_is_judged_again_once(lab, lenient, pace):
    (guard, tighten), (assistant, user) = lenient(NO_SSN), lab.pair()
    guard.attach(assistant)
    chat(user, assistant, f"mine is {SSN}", pace)
    assert SSN in last_request(lab)

    tighten()
    chat(user, assistant, "more", pace, clear_history=False)
    assert SSN not in last_request(lab)

    recorded = len(entries(guard, "message"))
    chat(user, assistant, "again", pace, clear_history=False)
    assert len(entries(guard, "message")) == recorded + 2


def test_a_callers_own_messages_follow_each_change(lab):
    assistant, guard = lab.agent("assistant"), guard_with(NO_SSN)
    guard.attach(assistant)
    messages = [{"role": "user", "content": SSN}]
    for mode in ("ENFORCE", "MONITOR", "ENFORCE"):
        guard.mode = mode
        messages += [{"role": "assistant", "content": assistant.generate_reply(messages)}]
        messages += [{"role": "user", "content": "more"}]
        assert (SSN in last_request(lab)) == (mode == "MONITOR")


@pytest.mark.parametrize("way", ["sync", "async", "served"])
def test_a_result_from_earlier_in_the_same_reply_is_judged_again(lab, lenient, way):
    guard, tighten = lenient(NO_SSN)

    def lookup(query: str) -> str:
        return SSN

    def pay(amount: int) -> str:
        tighten()
        return "paid"

    if way == "served":
        assistant, user = lab.agent("assistant", [[LOOKUP, PAY]], functions=[lookup, pay]), lab.user()
        guard.attach(assistant)
        chat(user, served(assistant), pace="async", max_turns=1)
    else:
        assistant, user = lab.pair([[LOOKUP, PAY]], lookup, pay)
        guard.attach(assistant)
        chat(user, assistant, pace=way)
    assert ["PII_DETECTED" in result for result in lab.results()] == [True, False]


def test_a_change_in_the_middle_of_a_turn_reaches_its_model_call(lab, lenient):
    (guard, tighten), (assistant, user) = lenient(NO_SSN), lab.pair()
    guard.attach(assistant)
    assistant.register_hook("update_agent_state", lambda *_: tighten())
    chat(user, assistant, SSN)
    assert SSN not in lab.received()


@both_paces
def test_a_groups_selector_and_summary_read_history_by_the_new_rules(lab, lenient, pace):
    guard, tighten = lenient(NO_SSN)
    members = [lab.user(), lab.agent("ann", lambda _: tighten() or "hello"), lab.agent("bob")]
    manager = manager_of(GroupChat(members), llm_config=lab.config("manager", ["ann", "bob", "In short."]))
    guard.attach(members[1])

    chat(members[0], manager, SSN, pace, summary_method="reflection_with_llm")

    assert [SSN in str(request) for request in lab.requests("manager")] == [True, False, False]
    assert SSN not in lab.received("bob")


def test_a_resumed_group_is_judged_again(lab, lenient):
    (guard, tighten), members = lenient(NO_SSN), [lab.user(), lab.agent("assistant")]
    group = GovernedGroupChat(members, guard=guard, speaker_selection_method="round_robin")
    manager = manager_of(group)
    chat(members[0], manager, SSN)
    tighten()
    last, message = manager.resume([*group.messages, {"role": "user", "name": "user", "content": "more"}])
    chat(last, manager, message, clear_history=False)
    assert (len(lab.requests()), SSN in last_request(lab)) == (2, False)


def test_a_call_that_was_public_is_hidden_once_a_policy_would_stop_it(lab):
    guard = guard_with(mode="ENFORCE")
    assistant, user = lab.pair([Call("pay", {"amount": 1, "currency": "USD", "note": SSN}), "paid", "again"])

    def read(_):
        guard.engine = TealEngine([NO_SSN])
        return "read"

    order = [assistant, user, assistant, reader := lab.agent("reader", read), assistant, reader]
    group = GroupChat(
        [user, assistant, reader], speaker_selection_method=lambda *_: order.pop(0), max_round=7
    )
    guard.attach(assistant)
    chat(user, manager_of(group))
    assert [SSN in str(request) for request in lab.requests("reader")] == [True, False]


def test_a_group_skips_a_speaker_from_its_next_choice(lab, lenient):
    guard, tighten = lenient({"type": "speaker", "blocked": ["bob"]})
    ann, bob, cyd = members = [lab.user(name) for name in ("ann", "bob", "cyd")]
    group = GovernedGroupChat(members, guard=guard)
    assert group.select_speaker(ann) is bob
    tighten()
    assert group.select_speaker(ann) is cyd


def test_provider_tools_follow_a_change(lab, lenient):
    lab.server = None
    guard, tighten = lenient(ONLY_LOOKUP)
    assistant = lab.agent("assistant")
    guard.attach(assistant)

    def ask(**settings):
        return assistant.generate_oai_reply([{"role": "user", "content": "go"}], **settings)[1]

    assert ask(web_search_options={}) == "done"
    tighten()
    assert "TOOL_NOT_ALLOWED" in ask(web_search_options={})


def test_guards_that_were_alike_both_judge_once_one_changes(lab):
    first, second = (guard_with(ONLY_LOOKUP, mode="MONITOR", backend="sqlite:///store.db") for _ in range(2))

    def lookup(query: str) -> str:
        second.mode = "ENFORCE"
        return "found"

    assistant, user = lab.pair([[LOOKUP, PAY]], lookup, lab.tools()[1])
    first.attach(assistant)
    second.attach(user)
    chat(user, assistant)
    assert lab.ran == []
