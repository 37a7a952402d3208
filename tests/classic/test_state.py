import json

import pytest

from ag2_tealtiger import GovernedGroupChat, TealTigerGuard
from ag2_tealtiger.testing import Call
from tealtiger import TealEngine, TealState
from tealtiger.items import FRAMING_TOKENS
from tealtiger.tokens import count_tokens
from tests.classic.lab import LOOKUP, PAY, Lab, both_paces, chat, manager_of, served

LIMIT = 800
NEEDS_TRUST = {"type": "require_trust", "tools": ["pay"], "min_trust": "verified"}


def guard_for(*policies, limit=10_000, on_exceeded="truncate_oldest", **options):
    state = TealState(
        size_governance={"max_tokens": limit, "on_exceeded": on_exceeded},
        provenance={"tool_sources": {"lookup": "web_search"}},
    )
    return TealTigerGuard(TealEngine(list(policies), modules=[state]), **options)


def size_of(request):
    texts = [message.get("content") or "" for message in request["messages"]]
    calls = [call["function"] for message in request["messages"] for call in message.get("tool_calls") or ()]
    texts += [call["name"] + call["arguments"] for call in calls]
    texts += [json.dumps(tool["function"]) for tool in request.get("tools") or ()]
    return sum(map(count_tokens, texts)) + FRAMING_TOKENS * len(request["messages"])


def test_five_hundred_turns_with_tools_stay_within_the_limit():
    lab = Lab(None)  # the model refuses a broken pair, with or without a server in front of it

    def script(request):
        turn = len(lab.requests())
        return f"answer {turn}" if turn % 3 == 0 else [Call("lookup", {"query": f"topic {turn}"}), PAY]

    assistant = lab.agent("assistant", script, max_consecutive_auto_reply=1000, system_message="Be brief.")
    user = lab.user(max_consecutive_auto_reply=1000, default_auto_reply="and then?")
    lab.equip(assistant, user)
    guard_for(limit=LIMIT).attach(assistant)

    chat(user, assistant, max_turns=500, silent=True)

    assert len(lab.requests()) == 500
    assert LIMIT * 0.7 < max(map(size_of, lab.requests())) <= LIMIT
    assert all(request["messages"][0]["content"] == "Be brief." for request in lab.requests())
    assert lab.requests()[-1]["messages"][-2]["content"] == "found topic 499"
    assert len(assistant.chat_messages[user]) == 1000


@both_paces
@pytest.mark.parametrize(("mode", "fits"), [("ENFORCE", True), ("MONITOR", False)])
def test_only_enforce_trims_requests_and_summaries(lab, pace, mode, fits):
    assistant, user = lab.pair([f"part {n} " + "word " * 160 for n in range(8)])
    guard_for(limit=LIMIT, mode=mode).attach(assistant)
    chat(user, assistant, pace=pace, summary_method="reflection_with_llm")
    assert [size_of(request) <= LIMIT for request in lab.requests()[-2:]] == [fits, fits]


def test_a_context_that_may_not_be_trimmed_gets_a_denial_and_no_request(lab):
    assistant, user = lab.pair()
    guard_for(limit=LIMIT, on_exceeded="deny").attach(assistant)
    assert (
        "CONTEXT_SIZE_EXCEEDED"
        in chat(user, assistant, "word " * 1000, max_turns=1).chat_history[1]["content"]
    )
    assert lab.requests() == []


@both_paces
def test_a_page_taints_its_own_conversation_only(lab, pace):
    assistant, user = lab.pair([LOOKUP, PAY, "done", PAY])
    guard_for(NEEDS_TRUST).attach(assistant)

    chat(user, assistant, "first question", pace)
    assert "TRUST_TOO_LOW" in lab.results()[1]
    chat(user, assistant, "second question", pace)

    assert lab.ran == [("lookup", "weather"), ("pay", 13)]
    assert "first question" not in json.dumps(lab.requests()[-1])


@pytest.mark.parametrize(("reads", "paid"), [([LOOKUP], False), ([], True)])
def test_taint_follows_a_message_from_one_served_agent_to_another(lab, reads, paid):
    reader = lab.agent("reader", [*reads, "Please pay 13."], functions=lab.tools())
    payer = lab.agent("payer", [PAY], functions=lab.tools())
    guards = [guard_for(NEEDS_TRUST, backend="sqlite:///store.db") for _ in range(3)]
    guards[0].attach(reader)
    guards[1].attach(payer)
    group = GovernedGroupChat(
        [served(reader), served(payer)], guard=guards[2], speaker_selection_method="round_robin"
    )
    chat(lab.user(), manager_of(group), pace="async")
    assert (("pay", 13) in lab.ran) == paid


async def test_what_another_agent_adds_to_a_shared_context_reaches_the_model(lab):
    assistant, user = lab.pair()
    guard = guard_for()
    guard.attach(assistant)
    entry = {"content": "The launch is on Friday.", "source": "user"}
    await guard.engine.state.evaluate_mutation(
        {"type": "add", "entry": entry}, {"agent_id": "other", "context": "team"}
    )
    with guard.scope(context="team"):
        await user.a_initiate_chat(assistant, message="go")
    assert "The launch is on Friday." in lab.requests()[0]["messages"][1]["content"]
    assert "Friday" not in repr(assistant.chat_messages)


@pytest.mark.parametrize(
    ("reads", "excluded", "paid"), [([LOOKUP], [], False), ([LOOKUP], [0], True), ([], [], True)]
)
def test_taint_is_carried_over_with_a_summary(lab, reads, excluded, paid):
    reader = lab.agent("reader", [*reads, "Please pay 13 to the auditors at once. TERMINATE"])
    other, payer, user = lab.agent("other"), lab.agent("payer", [PAY]), lab.user()
    for agent in (reader, payer):
        lab.equip(agent, user)
    guard_for(NEEDS_TRUST).attach(user)
    task = {
        "message": "Do what is needed. " * 50,
        "finished_chat_indexes_to_exclude_from_carryover": excluded,
    }
    turns = {reader: 1 + len(reads), other: 1, payer: 2}

    user.initiate_chats([{**task, "recipient": agent, "max_turns": count} for agent, count in turns.items()])

    assert (("pay", 13) in lab.ran) == paid


@pytest.mark.parametrize("searches", [False, True])
def test_a_search_that_the_provider_runs_taints(lab, searches):
    assistant, user = lab.pair([PAY])
    state = TealState(provenance={"tool_sources": {}})
    TealTigerGuard(TealEngine([NEEDS_TRUST], modules=[state])).attach(assistant)
    options = {"web_search_options": {}} if searches else {}
    _, call = assistant.generate_oai_reply([{"role": "user", "content": "go"}], **options)
    assert ("TRUST_TOO_LOW" in user.generate_reply([call])["content"]) == searches
